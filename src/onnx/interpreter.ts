// Runs an ONNX graph as a chain of compiled functions, called segments. Most graphs are one. A segment ends where a
// node needs, on the host, elements that the device computes.
import { remember } from "../core/collections.js";
import { blame, fail, show } from "../core/errors.js";
import { isDense, type Shape } from "../core/shapes.js";
import type { CompiledFunction } from "../graph/compiled.js";
import { copy } from "../ops/elementwise/copy.js";
import { Tensor } from "../runtime/tensor.js";
import { isGraph } from "./attributes.js";
import { Call, type Outputs, type Translation } from "./call.js";
import { type ElementType, isWidened } from "./element-types.js";
import type { OnnxGraph, OnnxNode, ValueInfo } from "./model.js";
import { MAX_HOST_ELEMENTS, Operand, ValuesNeeded } from "./operand.js";
import { translationOf } from "./operators/index.js";
import type { Store } from "./store.js";

/** An operand as it passes into and out of a segment. Host values are plain data, and so part of its signature. */
type Carried = { type: ElementType; tensor: Tensor } | { type: ElementType; shape: Shape; values: (number | bigint)[] };

interface Outcome {
  /** The first node that the segment did not reach. */
  readonly next: number;
  /** Whether that node cannot be traced, whatever the host knows. */
  readonly isUntraced: boolean;
  readonly made: Map<string, Carried>;
}

interface Segment {
  /** The values that it takes on the host. */
  readonly wanted: Set<string>;
  readonly compiled: CompiledFunction<[Map<string, Carried>], Outcome>;
}

/** Thrown out of a trace that must start again with one more of its inputs on the host. */
class InputWanted {
  constructor(readonly name: string) {}
}

/** Thrown by an inlined graph that has a node which no trace can hold. */
class Untraceable {}

export const labelOf = ({ operator, name, outputs }: OnnxNode): string => `${operator} ${show(name || outputs[0])}`;

export class Interpreter {
  readonly inputs: readonly ValueInfo[];
  readonly outputs: readonly ValueInfo[];
  /** The names that it takes from the graphs around it. */
  readonly captured = new Set<string>();
  private readonly nodes: readonly OnnxNode[];
  private readonly constants: Map<string, Operand>;
  private readonly subgraphs = new WeakMap<OnnxGraph, Interpreter>();
  /** For each name, the last node that reads it. That of an output lies past the end. */
  private readonly lastUses = new Map<string, number>();
  private readonly segments = new Map<number, Segment>();

  constructor(
    graph: OnnxGraph,
    readonly store: Store,
    outer: ReadonlyMap<string, Operand> = new Map(),
  ) {
    ({ inputs: this.inputs, outputs: this.outputs, nodes: this.nodes } = graph);
    this.constants = new Map(outer);
    for (const [name, stored] of graph.constants) this.constants.set(name, store.constant(stored));
    const defined = new Set([
      ...graph.inputs.map(({ name }) => name),
      ...graph.nodes.flatMap(({ outputs }) => outputs),
    ]);
    for (const name of defined) this.constants.delete(name);
    const use = (name: string, index: number): void => {
      this.lastUses.set(name, index);
      if (name && !defined.has(name) && !this.constants.has(name)) this.captured.add(name);
    };
    for (const [index, node] of graph.nodes.entries()) {
      for (const name of node.inputs) use(name, index);
      for (const inner of [...node.attributes.values()].filter(isGraph)) {
        this.subgraphs.set(inner, new Interpreter(inner, store, this.constants));
        for (const name of this.subgraph(inner).captured) use(name, index);
      }
    }
    for (const { name } of graph.outputs) use(name, graph.nodes.length);
  }

  subgraph(graph: OnnxGraph): Interpreter {
    return this.subgraphs.get(graph) as Interpreter;
  }

  /** Adds the whole graph to the trace that is under way. */
  inline(inputs: readonly Operand[], outer: ReadonlyMap<string, Operand>): Operand[] {
    const scope = this.scopeOf(inputs, outer);
    for (const node of this.nodes) {
      const { lower } = translationOf(node);
      if (!lower) throw new Untraceable();
      this.lower(node, lower, scope);
    }
    return this.outputs.map(({ name }) => this.find(name, scope));
  }

  /** It borrows its inputs. The caller owns the tensors that it gets, which are dense and in row-major order. */
  async run(inputs: readonly Operand[], outer: ReadonlyMap<string, Operand>, signal?: AbortSignal): Promise<Operand[]> {
    const scope = this.scopeOf(inputs, outer);
    /** A view for each name, so that names which share a tensor can be let go one by one. */
    const owned = new Map<string, Tensor>();
    const adopt = (made: Iterable<[string, Operand]>): void => {
      for (const [name, operand] of made) {
        const tensor = this.share(operand.tensor);
        owned.set(name, tensor);
        scope.set(name, new Operand(operand.type, operand.shape, tensor, operand.values));
      }
    };
    try {
      for (let start = 0; start < this.nodes.length; ) {
        signal?.throwIfAborted();
        for (const name of scope.keys()) {
          if ((this.lastUses.get(name) ?? -1) >= start) continue;
          scope.delete(name);
          owned.get(name)?.dispose();
        }
        const canTrace = translationOf(this.nodes[start]).lower !== undefined;
        const { next, isUntraced, made } = canTrace
          ? await this.runSegment(start, scope, signal)
          : { next: start, isUntraced: true, made: new Map<string, Carried>() };
        const fresh = new Map(Array.from(made, ([name, carried]) => [name, this.toOperand(carried)]));
        if (isUntraced) start = next + 1;
        else start = next;
        this.takeOver(fresh, scope, adopt);
        if (isUntraced) this.takeOver(await this.runAlone(this.nodes[next], scope, signal), scope, adopt);
      }
      return this.outputs.map(({ name }) => this.handOver(this.find(name, scope)));
    } finally {
      for (const tensor of owned.values()) tensor.dispose();
    }
  }

  /** Moves new operands into the scope. A tensor that was already there stays with its owner. */
  private takeOver(
    made: ReadonlyMap<string, Operand>,
    scope: Map<string, Operand>,
    adopt: (made: Iterable<[string, Operand]>) => void,
  ): void {
    const borrowed = new Set([...scope.values()].flatMap((it) => (it.values ? [] : [it.tensor])));
    const onDevice = [...made].filter(([, { values }]) => !values);
    for (const [name, operand] of made) scope.set(name, operand);
    adopt(onDevice);
    for (const [, { tensor }] of onDevice) if (!borrowed.has(tensor) && !this.store.owns(tensor)) tensor.dispose();
  }

  private share(tensor: Tensor): Tensor {
    return this.store.device.unscoped(() => tensor.viewAt(tensor));
  }

  private handOver(operand: Operand): Operand {
    const { type, shape, values } = operand;
    if (values) return Operand.onHost(this.store.device, type, shape, values);
    const { tensor } = operand;
    return Operand.of(isDense(tensor) ? this.share(tensor) : copy(tensor, { layout: "contiguous" }), type);
  }

  private async runSegment(start: number, scope: ReadonlyMap<string, Operand>, signal?: AbortSignal): Promise<Outcome> {
    const segment = remember(this.segments, start, () => ({
      wanted: new Set<string>(),
      compiled: this.store.compiler.compile((carried: Map<string, Carried>) => this.trace(start, carried)),
    }));
    for (;;) {
      const carried = new Map<string, Carried>();
      for (const [name, operand] of scope) {
        const { type, shape } = operand;
        const values = operand.values ?? (segment.wanted.has(name) ? await operand.tensor.read() : undefined);
        carried.set(name, values ? { type, shape, values: [...values] } : { type, tensor: operand.tensor });
      }
      try {
        return await segment.compiled.runAsync([carried], signal);
      } catch (error) {
        if (!(error instanceof InputWanted)) throw error;
        segment.wanted.add(error.name);
      }
    }
  }

  /** The function that a segment compiles. */
  private trace(start: number, carried: ReadonlyMap<string, Carried>): Outcome {
    const { nodes } = this;
    const given = new Map(Array.from(carried, ([name, it]) => [name, this.toOperand(it)]));
    const scope = new Map(given);
    let next = start;
    let isUntraced = false;
    for (; next < nodes.length; next++) {
      const { lower, run } = translationOf(nodes[next]);
      try {
        if (!lower) throw new Untraceable();
        this.lower(nodes[next], lower, scope);
      } catch (error) {
        if (!(error instanceof ValuesNeeded || error instanceof Untraceable)) throw error;
        const needed = error instanceof ValuesNeeded ? error.operand : undefined;
        for (const [name, operand] of given) if (operand === needed) throw new InputWanted(name);
        isUntraced = ![...scope.values()].includes(needed as Operand);
        if (isUntraced && !run) throw new RangeError(`${labelOf(nodes[next])} needs values that it made itself`);
        break;
      }
    }
    const made = new Map<string, Carried>();
    for (const [name, operand] of scope)
      if (!given.has(name) && (this.lastUses.get(name) ?? -1) >= next) made.set(name, this.toCarried(name, operand));
    return { next, isUntraced, made };
  }

  private toOperand(carried: Carried): Operand {
    if ("tensor" in carried) return Operand.of(carried.tensor, carried.type);
    return Operand.onHost(this.store.device, carried.type, carried.shape, carried.values);
  }

  private toCarried(name: string, operand: Operand): Carried {
    const { type, shape, values } = operand;
    if (values && values.length <= MAX_HOST_ELEMENTS) return { type, shape, values: [...values] };
    const { tensor } = operand;
    const isOutput = this.lastUses.get(name) === this.nodes.length;
    return { type, tensor: isOutput && !isDense(tensor) ? copy(tensor, { layout: "contiguous" }) : tensor };
  }

  private lower(node: OnnxNode, lower: NonNullable<Translation["lower"]>, scope: Map<string, Operand>): void {
    try {
      this.name(node, lower(this.callOf(node, scope)), scope);
    } catch (error) {
      blame(labelOf(node), error);
    }
  }

  private async runAlone(
    node: OnnxNode,
    scope: Map<string, Operand>,
    signal?: AbortSignal,
  ): Promise<Map<string, Operand>> {
    const made = new Map<string, Operand>();
    // Host values get tensors of their own, which last only for this node.
    const uploaded: Tensor[] = [];
    const local = new Map(scope);
    for (const [name, operand] of scope) {
      if (!operand.values) continue;
      const { type, shape, values } = operand;
      const upload = (): Tensor =>
        uploaded[uploaded.push(Operand.onHost(this.store.device, type, shape, values).tensor) - 1];
      local.set(name, new Operand(type, shape, upload, values));
    }
    try {
      const run = translationOf(node).run as NonNullable<Translation["run"]>;
      this.name(node, await run(this.callOf(node, local), signal), made);
      for (const [name, { type, shape, values }] of made)
        if (values) made.set(name, Operand.onHost(this.store.device, type, shape, values));
      return made;
    } catch (error) {
      return blame(labelOf(node), error);
    } finally {
      const returned = [...made.values()].flatMap((it) => (it.values ? [] : [it.tensor]));
      for (const tensor of uploaded) if (!returned.includes(tensor)) tensor.dispose();
    }
  }

  private callOf(node: OnnxNode, scope: ReadonlyMap<string, Operand>): Call {
    const inputs = node.inputs.map((name) => (name ? this.find(name, scope) : undefined));
    const widened = inputs.find((input) => input && isWidened(input.type));
    if (widened && !translationOf(node).takesWidened)
      fail("UNSUPPORTED", `inputs of ${widened.type} are not supported`);
    return new Call(node, inputs, scope, this);
  }

  /** Gives a node's outputs their names. */
  private name(node: OnnxNode, outputs: Outputs, into: Map<string, Operand>): void {
    const list = Array.isArray(outputs) ? outputs : [outputs];
    for (const [index, name] of node.outputs.entries()) {
      if (!name) continue;
      const output = list[index] ?? fail("UNSUPPORTED", `output ${index} is not supported`);
      into.set(name, output instanceof Tensor ? Operand.of(output) : output);
    }
  }

  private scopeOf(inputs: readonly Operand[], outer: ReadonlyMap<string, Operand>): Map<string, Operand> {
    if (inputs.length !== this.inputs.length)
      fail("INVALID_FILE", `the subgraph has ${this.inputs.length} inputs, and is given ${inputs.length}`);
    const scope = new Map(this.inputs.map(({ name }, i) => [name, inputs[i]]));
    for (const name of this.captured) scope.set(name, this.find(name, outer));
    return scope;
  }

  private find(name: string, scope: ReadonlyMap<string, Operand>): Operand {
    return scope.get(name) ?? this.constants.get(name) ?? fail("INVALID_FILE", `nothing makes the value ${show(name)}`);
  }
}

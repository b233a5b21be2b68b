// Runs an ONNX graph as a chain of compiled functions, called segments. Most graphs are one. A segment ends where a
// node needs, on the host, elements that the device computes.
import { remember } from "../core/collections.js";
import { blame, fail, show } from "../core/errors.js";
import { isDense } from "../core/shapes.js";
import type { CompiledFunction } from "../graph/compiled.js";
import { trace } from "../graph/trace.js";
import { noteOrigin } from "../graph/tracer.js";
import { copy } from "../ops/elementwise/copy.js";
import { Call, type Translation } from "./call.js";
import { type Carried, carry, unload } from "./carried.js";
import { lowerEagerly, operandsOf } from "./eager.js";
import { dtypeOf, isWidened } from "./element-types.js";
import { Frame } from "./frame.js";
import type { OnnxGraph, OnnxNode, ValueInfo } from "./model.js";
import { MAX_HOST_ELEMENTS, mapItems, Operand, Sequence, share, toDevice, ValuesNeeded } from "./operand.js";
import { translationOf } from "./operators/index.js";
import { capturedBy, lastUsesOf, readBy, schedule } from "./schedule.js";
import type { Store } from "./store.js";

type Scope = ReadonlyMap<string, Operand>;
export type Typed = Pick<Operand, "type" | "shape">;

/** A small file can ask for any amount of tracing. What a rehearsal does not reach is left for a run to find. */
const MAX_REHEARSAL_MILLISECONDS = 1000;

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

/** Thrown for a node that no trace can hold. */
class Untraceable {}

export const labelOf = ({ operator, name, outputs }: OnnxNode): string => `${operator} ${show(name || outputs[0])}`;

function dense(operand: Operand): Operand {
  if (operand.values || isDense(operand.tensor)) return operand;
  return Operand.of(copy(operand.tensor, { layout: "contiguous" }), operand.type);
}

function nameOutputs(node: OnnxNode, outputs: readonly (Operand | undefined)[], scope: Map<string, Operand>): void {
  for (const [index, name] of node.outputs.entries())
    if (name) scope.set(name, outputs[index] ?? fail("UNSUPPORTED", `output ${index} is not supported`));
}

export class Interpreter {
  readonly inputs: readonly ValueInfo[];
  readonly outputs: readonly ValueInfo[];
  /** The names that it takes from the graphs around it. */
  private readonly captured: readonly string[];
  private readonly nodes: readonly OnnxNode[];
  private readonly lastUses: ReadonlyMap<string, number>;
  private readonly subgraphs = new Map<OnnxGraph, Interpreter>();
  private readonly segments = new Map<number, Segment>();

  constructor(
    graph: OnnxGraph,
    readonly store: Store,
  ) {
    const isConstant = (name: string): boolean => store.constants.has(name);
    this.inputs = graph.inputs;
    this.outputs = graph.outputs;
    this.nodes = schedule(graph, isConstant);
    this.lastUses = lastUsesOf({ ...graph, nodes: this.nodes });
    this.captured = capturedBy(graph).filter((name) => !isConstant(name));
  }

  subgraph(graph: OnnxGraph): Interpreter {
    return remember(this.subgraphs, graph, () => new Interpreter(graph, this.store));
  }

  /** Adds the whole graph to the trace that is under way. */
  inline(inputs: readonly Operand[], outer: Scope): Operand[] {
    const scope = this.scopeOf(inputs, outer);
    for (const node of this.nodes) this.lower(node, scope);
    return this.outputs.map(({ name }) => this.find(name, scope));
  }

  /**
   * Translates the nodes that types and shapes alone allow, and runs nothing. It gives the outputs that it reached, and
   * passes `onError` what each other node threw.
   */
  rehearse(inputs: readonly Typed[], outer: Scope, onError?: (error: Error) => void): (Typed | undefined)[] {
    const { device, constants } = this.store;
    const standIn = ({ type, shape, values }: Typed & Partial<Operand>): Operand =>
      values
        ? Operand.onHost(device, type, shape, values)
        : new Operand(type, shape, () => device.empty({ shape, dtype: dtypeOf(type) }));
    const scope = this.scopeOf(inputs.map(standIn), new Map(Array.from(outer, ([name, it]) => [name, standIn(it)])));
    const deadline = performance.now() + MAX_REHEARSAL_MILLISECONDS;
    trace(() => {
      for (const node of this.nodes) {
        if (performance.now() > deadline) return;
        try {
          if (readBy(node).every((name) => scope.has(name) || constants.has(name))) this.lower(node, scope);
        } catch (error) {
          if (error instanceof Error) onError?.(error);
        }
      }
    });
    return this.outputs.map(({ name }) => scope.get(name) ?? constants.get(name));
  }

  /** It borrows its inputs. The caller owns the operands that it gets, whose tensors are dense and in row-major order. */
  async run(inputs: readonly Operand[], outer: Scope, signal?: AbortSignal): Promise<Operand[]> {
    const { nodes, store } = this;
    const frame = new Frame(this.scopeOf(inputs, outer), store);
    try {
      for (let next = 0; next < nodes.length; ) {
        signal?.throwIfAborted();
        frame.keep((name) => this.isLive(name, next));
        const node = nodes[next];
        let isUntraced =
          !translationOf(node).lower || node.inputs.some((it) => frame.values.get(it) instanceof Sequence);
        if (!isUntraced) ({ next, isUntraced } = await this.runSegment(next, frame, signal));
        if (isUntraced) await this.runAlone(nodes[next++], frame, signal);
      }
      const outputs = this.outputs.map(({ name }) => frame.adopt(mapItems(this.find(name, frame.values), dense)));
      return outputs.map((output) => share(store.device, output));
    } finally {
      frame.dispose();
    }
  }

  private async runSegment(start: number, frame: Frame, signal?: AbortSignal): Promise<Outcome> {
    const { compiler, device } = this.store;
    const { wanted, compiled } = remember(this.segments, start, () => ({
      wanted: new Set<string>(),
      compiled: compiler.compile((carried: Map<string, Carried>) => this.traceSegment(start, carried)),
    }));
    for (;;) {
      const carried = new Map<string, Carried>();
      for (const [name, operand] of frame.values) {
        // A sequence stays outside, or else a loop that appends to one would be traced again in each iteration.
        if (operand instanceof Sequence) continue;
        const values = operand.values ?? (wanted.has(name) ? await operand.tensor.read() : undefined);
        carried.set(name, carry(operand, values));
      }
      try {
        // All that a model writes is its counts of random draws.
        const outcome = await compiled.runAsync([carried], signal, true);
        for (const [name, it] of outcome.made) frame.values.set(name, frame.adopt(unload(device, it)));
        return outcome;
      } catch (error) {
        if (!(error instanceof InputWanted)) throw error;
        wanted.add(error.name);
      }
    }
  }

  /** The function that a segment compiles. */
  private traceSegment(start: number, carried: ReadonlyMap<string, Carried>): Outcome {
    const { nodes } = this;
    const scope = new Map(Array.from(carried, ([name, it]) => [name, unload(this.store.device, it)]));
    let next = start;
    let isUntraced = false;
    try {
      for (; next < nodes.length; next++) this.lower(nodes[next], scope);
    } catch (error) {
      if (!(error instanceof ValuesNeeded || error instanceof Untraceable)) throw error;
      const [name] = [...scope].find(([, it]) => error instanceof ValuesNeeded && it === error.operand) ?? [];
      if (name !== undefined && carried.has(name)) throw new InputWanted(name);
      isUntraced = name === undefined;
    }
    const made = new Map<string, Carried>();
    for (const [name, operand] of scope) {
      if (carried.has(name) || !this.isLive(name, next)) continue;
      const kept = (operand.values?.length ?? 0) > MAX_HOST_ELEMENTS ? toDevice(operand) : operand;
      made.set(name, carry(this.isLive(name, nodes.length) ? mapItems(kept, dense) : kept));
    }
    return { next, isUntraced, made };
  }

  private lower(node: OnnxNode, scope: Map<string, Operand>): void {
    const translation = translationOf(node);
    if (!translation.lower) throw new Untraceable();
    noteOrigin(node);
    try {
      const inputs = this.inputsOf(node, translation, scope);
      nameOutputs(node, operandsOf(translation.lower(new Call(node, inputs, scope, this))), scope);
    } catch (error) {
      blame(labelOf(node), error);
    }
  }

  private async runAlone(node: OnnxNode, frame: Frame, signal?: AbortSignal): Promise<void> {
    const translation = translationOf(node);
    let inputs: (Operand | undefined)[] = [];
    try {
      // A host value gets a tensor when it is asked for one, and that must not outlive this node.
      inputs = this.inputsOf(node, translation, frame.values).map((it) =>
        it && !it.isConstant ? share(this.store.device, it) : it,
      );
      const call = new Call(node, inputs, frame.values, this);
      const { run, lower } = translation;
      const outputs = await (run ? run(call, signal) : lowerEagerly(lower as NonNullable<typeof lower>, call));
      const adopted = operandsOf(outputs).map((it) => it && frame.adopt(it));
      nameOutputs(
        node,
        adopted.map((it) => it && frame.adopt(toDevice(it))),
        frame.values,
      );
    } catch (error) {
      if (error === signal?.reason) throw error;
      blame(labelOf(node), error);
    } finally {
      for (const input of inputs) if (input) frame.adopt(input);
    }
  }

  private inputsOf(node: OnnxNode, { takesWidened }: Translation, scope: Scope): (Operand | undefined)[] {
    const inputs = node.inputs.map((name) => (name ? this.find(name, scope) : undefined));
    const widened = takesWidened ? undefined : inputs.find((input) => input && isWidened(input.type));
    return widened ? fail("UNSUPPORTED", `inputs of ${widened.type} are not supported`) : inputs;
  }

  private isLive(name: string, index: number): boolean {
    return (this.lastUses.get(name) ?? -1) >= index;
  }

  private scopeOf(inputs: readonly Operand[], outer: Scope): Map<string, Operand> {
    if (inputs.length !== this.inputs.length)
      fail("INVALID_FILE", `the subgraph has ${this.inputs.length} inputs, and is given ${inputs.length}`);
    const scope = new Map(this.inputs.map(({ name }, i) => [name, inputs[i]]));
    for (const name of this.captured) scope.set(name, this.find(name, outer));
    return scope;
  }

  /** The reader has checked that every name is made, so one that is missing is a sequence that stayed outside. */
  private find(name: string, scope: Scope): Operand {
    const operand = scope.get(name) ?? this.store.constants.get(name);
    if (!operand) throw new Untraceable();
    return operand;
  }
}

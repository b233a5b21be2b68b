// An optimised graph at one set of sizes: the plan of each call, and where each tensor lies. It holds no device memory.
import { type DType, sizeOf } from "../core/dtypes.js";
import { blame } from "../core/errors.js";
import { product } from "../core/integers.js";
import type { Placed } from "../core/overlap.js";
import { spanOf } from "../core/shapes.js";
import type { Device } from "../runtime/device.js";
import type { Resource } from "../runtime/memory/resource.js";
import type { Storage } from "../runtime/memory/storage.js";
import { EMPTY } from "../runtime/operator/creation.js";
import { Operator, resultsOf } from "../runtime/operator/define.js";
import { type Operation, type Recorder, recording } from "../runtime/operator/dispatch.js";
import type { Plan } from "../runtime/plan/plan.js";
import { checkCall } from "../runtime/plan/run.js";
import { MAX_ALIGNMENT } from "../runtime/plan/view.js";
import { Tensor } from "../runtime/tensor.js";
import { assign, type Bindings, resolve } from "./executor.js";
import type { Node, Value } from "./ir.js";
import { copyWithStrides, MOVEMENTS, RESTORE, VIEWS } from "./movement.js";
import type { Optimized } from "./optimize.js";
import { placeholderFor } from "./tracer.js";
import { mapLeaves } from "./tree.js";

/** Memory that the tensors of a run are views of. */
export interface Block {
  /** An input or a constant is given to the run. A step makes a `"made"` block, as `device.zeros` does. */
  kind: "input" | "constant" | "made" | "temporary" | "result";
  /** For a given block, its value. */
  readonly value?: Value;
  readonly dtype: DType;
  readonly bytes: number;
  readonly first: number;
  last: number;
}

/** A tensor of the run. Its offset counts from its block's first element. */
export class Place {
  constructor(
    readonly id: number,
    readonly block: Block,
    readonly placed: Placed,
    readonly signature: string,
    /** Whether it is the very tensor that was given. */
    readonly isGiven: boolean,
  ) {}
}

export interface PlanStep {
  readonly node: Node;
  readonly plan: Plan;
  /** By slot. A workspace of the caller's stands for itself. */
  readonly args: readonly (Place | Resource)[];
  readonly results: readonly Place[];
  readonly workspace?: Block;
}

/** A call that has no plan: a new tensor, or a user's kernel. */
export interface CallStep {
  readonly node: Node;
  readonly operation: Operation;
  readonly args: readonly unknown[];
  readonly makes?: Block;
}

export interface Schedule {
  readonly steps: readonly (PlanStep | CallStep)[];
  readonly blocks: readonly Block[];
  readonly results: readonly Place[];
}

/** A placeholder's block, and the tensor that was made with it. */
interface Owner {
  readonly block: Block;
  readonly first: Tensor;
}

/** Makes the graph's calls on placeholders, and writes down what they would do. */
class Scheduler implements Recorder {
  readonly steps: (PlanStep | CallStep)[] = [];
  readonly blocks: Block[] = [];
  node!: Node;
  private readonly owners = new Map<Storage, Owner>();
  private readonly places = new Map<Tensor, Place>();

  constructor(private readonly device: Device) {}

  owns(): boolean {
    return true;
  }

  /** A placeholder with a block of its own. */
  add(kind: Block["kind"], like: Parameters<typeof placeholderFor>[1], signature?: string, value?: Value): Tensor {
    const tensor = placeholderFor(this.device, like, signature);
    const block = this.addBlock(kind, tensor.dtype, spanOf(tensor) * sizeOf(tensor.dtype), value);
    this.owners.set(tensor.storage, { block, first: tensor });
    return tensor;
  }

  /** Notes that the next step uses a tensor. */
  use(tensor: Tensor): Place {
    const { block, first } = this.ownerOf(tensor);
    block.last = this.steps.length;
    let place = this.places.get(tensor);
    if (!place) {
      const placed = { shape: tensor.shape, strides: tensor.strides, offset: tensor.offset - first.offset };
      place = new Place(
        this.places.size,
        block,
        placed,
        tensor.signature,
        tensor === first && block.value !== undefined,
      );
      this.places.set(tensor, place);
    }
    return place;
  }

  record(operation: Operation, args: readonly unknown[]): unknown {
    if (operation instanceof Operator) return this.plan(operation, args);
    if (operation === RESTORE) return this.restore(...(args as [Tensor, number[], boolean]));
    if (VIEWS.has(operation) || MOVEMENTS.has(operation)) return operation.run(args);
    const { result } = operation.effects(args, (_, like) => this.add(operation === EMPTY ? "temporary" : "made", like));
    if (operation === EMPTY) return result;
    const makes = result instanceof Tensor && !args.includes(result) ? this.ownerOf(result).block : undefined;
    const placed = mapLeaves(args, (leaf) => (leaf instanceof Tensor ? this.use(leaf) : leaf)) as unknown[];
    this.steps.push({ node: this.node, operation, args: placed, makes });
    return result;
  }

  private plan(operator: Operator, args: readonly unknown[]): unknown {
    const found: Resource[] = [];
    const { plan, names, present } = operator.lookUp(args, found);
    checkCall(plan, found, names);
    const results = resultsOf(plan.outputs, found, ({ view, signature }) => this.add("temporary", view, signature));
    const { slot, bytes } = plan.workspace;
    this.steps.push({
      node: this.node,
      plan,
      args: found.map((it) => (it instanceof Tensor ? this.use(it) : it)),
      results: results.map((it) => this.use(it)),
      workspace: slot >= found.length && bytes > 0 ? this.addBlock("temporary", "u8", bytes) : undefined,
    });
    return present(results, found);
  }

  private restore(x: Tensor, strides: readonly number[], isResult: boolean): Tensor {
    const { shape, dtype, offset } = x;
    const { block } = this.ownerOf(x);
    const hasStrides = shape.every((size, axis) => size === 1 || x.strides[axis] === strides[axis]);
    const isWhole = block.kind === "temporary" && block.bytes === product(shape) * sizeOf(dtype);
    const serves = hasStrides && (isResult ? isWhole : x.alignment === MAX_ALIGNMENT);
    const restored = serves ? x.viewAt({ shape, strides, offset }) : copyWithStrides(x, strides);
    // No other result may take this block now.
    if (isResult) this.ownerOf(restored).block.kind = "result";
    return restored;
  }

  private ownerOf({ storage }: Tensor): Owner {
    return this.owners.get(storage) as Owner;
  }

  private addBlock(kind: Block["kind"], dtype: DType, bytes: number, value?: Value): Block {
    const first = value ? -1 : this.steps.length;
    return this.blocks[this.blocks.push({ kind, value, dtype, bytes, first, last: first }) - 1];
  }
}

/** `given` holds the inputs and the constants, by id. */
export function schedule(graph: Optimized, device: Device, given: readonly Tensor[], bindings: Bindings): Schedule {
  const scheduler = new Scheduler(device);
  const tensors: Tensor[] = [];
  const take = (kind: Block["kind"], value: Value): void => {
    tensors[value.id] ??= scheduler.add(kind, given[value.id], given[value.id].signature, value);
  };
  const describe = (): Place[] => {
    for (const value of graph.inputs) take("input", value);
    for (const node of graph.nodes) {
      const { operation, inputs, args } = node;
      for (const value of inputs) take("constant", value);
      scheduler.node = node;
      try {
        assign(node, scheduler.record(operation, resolve(args, tensors, bindings) as unknown[]), tensors);
      } catch (error) {
        blame(operation.name, error);
      }
    }
    for (const value of graph.results) take("constant", value);
    return graph.results.map(({ id }) => scheduler.use(tensors[id]));
  };
  const results = device.unscoped(() => recording(scheduler, describe));
  for (const { block } of results) if (block.kind === "temporary") block.kind = "result";
  return { steps: scheduler.steps, blocks: scheduler.blocks, results };
}

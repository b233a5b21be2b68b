// Runs a schedule: gives each block its memory, and issues the steps.
import { remember } from "../core/collections.js";
import { isBlock, sizeOf } from "../core/dtypes.js";
import { blame } from "../core/errors.js";
import type { Device } from "../runtime/device.js";
import { Storage } from "../runtime/memory/storage.js";
import { issuePlan } from "../runtime/plan/run.js";
import { MAX_ALIGNMENT } from "../runtime/plan/view.js";
import { Tensor } from "../runtime/tensor.js";
import type { ArenaPlan } from "./arena.js";
import type { Value } from "./ir.js";
import { type Block, type CallStep, Place, type PlanStep, type Schedule } from "./schedule.js";
import { mapLeaves } from "./tree.js";

/** The offsets of a block format count whole blocks from the start of a storage, so such a tensor cannot lie in an arena. */
export const fitsArena = ({ dtype }: Block): boolean => !isBlock(dtype);

interface Memory {
  readonly storage: Storage;
  /** In elements. */
  readonly offset: number;
}

/** The tensors of one run. It must be made and used outside any scope. */
export class Run {
  private readonly tensors: Tensor[] = [];
  private readonly memories = new Map<Block, Memory>();
  /** What the run must let go of at its end. */
  private readonly own: Tensor[] = [];

  constructor(
    private readonly device: Device,
    /** The inputs and the constants, by id. */
    private readonly given: readonly Tensor[],
    private readonly arena: Storage,
    private readonly offsets: ArenaPlan<Block>["offsets"],
  ) {}

  issue({ steps }: Schedule): void {
    for (const step of steps) {
      try {
        if ("plan" in step) this.issuePlan(step);
        else this.call(step);
      } catch (error) {
        blame(step.node.operation.name, error);
      }
    }
  }

  /** A tensor that outlasts the run. */
  result(place: Place): Tensor {
    return place.isGiven ? this.tensorAt(place) : this.newTensor(place);
  }

  /** A block that is neither given nor in the arena gets new memory here. */
  memoryOf(block: Block): Memory {
    const { value, dtype, bytes } = block;
    const start = this.offsets.get(block);
    // An input that is staged in the arena keeps its alignment, which the plans count on.
    if (start !== undefined)
      return {
        storage: this.arena,
        offset: (start + (value ? this.given[value.id].address % MAX_ALIGNMENT : 0)) / sizeOf(dtype),
      };
    if (value) return this.given[value.id];
    return remember(this.memories, block, () => {
      const storage = new Storage(this.device.backend, bytes);
      const shape = [bytes / sizeOf(dtype)];
      storage.allocation.holds = { dtype, shape };
      return this.keep(new Tensor(this.device, storage, dtype, { shape, strides: [1], offset: 0 }));
    });
  }

  addressOf(block: Block): number {
    const { storage, offset } = this.memoryOf(block);
    return storage.allocation.address + offset * sizeOf(block.dtype);
  }

  dispose(): void {
    for (const tensor of this.own) tensor.dispose();
  }

  private issuePlan({ plan, args, results, workspace }: PlanStep): void {
    if (workspace)
      plan.addresses[plan.workspace.slot] = this.arena.allocation.address + (this.offsets.get(workspace) as number);
    const found = args.map((it) => (it instanceof Place ? this.tensorAt(it) : it));
    issuePlan(
      this.device,
      plan,
      found,
      results.map((it) => this.tensorAt(it)),
    );
  }

  private call({ operation, args, makes }: CallStep): void {
    const result = operation.run(
      mapLeaves(args, (leaf) => (leaf instanceof Place ? this.tensorAt(leaf) : leaf)) as unknown[],
    );
    if (makes) this.memories.set(makes, this.keep(result as Tensor));
  }

  private tensorAt(place: Place): Tensor {
    const { id, block, isGiven } = place;
    if (isGiven && !this.offsets.has(block)) return this.given[(block.value as Value).id];
    this.tensors[id] ??= this.keep(this.newTensor(place));
    return this.tensors[id];
  }

  private newTensor({ block, placed: { shape, strides, offset }, signature }: Place): Tensor {
    const memory = this.memoryOf(block);
    return new Tensor(
      this.device,
      memory.storage,
      block.dtype,
      { shape, strides, offset: memory.offset + offset },
      signature,
    );
  }

  private keep(tensor: Tensor): Tensor {
    this.own.push(tensor);
    return tensor;
  }
}

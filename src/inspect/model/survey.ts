// Watches one run of a model, and keeps what its segments did.
import { remember } from "../../core/collections.js";
import type { Instance } from "../../graph/instance.js";
import type { Place } from "../../graph/schedule.js";
import type { Store } from "../../onnx/store.js";
import type { Storage } from "../../runtime/memory/storage.js";
import type { Tensor } from "../../runtime/tensor.js";
import { sumOf } from "../totals.js";
import type { ConstantBytes, SegmentReport } from "./report.js";
import { describeSegment } from "./steps.js";

export type Timer = (instance: Instance, given: readonly Tensor[]) => Promise<number[]>;

export class Survey {
  private readonly seen = new Map<Instance, { runs: number; readonly milliseconds: Promise<number[]> }>();
  private readonly folded = new Set<Storage>();
  /** For each constant, the bytes of its packed forms. */
  private readonly packed = new Map<Storage, Map<string, number>>();

  constructor(
    private readonly store: Store,
    private readonly timer: Timer,
  ) {}

  async watch<T>(run: () => Promise<T>): Promise<T> {
    const { compiler } = this.store;
    compiler.observer = (instance, given) => {
      if (instance.schedule.steps.length > 0) remember(this.seen, instance, () => this.meet(instance, given)).runs++;
    };
    try {
      return await run();
    } finally {
      compiler.observer = undefined;
    }
  }

  get constants(): ConstantBytes {
    return {
      foldedBytes: sumOf([...this.folded], ({ allocation }) => allocation.bytes),
      packedBytes: sumOf([...this.packed.values()], (forms) => sumOf([...forms.values()], Number)),
    };
  }

  segments(): Promise<SegmentReport[]> {
    return Promise.all(
      Array.from(this.seen, async ([instance, it]) => describeSegment(instance, await it.milliseconds, it.runs)),
    );
  }

  private meet(instance: Instance, given: readonly Tensor[]): { runs: number; milliseconds: Promise<number[]> } {
    const { blocks, steps } = instance.schedule;
    for (const { kind, value } of blocks)
      if (kind === "constant" && value && !this.store.backs(given[value.id])) this.folded.add(given[value.id].storage);
    for (const step of steps) {
      if (!("plan" in step)) continue;
      for (const { source, key, bytes } of step.plan.derivations) {
        const { block, placed } = step.args[source] as Place;
        if (block.kind !== "constant" || !block.value) continue;
        const { storage, offset } = given[block.value.id];
        remember(this.packed, storage, () => new Map()).set(`${key} ${offset + placed.offset}`, bytes);
      }
    }
    const milliseconds = this.timer(instance, given);
    // If the run fails too, nobody asks for the times.
    milliseconds.catch(() => {});
    return { runs: 0, milliseconds };
  }
}

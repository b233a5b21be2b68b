import { type HostTarget, hostKernel, scratch } from "../../../compiler/host/index.js";
import { checkInteger, checkOptions } from "../../../core/check.js";
import { memoize } from "../../../core/collections.js";
import { layoutOf } from "../../../core/shapes.js";
import { checkTyped } from "../../../engines/checks.js";
import { narrowTarget } from "../../../engines/host.js";
import { planGpuRanks, rankedParams, rankOfThread, THREADS } from "../../../engines/rank/gpu.js";
import { hostRankParams, rankInOrder } from "../../../engines/rank/host.js";
import { checkCapacity } from "../../../engines/rank/index.js";
import { describeRanking, type RankSpec } from "../../../engines/rank/problem.js";
import { kernel, output, u8 } from "../../../kernel.js";
import type { DeviceBuffer } from "../../../runtime/memory/buffer.js";
import { defineOperator, type Tensor } from "../../../runtime/operator/index.js";
import { checkIds, namedResult } from "../checks.js";

export interface OverflowMaskOptions {
  readonly experts: number;
  /** How many assignments each expert keeps: one number for all, or an i32 tensor `[experts]`. */
  readonly capacity: number | Tensor;
  /** Tensors or views to write into: `dropped` is bool and `counts` is i32. */
  readonly out?: { readonly dropped?: Tensor; readonly counts?: Tensor };
  /** Scratch memory. Left out, it comes from the pool. */
  readonly workspace?: DeviceBuffer;
}

const dropKernel = memoize((spec: RankSpec) =>
  kernel({ name: "dropOverflow", threads: THREADS, params: { ...rankedParams(spec), dropped: output(u8) } }, (p) => {
    const { markOffset, isKept } = rankOfThread(p);
    p.dropped.store(markOffset, isKept.not().to(u8));
  }),
);

const hostDropKernel = memoize((spec: RankSpec, target: HostTarget) => {
  const params = { ...hostRankParams(spec), dropped: output(u8) };
  return hostKernel({ name: "dropOverflow", target, precision: "f32", params }, (p) => {
    // A host kernel stores a single byte by copying it. The bytes of this word are 1, 0, 0, 0.
    const bytes = scratch("u8", 4);
    bytes.storeInt(1);
    rankInOrder(p, spec, {
      keep: (offset) => p.dropped.at(offset).copyFrom(bytes.at(1)),
      drop: (offset) => p.dropped.at(offset).copyFrom(bytes),
    });
  });
});

/**
 * Marks the assignments that do not fit: each expert keeps its first `capacity`, in row-major order. `counts`
 * includes the dropped. An id that names no expert is dropped and not counted.
 *
 * @example
 * const { dropped, counts } = overflowMask(assignments, { experts: 8, capacity: 160 });
 */
export const overflowMask: (assignments: Tensor, options: OverflowMaskOptions) => { dropped: Tensor; counts: Tensor } =
  defineOperator({
    name: "overflowMask",
    parameters: ["assignments"],
    options: ["experts", "capacity", "out", "workspace"],
    infer(results, assignments, { experts, capacity, out = {} }) {
      checkOptions("out", out, ["dropped", "counts"]);
      const { shape } = checkIds("assignments", assignments);
      const name = "out.dropped";
      if (out.dropped !== undefined) checkTyped(name, out.dropped, ["bool"]);
      return {
        assignments,
        capacity: checkCapacity(capacity, checkInteger("experts", experts, 1)),
        result: {
          dropped: results.add({ shape, dtype: "bool", layout: layoutOf(assignments) }, out.dropped, { name }),
          counts: namedResult(results, out, "counts", [experts], "i32"),
        },
      };
    },
    plan(planner, { result: { dropped, counts }, assignments, capacity }) {
      planner.algorithm = "prefix-sum";
      const ranking = { assignments, counts, capacity, marks: dropped };
      if (planner.hardware.host) {
        const { spec, args } = describeRanking(planner, ranking);
        planner.launchHost(hostDropKernel(spec, narrowTarget(planner.hardware)), 1, { ...args, dropped });
      } else {
        const { spec, args, blocks } = planGpuRanks(planner, ranking);
        planner.launch(dropKernel(spec), blocks, { ...args, dropped });
      }
    },
    examples: [
      "300x2:i32:0..7 experts=8 capacity=70",
      "1500x3:i32:transposed:-1..5 experts=5 capacity=@5:i32:500..700",
    ],
    workloads: [
      { call: "16384x2:i32:0..7 experts=8 capacity=5120" },
      { call: "16384x2:i32:0..7 experts=8 capacity=4096", demo: { small: "512x2:i32:0..7 experts=8 capacity=128" } },
    ],
  });

import { checkInteger, checkOptions, MAX_INT32 } from "../../../core/check.js";
import { memoize } from "../../../core/collections.js";
import type { DType } from "../../../core/dtypes.js";
import { fail } from "../../../core/errors.js";
import { layoutOf } from "../../../core/shapes.js";
import { checkDTypeAmong } from "../../../engines/checks.js";
import { capacityArguments, checkCapacity, planRanks } from "../../../engines/rank/index.js";
import { forEachRanked, rankedParams, THREADS } from "../../../engines/rank/kernels.js";
import { kernel, output, u8 } from "../../../kernel.js";
import type { DeviceBuffer } from "../../../runtime/memory/buffer.js";
import { operator, type Planned } from "../../../runtime/operator.js";
import type { Planner } from "../../../runtime/plan/planner.js";
import { checkView, View } from "../../../runtime/plan/view.js";
import type { Tensor } from "../../../runtime/tensor.js";

export interface OverflowMaskOptions {
  readonly experts: number;
  /** How many assignments each expert keeps: one number for all, or an i32 tensor `[experts]`. */
  readonly capacity: number | Tensor;
  /** Tensors or views to write into: `dropped` is bool and `counts` is i32. */
  readonly out?: { readonly dropped?: Tensor; readonly counts?: Tensor };
  /** Scratch memory. Left out, it comes from the pool. */
  readonly workspace?: DeviceBuffer;
}

interface OverflowProblem {
  readonly assignments: View;
  readonly capacity: number | View;
  readonly dropped: View;
  readonly counts: View;
}

const dropKernel = memoize((axes: number, perExpert: boolean) =>
  kernel(
    { name: "dropOverflow", threads: THREADS, params: { ...rankedParams(axes, perExpert), dropped: output(u8) } },
    (p) => forEachRanked(p, ({ markOffset, isKept }) => p.dropped.store(markOffset, isKept.not().to(u8))),
  ),
);

function planOverflow(planner: Planner, { assignments, capacity, dropped, counts }: OverflowProblem): void {
  planner.algorithm = "prefix-sum";
  const { axes, blocks, args } = planRanks(planner, assignments, counts, dropped);
  planner.launch(dropKernel(axes, capacity instanceof View), blocks, {
    ...args,
    ...capacityArguments(capacity),
    dropped,
  });
}

const run = operator("overflowMask", ["assignments"], (planner, ids: View, options: Planned<OverflowMaskOptions>) => {
  const { out = {}, workspace } = checkOptions("the options", options, ["experts", "capacity", "out", "workspace"]);
  checkOptions("out", out, ["dropped", "counts"]);
  const assignments = checkDTypeAmong("assignments", ids, ["i32"]);
  if (assignments.count > MAX_INT32) {
    fail("UNSUPPORTED", `counts are i32, so there may be up to 2^31 − 1 assignments, got ${assignments.count}`);
  }
  const experts = checkInteger("experts", options.experts, 1);
  const capacity = checkCapacity(options.capacity, experts);
  const result = (key: keyof typeof out, dtype: DType, { shape, strides }: Pick<View, "shape" | "strides">): View => {
    const name = `out.${key}`;
    if (out[key] !== undefined) checkDTypeAmong(name, checkView(name, out[key]), [dtype]);
    return planner.result({ shape, dtype, layout: layoutOf({ shape, strides }) }, out[key], { name });
  };
  const dropped = result("dropped", "bool", assignments);
  const counts = result("counts", "i32", { shape: [experts], strides: [1] });
  planner.useWorkspace(workspace);
  planOverflow(planner, { assignments, capacity, dropped, counts });
  return { dropped, counts };
});

/**
 * Marks the assignments that do not fit: each expert keeps its first `capacity`, in row-major order. `counts`
 * includes the dropped. An id that names no expert is dropped and not counted.
 *
 * @example
 * const { dropped, counts } = overflowMask(assignments, { experts: 8, capacity: 160 });
 */
export function overflowMask(assignments: Tensor, options: OverflowMaskOptions): { dropped: Tensor; counts: Tensor } {
  return run(assignments, options);
}

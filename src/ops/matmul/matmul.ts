import { checkNumber } from "../../core/check.js";
import { fail } from "../../core/errors.js";
import { showShape } from "../../core/shapes.js";
import {
  checkAllowsTf32,
  checkBroadcast,
  checkOptionalReal,
  checkReal,
  checkTyped,
  type PrecisionOption,
} from "../../engines/checks.js";
import { checkStage } from "../../engines/epilogue.js";
import { defineOperator, type Tensor, type View, type Workload } from "../../runtime/operator/index.js";
import { planFactors } from "./factors.js";
import type { LinearOptions } from "./linear.js";

export interface MatmulOptions extends Omit<LinearOptions, "precision" | "batchNorm" | "residual">, PrecisionOption {
  /** Default 1. */
  readonly alpha?: number;
  /** Broadcast to the result. It may be `out` itself. */
  readonly addend?: Tensor;
  /** Default 1. With 0 the addend is not read. */
  readonly beta?: number;
}

const square = (side: number, on: Workload["on"]): Workload => ({
  call: `${side}x${side} ${side}x${side}`,
  on,
  suite: "products",
});

/**
 * activation(alpha · a·b + beta · addend + bias). Axes before the last two are batches, and broadcast.
 *
 * @example
 * const scores = matmul(queries, keys.permute([0, 2, 1]), { alpha: 0.125 });
 */
export const matmul: (a: Tensor, b: Tensor, options?: MatmulOptions) => Tensor = defineOperator({
  name: "matmul",
  parameters: ["a", "b"],
  options: ["alpha", "beta", "addend", "bias", "activation", "precision", "out", "workspace"],
  infer(results, a, b, options) {
    const { dtype } = checkReal("a", a);
    checkTyped("b", b, [dtype]);
    // A vector counts as one row of A or one column of B, and that axis is left out of the result.
    const left = a.rank === 1 ? a.unsqueeze(0) : a;
    const right = b.rank === 1 ? b.unsqueeze(0) : b.transpose();
    if (a.rank === 0 || b.rank === 0 || left.shape.at(-1) !== right.shape.at(-1)) {
      fail(
        "INVALID_SHAPE",
        `a [..., m, k] and b [..., k, n] must agree on k, got ${showShape(a.shape)} and ${showShape(b.shape)}`,
      );
    }
    const m = left.shape[left.rank - 2];
    const n = right.shape[right.rank - 2];
    const batch = checkBroadcast("the batch axes of a and b", left.shape.slice(0, -2), right.shape.slice(0, -2));
    const shape = [...batch, ...(a.rank > 1 ? [m] : []), ...(b.rank > 1 ? [n] : [])];
    const asMatrices = (view: View): View => {
      const withRows = a.rank > 1 ? view : view.unsqueeze(batch.length);
      return b.rank > 1 ? withRows : withRows.unsqueeze(batch.length + 1);
    };

    const alpha = checkNumber("alpha", options.alpha ?? 1);
    const beta = checkNumber("beta", options.beta ?? 1);
    const given = checkOptionalReal("addend", options.addend);
    if (!given && beta !== 0 && beta !== 1)
      fail("INVALID_ARGUMENT", `beta is ${beta}, but there is no addend for it to scale`);
    const addend = given && asMatrices(given.broadcast("addend", shape));
    const epilogue = { ...checkStage(options, n, dtype), alpha, ...(beta !== 0 && { addend, beta }) };

    const result = results.add({ shape, dtype }, checkOptionalReal("out", options.out), { inPlace: [given] });
    const factors = { a: left, b: right, output: asMatrices(result), epilogue, allowTf32: checkAllowsTf32(options) };
    return { result, factors };
  },
  plan: (planner, { factors }) => planFactors(planner, factors),
  examples: [
    "67x45 45x51",
    "3x19x40 40x24 alpha=0.5 beta=2 addend=@19x24 bias=@24 activation=relu",
    "2x1x9x33 3x33x7:transposed",
    "24x2048 2048x32",
  ],
  workloads: [
    ...[4096, 2048, 8192].map((side) => square(side, "gpu")),
    ...[256, 1024].map((side) => square(side, "cpu")),
    { call: "16x4096 4096x4096", on: "gpu", suite: "products" },
    { call: "128x3072 3072x768", on: "cpu", suite: "products" },
    { call: "1024x1024 1024x1024", demo: { small: "96x96 96x96", flops: ([m, k], [, n]) => 2 * m * k * n } },
  ],
});

import { checkAxis, checkInteger, checkNumber, MAX_INT32 } from "../../core/check.js";
import { fail } from "../../core/errors.js";
import { product } from "../../core/integers.js";
import { showShape } from "../../core/shapes.js";
import { checkReal, checkTyped } from "../../engines/checks.js";
import { checkIndices } from "../../engines/indices.js";
import { COPY, planMap } from "../../engines/map/index.js";
import { rowsAlong } from "../../engines/row-reader.js";
import { defineOperator, type Planner, type Results, type Tensor, type View } from "../../runtime/operator/index.js";
import { solve } from "../../runtime/plan/algorithm.js";
import { planArgmax } from "./argmax.js";
import { gpuSample } from "./gpu.js";
import { hostSample } from "./host.js";
import { planNarrowing } from "./narrow.js";

/** The GPU kernel holds probabilities as 31-bit integers, which are too coarse for more tokens than this. */
const MAX_VOCABULARY = 2 ** 24;

/** Declares a result with one index for each row of `x`. The rows run along the last axis. */
function addIndices(results: Results, name: string, x: View, out: View | undefined): View {
  const shape = x.shape.slice(0, -1);
  const length = x.shape[x.rank - 1];
  if (length === 0) fail("INVALID_SHAPE", `${name} has nothing to pick from: its rows are empty`);
  if (Math.max(length, product(shape)) > MAX_INT32)
    fail("UNSUPPORTED", `${name} may have up to 2^31 − 1 rows of up to 2^31 − 1, got ${showShape(x.shape)}`);
  if (out !== undefined) checkIndices("out", out);
  return results.add({ shape, dtype: "i32" }, out);
}

/** The kernels write i32, so an i64 result goes by way of scratch memory. */
function planIndices(planner: Planner, result: View, plan: (indices: View) => void): void {
  const indices = result.dtype === "i32" ? result : planner.scratch({ shape: result.shape, dtype: "i32" });
  plan(indices);
  if (indices !== result) planMap(planner, COPY, result, [indices]);
}

export interface ArgmaxOptions {
  /** Default −1, the last. The result lacks this axis. */
  readonly axis?: number;
  /** An i32 or i64 tensor or view to write into. */
  readonly out?: Tensor;
}

/**
 * The index of the largest element along an axis, as i32. Ties go to the first, and NaN counts as the largest.
 *
 * @example
 * const tokens = argmax(logits);
 */
export const argmax: (x: Tensor, options?: ArgmaxOptions) => Tensor = defineOperator({
  name: "argmax",
  parameters: ["x"],
  options: ["axis", "out"],
  infer(results, x, { axis = -1, out }) {
    const rows = rowsAlong(x, checkAxis("axis", axis, Math.max(checkReal("x", x).rank, 1)));
    return { result: addIndices(results, "x", rows, out), rows };
  },
  plan: (planner, { result, rows }) =>
    planIndices(planner, result, (indices) => planArgmax(planner, { x: rows, others: [indices] })),
  examples: ["37x200", "9x131 axis=0 out=@131:i64", "2x5003"],
  workloads: [{ call: "1x128256" }],
});

export interface SampleOptions {
  /** Divides the logits. Default 1; 0 takes the `argmax`. */
  readonly temperature?: number;
  /** Keeps the k likeliest tokens, and those that tie with the last. Default: all. */
  readonly topK?: number;
  /** Of those, keeps the fewest whose share of the probability reaches p, and those that tie with the last. Default 1. */
  readonly topP?: number;
  /** An integer from 0 to 2⁵³ − 1. Default 0. */
  readonly seed?: number;
  /**
   * The random state: a u32 for each row, shaped like the result. A draw depends on the seed, the row and this
   * number, and then adds one to it on the device. Left out, every call makes draw zero.
   */
  readonly counter?: Tensor;
  /** An i32 or i64 tensor or view to write into. */
  readonly out?: Tensor;
}

/**
 * Draws a token from each row of `logits`, `[..., vocabulary]`, as i32. All its state is on the device, so a captured
 * graph draws anew at each replay.
 *
 * @example
 * const counter = device.zeros({ shape: [batch], dtype: "u32" });
 * const tokens = sample(logits, { temperature: 0.8, topK: 40, topP: 0.95, seed: 7, counter });
 */
export const sample: (logits: Tensor, options?: SampleOptions) => Tensor = defineOperator({
  name: "sample",
  parameters: ["logits"],
  options: ["temperature", "topK", "topP", "seed", "counter", "out"],
  infer(results, logits, { temperature = 1, topK = MAX_INT32, topP = 1, seed = 0, counter, out }) {
    if (checkReal("logits", logits).rank === 0) fail("INVALID_SHAPE", "logits must be [..., vocabulary], got []");
    const vocabulary = logits.shape[logits.rank - 1];
    if (vocabulary > MAX_VOCABULARY) fail("UNSUPPORTED", `a vocabulary may have up to 2^24 tokens, got ${vocabulary}`);
    checkNumber("temperature", temperature, 0);
    checkInteger("topK", topK, 1);
    if (checkNumber("topP", topP, 0) > 1) fail("INVALID_ARGUMENT", `topP must be from 0 to 1, got ${topP}`);
    checkInteger("seed", seed, 0, Number.MAX_SAFE_INTEGER);
    const result = addIndices(results, "logits", logits, out);
    if (counter !== undefined)
      results.add({ shape: result.shape }, checkTyped("counter", counter, ["u32"]), { name: "counter" });
    const limits = { topK: topK < vocabulary ? topK : undefined, topP: topP < 1 ? topP : undefined };
    return { result, logits, settings: { counter, seed, temperature, ...limits } };
  },
  plan: (planner, { result, logits, settings }) =>
    planIndices(planner, result, (tokens) => {
      if (settings.temperature === 0) planArgmax(planner, { x: logits, others: [tokens] });
      else if (tokens.count > 0) {
        const flag = planner.flag((row) => `row ${row} of logits has no token to draw: each is NaN or −∞`);
        const narrow = logits.dtype === "f64" ? planNarrowing(planner, logits) : logits;
        planner.checking(() => solve([gpuSample, hostSample], { logits: narrow, tokens, flag, ...settings }, planner));
      }
    }),
  examples: [
    "3x200:-8..8 seed=1",
    "2x300:-8..8 temperature=0.8 topK=9 topP=0.9 seed=7 counter=@2:u32:0..99",
    "3x200 temperature=0",
  ],
  workloads: [{ call: "1x128256 topK=40 topP=0.95" }],
});

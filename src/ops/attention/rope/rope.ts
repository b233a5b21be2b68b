import { checkChoice } from "../../../core/check.js";
import { fail, within } from "../../../core/errors.js";
import { sameShape, showShape } from "../../../core/shapes.js";
import { checkReal, checkShaped, checkSizes, type OutOption } from "../../../engines/checks.js";
import { checkedAsI32, checkIndices } from "../../../engines/indices.js";
import { COPY, planMap } from "../../../engines/map/index.js";
import { resultLike } from "../../../engines/results.js";
import { splitLarge } from "../../../engines/split.js";
import {
  defineOperator,
  type Planned,
  type Planner,
  type Results,
  type View,
} from "../../../runtime/operator/index.js";
import { solve } from "../../../runtime/plan/algorithm.js";
import { Tensor } from "../../../runtime/tensor.js";
import { checkPositive, checkRotaryDim, DEFAULT_THETA } from "./frequencies.js";
import { gpuRope } from "./gpu.js";
import { hostRope } from "./host.js";
import type { RopeProblem, RopeStyle } from "./problem.js";

export { type RopeFrequenciesOptions, ropeFrequencies } from "./frequencies.js";

export interface RopeOptions extends OutOption {
  /** Pair i rotates by theta^(−2i / rotaryDim) radians per position. Default 10000. */
  readonly theta?: number;
  /** Replaces `theta`: radians per position, `[rotaryDim / 2]`. A list is copied to the device on every call. */
  readonly frequencies?: Tensor | readonly number[] | Float32Array | Float64Array;
  /** How many leading elements of each head are rotated. The rest are copied. Default: all. */
  readonly rotaryDim?: number;
  /** `"half"` (default) pairs element i with i + rotaryDim / 2, and `"interleaved"` 2i with 2i + 1. */
  readonly style?: RopeStyle;
}

function checkPositions(value: unknown, [batch, , length]: readonly number[]): View {
  const positions = checkIndices("positions", value);
  if (![[length], [1, length], [batch, length]].some((shape) => sameShape(shape, positions.shape)))
    fail("INVALID_SHAPE", `positions must be [${length}] or [${batch}, ${length}], got ${showShape(positions.shape)}`);
  return positions.broadcast("positions", [batch, length]);
}

/** `input` is what errors call `x`. */
function inferRope(results: Results, input: string, x: View, positions: View, options: Planned<RopeOptions>) {
  const { theta = DEFAULT_THETA, style = "half", frequencies, out } = options;
  const { shape } = checkSizes(input, checkReal(input, x), ["batch", "heads", "length", "dim"]);
  if (options.rotaryDim === undefined && shape[3] % 2 !== 0)
    fail("INVALID_SHAPE", `${input} has heads of ${shape[3]}, which do not form pairs; pass an even rotaryDim`);
  const rotaryDim = checkRotaryDim(options.rotaryDim ?? shape[3], shape[3]);
  checkChoice("style", style, ["half", "interleaved"]);
  checkPositive("theta", theta);
  const why = "one for each pair of rotaryDim";
  return {
    x,
    rotaryDim,
    style,
    frequencies: frequencies === undefined ? theta : checkShaped("frequencies", frequencies, [rotaryDim / 2], why),
    positions: checkPositions(positions, shape),
    result: resultLike(results, x, out, { inPlace: [x] }),
  };
}

function planRope(planner: Planner, call: ReturnType<typeof inferRope>, direction: RopeProblem["direction"]): void {
  const { result, x, rotaryDim, style, frequencies } = call;
  const positions = checkedAsI32(planner, "positions", call.positions);
  const rotated = [result, x].map((view) => view.slice(3, 0, rotaryDim));
  const spread = positions.unsqueeze(1).unsqueeze(3).broadcast("positions", rotated[0].shape);
  for (const [output, part, where] of splitLarge([...rotated, spread], [0, 1, 2])) {
    if (output.count === 0) continue;
    const own = where.restride([where.shape[0], where.shape[2]], [where.strides[0], where.strides[2]]);
    const problem = { x: part, output, positions: own, frequencies, style, direction };
    planner.reusingScratch(() => solve([gpuRope, hostRope], problem, planner));
  }
  planMap(planner, COPY, result.slice(3, rotaryDim, x.shape[3]), [x.slice(3, rotaryDim, x.shape[3])]);
}

type Rotation = (x: Tensor, positions: Tensor, options?: RopeOptions) => Tensor;

function defineRotation(name: string, input: string, direction: RopeProblem["direction"]): Rotation {
  const run: Rotation = defineOperator({
    name,
    parameters: [input, "positions"],
    options: ["theta", "frequencies", "rotaryDim", "style", "out"],
    infer: (results, ...args) => inferRope(results, input, ...args),
    plan: (planner, call) => planRope(planner, call, direction),
    examples: [
      "1x2x9x64 9:i32:0..99",
      "2x3x5x14 2x5:i32:0..8191 style=interleaved rotaryDim=10 theta=500000",
      "1x3x7x6 7:i32:0..99 frequencies=@3:0..1",
    ],
    workloads: [{ call: "1x16x8192x128 8192:i32:0..8191" }],
  });
  // A plan holds no data, so a list of frequencies becomes a tensor before the call.
  return (...args) => {
    const [x, , options] = args;
    const list = options?.frequencies;
    if (!(x instanceof Tensor) || !(Array.isArray(list) || ArrayBuffer.isView(list))) return run(...args);
    return x.device.scope(() => {
      const frequencies = within(name, () => x.device.tensor(list, { shape: [list.length], dtype: "f64" }));
      args[2] = { ...options, frequencies };
      return run(...args);
    });
  };
}

/**
 * Rotary position embedding: rotates each pair of a head's elements by position × frequency. `x` is
 * `[batch, heads, length, dim]`, and `positions` is i32 or i64, `[length]` or `[batch, length]`.
 *
 * @example
 * rope(queries, positions, { theta: 500000, out: queries });
 */
export const rope: (x: Tensor, positions: Tensor, options?: RopeOptions) => Tensor = defineRotation("rope", "x", 1);

/**
 * The gradient of `rope` with respect to `x`, which is the same rotation backwards. It takes the same options.
 *
 * @example
 * const gradQueries = ropeBackward(gradOutput, positions, { theta: 500000 });
 */
export const ropeBackward: (gradOutput: Tensor, positions: Tensor, options?: RopeOptions) => Tensor = defineRotation(
  "ropeBackward",
  "gradOutput",
  -1,
);

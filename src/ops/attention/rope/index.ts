import { checkChoice, checkOptions } from "../../../core/check.js";
import { fail, within } from "../../../core/errors.js";
import { layoutOf, sameShape, showShape } from "../../../core/shapes.js";
import { checkOptionalReal, checkReal, checkTyped, type OutOption } from "../../../engines/checks.js";
import { COPY, planMap } from "../../../engines/map/index.js";
import { splitLarge } from "../../../engines/split.js";
import { operator, type Planned } from "../../../runtime/operator.js";
import { solve } from "../../../runtime/plan/algorithm.js";
import type { Planner } from "../../../runtime/plan/planner.js";
import type { View } from "../../../runtime/plan/view.js";
import { Tensor } from "../../../runtime/tensor.js";
import { checkPositive, checkRotaryDim, DEFAULT_THETA } from "./frequencies.js";
import { gpuRope } from "./gpu.js";
import { hostRope } from "./host.js";
import type { RopeProblem, RopeStyle } from "./problem.js";

export { type RopeFrequenciesOptions, ropeFrequencies } from "./frequencies.js";

export interface RopeOptions extends OutOption {
  /** Pair i turns by theta^(−2i / rotaryDim) radians per position. Default 10000. */
  readonly theta?: number;
  /** Replaces `theta`: radians per position, `[rotaryDim / 2]`. A list is copied to the device on every call. */
  readonly frequencies?: Tensor | readonly number[] | Float32Array | Float64Array;
  /** How many leading elements of each head turn. The rest are copied. Default: all. */
  readonly rotaryDim?: number;
  /** `"half"` (default) pairs element i with i + rotaryDim / 2, and `"interleaved"` 2i with 2i + 1. */
  readonly style?: RopeStyle;
}

function checkPositions(value: unknown, [batch, , length]: readonly number[]): View {
  const positions = checkTyped("positions", value, ["i32"]);
  if (![[length], [1, length], [batch, length]].some((shape) => sameShape(shape, positions.shape)))
    fail("INVALID_SHAPE", `positions must be [${length}] or [${batch}, ${length}], got ${showShape(positions.shape)}`);
  return positions.broadcast("positions", [batch, length]);
}

function checkFrequencies(planner: Planner, value: unknown, pairs: number): View {
  const frequencies = checkReal("frequencies", value);
  if (!sameShape(frequencies.shape, [pairs])) {
    fail(
      "INVALID_SHAPE",
      `frequencies must be [${pairs}], one for each pair of rotaryDim, got ${showShape(frequencies.shape)}`,
    );
  }
  if (frequencies.dtype === "f32" || frequencies.dtype === "f64") return frequencies;
  const widened = planner.scratch({ shape: [pairs] });
  planMap(planner, COPY, widened, [frequencies]);
  return widened;
}

function rotation(name: string, input: string, direction: RopeProblem["direction"]) {
  const run = operator(name, [input, "positions"], (planner, x: View, at: View, options: Planned<RopeOptions>) => {
    const {
      theta = DEFAULT_THETA,
      style = "half",
      out,
    } = checkOptions("the options", options, ["theta", "frequencies", "rotaryDim", "style", "out"]);
    const { shape, dtype, rank } = checkReal(input, x);
    if (rank !== 4) fail("INVALID_SHAPE", `${input} must be [batch, heads, length, dim], got ${showShape(shape)}`);
    if (options.rotaryDim === undefined && shape[3] % 2 !== 0)
      fail("INVALID_SHAPE", `${input} has heads of ${shape[3]}, which do not form pairs; pass an even rotaryDim`);
    const rotaryDim = checkRotaryDim(options.rotaryDim ?? shape[3], shape[3]);
    checkChoice("style", style, ["half", "interleaved"]);
    checkPositive("theta", theta);
    const frequencies =
      options.frequencies === undefined ? theta : checkFrequencies(planner, options.frequencies, rotaryDim / 2);
    const positions = checkPositions(at, shape);
    const result = planner.result({ shape, dtype, layout: layoutOf(x) }, checkOptionalReal("out", out), {
      inPlace: [x],
    });

    const turned = [result, x].map((view) => view.slice(3, 0, rotaryDim));
    const spread = positions.unsqueeze(1).unsqueeze(3).broadcast("positions", turned[0].shape);
    for (const [output, part, where] of splitLarge([...turned, spread], [0, 1, 2])) {
      if (output.count === 0) continue;
      const own = where.restride([where.shape[0], where.shape[2]], [where.strides[0], where.strides[2]]);
      const problem = { x: part, output, positions: own, frequencies, style, direction };
      planner.reusingScratch(() => solve([gpuRope, hostRope], problem, planner));
    }
    planMap(planner, COPY, result.slice(3, rotaryDim, shape[3]), [x.slice(3, rotaryDim, shape[3])]);
    return result;
  });

  return (x: Tensor, positions: Tensor, options: RopeOptions): Tensor => {
    const list = options?.frequencies;
    if (!(x instanceof Tensor) || !(Array.isArray(list) || ArrayBuffer.isView(list))) return run(x, positions, options);
    return x.device.scope(() => {
      const frequencies = within(name, () => x.device.tensor(list, { shape: [list.length], dtype: "f64" }));
      return run(x, positions, { ...options, frequencies });
    });
  };
}

const runRope = rotation("rope", "x", 1);
const runRopeBackward = rotation("ropeBackward", "gradOutput", -1);

/**
 * Rotary position embedding: turns each pair of a head's elements by position × frequency. `x` is
 * `[batch, heads, length, dim]`, and `positions` is i32 `[length]` or `[batch, length]`.
 *
 * @example
 * rope(queries, positions, { theta: 500000, out: queries });
 */
export function rope(x: Tensor, positions: Tensor, options: RopeOptions = {}): Tensor {
  return runRope(x, positions, options);
}

/**
 * The gradient of `rope` with respect to `x`, which is the same turn backwards. It takes the same options.
 *
 * @example
 * const gradQueries = ropeBackward(gradOutput, positions, { theta: 500000 });
 */
export function ropeBackward(gradOutput: Tensor, positions: Tensor, options: RopeOptions = {}): Tensor {
  return runRopeBackward(gradOutput, positions, options);
}

// ONNX's own norms.
import { checkAxis } from "../../../core/check.js";
import { fail } from "../../../core/errors.js";
import { product, range } from "../../../core/integers.js";
import { type Shape, showShape } from "../../../core/shapes.js";
import { formula } from "../../../engines/formula/trace.js";
import { cast, reshape } from "../../../ops/composite.js";
import { add, mul } from "../../../ops/elementwise/binary.js";
import { map } from "../../../ops/elementwise/map.js";
import { unary } from "../../../ops/elementwise/unary.js";
import { batchNorm } from "../../../ops/norm/batch.js";
import { groupNorm, instanceNorm } from "../../../ops/norm/group.js";
import { layerNorm, rmsNorm } from "../../../ops/norm/rows.js";
import { avgPool } from "../../../ops/pool/average.js";
import { reduce } from "../../../ops/reduce/reduce.js";
import type { Tensor } from "../../../runtime/tensor.js";
import type { Call, Outputs, Translation, Translations } from "../../call.js";
import { widen } from "../common/tensors.js";

const INVERSE_DEVIATION = formula((meanSquare, eps) => meanSquare.add(eps).rsqrt());
const INVERSE_RMS = formula((norm, inverseCount, eps) => norm.square().mul(inverseCount).add(eps).rsqrt());
const MOVING_AVERAGE = formula((old, fresh, momentum) => old.sub(fresh).mul(momentum).add(fresh));
const DIVIDE_UNLESS_ZERO = formula((x, norm) => norm.eq(0).select(0, x.div(norm)));
const STANDARDISE = formula((x, mean, deviation, eps) => x.sub(mean).div(deviation.add(eps)));
const LOCAL_RESPONSE = formula((x, meanSquare, alpha, beta, bias) =>
  x.mul(meanSquare.mul(alpha).add(bias).pow(beta.neg())),
);

const epsOf = (call: Call): number => call.float("epsilon", 1e-5);

/** A norm takes parameters in the dtype of `x` or in f32, and ONNX allows any float. */
const parameterOf = (x: Tensor, parameter: Tensor): Tensor =>
  parameter.dtype === "f32" || parameter.dtype === x.dtype
    ? parameter
    : cast(parameter, x.dtype === "f64" ? "f64" : "f32");

export function moments(x: Tensor, axes: readonly number[], keepAxes: boolean): [mean: Tensor, variance: Tensor] {
  const wide = widen(x);
  return [reduce(wide, "mean", { axes, keepAxes }), reduce(wide, "variance", { axes, keepAxes, correction: 0 })];
}

function lowerBatchNorm(call: Call): Outputs {
  const { shape } = call.input(0);
  const isPerChannel = call.flag("spatial", true) && shape.length > 1;
  const x = isPerChannel ? call.tensor(0) : reshape(call.tensor(0), [shape[0] ?? 1, product(shape.slice(1))]);
  const [weight, bias, ...running] = [1, 2, 3, 4].map((i) =>
    parameterOf(x, reshape(call.tensor(i), [call.input(i).count])),
  );
  const isTraining = call.flag("training_mode");
  const [mean, variance] = isTraining ? moments(x, range(x.shape.length).toSpliced(1, 1), false) : running;
  const statistics = { mean: parameterOf(x, mean), variance: parameterOf(x, variance) };
  const y = reshape(batchNorm(x, { ...statistics, weight, bias, eps: epsOf(call) }), shape);
  if (!isTraining) return y;
  const momentum = call.float("momentum", 0.9);
  const updated = [mean, variance].map((it, i) =>
    cast(map([running[i], it, momentum], MOVING_AVERAGE), call.tensor(3 + i).dtype),
  );
  return [y, ...updated];
}

function lowerGroupNorm(call: Call): Tensor {
  const x = call.tensor(0);
  const groups = call.int("num_groups");
  const [weight, bias] = [1, 2].map((i) => {
    const given = parameterOf(x, call.tensor(i));
    // Before opset 21 they hold a value for each group.
    if (call.opset >= 21 || call.input(i).count !== groups || x.shape[1] % groups !== 0) return given;
    return reshape(reshape(given, [groups, 1]).expand([groups, x.shape[1] / groups]), [x.shape[1]]);
  });
  return groupNorm(x, { groups, weight, bias, eps: epsOf(call) });
}

/** A scale or bias as one value for each element of a row, unless it differs from row to row. */
function alongRow(x: Tensor, parameter: Tensor, row: Shape): Tensor | undefined {
  const extra = parameter.shape.length - row.length;
  if (parameter.shape.length > x.shape.length)
    fail("INVALID_SHAPE", `${showShape(parameter.shape)} does not broadcast to the input, ${showShape(x.shape)}`);
  if (parameter.shape.some((size, axis) => axis < extra && size !== 1)) return undefined;
  const spread = reshape(parameterOf(x, parameter), parameter.shape.slice(Math.max(extra, 0))).expand(row);
  return reshape(spread, [product(row)]);
}

/** Normalises over the axes from `axis` on, which it also returns. */
function normaliseRows(call: Call, norm: typeof layerNorm, scale: Tensor, shift?: Tensor) {
  const x = call.tensor(0);
  const { shape } = x;
  const axis = checkAxis("axis", call.int("axis", -1), shape.length);
  const row = shape.slice(axis);
  const weight = alongRow(x, scale, row);
  const bias = weight && shift && alongRow(x, shift, row);
  const rows = reshape(x, [...shape.slice(0, axis), product(row)]);
  const normed = reshape(norm(rows, { weight, ...(bias && { bias }), eps: epsOf(call) }), shape);
  const scaled = weight ? normed : mul(normed, scale.expand(shape));
  return { y: shift && !bias ? add(scaled, shift.expand(shape)) : scaled, axes: range(shape.length).slice(axis) };
}

/** The type of the statistics that a norm returns. Whatever it is, they are computed in f32 at least. */
function stashTypeOf(call: Call): Tensor["dtype"] {
  const code = call.int("stash_type", 1);
  const dtype = ({ 1: "f32", 10: "f16", 11: "f64", 16: "bf16" } as const)[code];
  return dtype ?? fail("INVALID_FILE", `stash_type must name a float type, got ${code}`);
}

function lowerLayerNorm(call: Call): Outputs {
  const { y, axes } = normaliseRows(call, layerNorm, call.tensor(1), call.optionalTensor(2));
  if (!call.wants(1) && !call.wants(2)) return y;
  const [mean, variance] = moments(call.tensor(0), axes, true);
  return [y, ...[mean, map([variance, epsOf(call)], INVERSE_DEVIATION)].map((it) => cast(it, stashTypeOf(call)))];
}

function lowerRmsNorm(call: Call): Outputs {
  const x = call.tensor(0);
  const scale = call.tensor(1);
  const { y, axes } = normaliseRows(call, rmsNorm, scale);
  const output = cast(y, scale.dtype);
  if (!call.wants(1)) return output;
  const norm = reduce(widen(x), "norm", { axes, keepAxes: true });
  const inverseCount = 1 / product(x.shape.slice(axes[0]));
  return [output, cast(map([norm, inverseCount, epsOf(call)], INVERSE_RMS), stashTypeOf(call))];
}

function lowerLpNorm(call: Call): Tensor {
  const x = call.tensor(0);
  const p = call.int("p", 2);
  if (p !== 1 && p !== 2) fail("INVALID_FILE", `p must be 1 or 2, got ${p}`);
  const options = { axes: call.int("axis", -1), keepAxes: true };
  const norm = p === 2 ? reduce(widen(x), "norm", options) : reduce(unary(widen(x), "abs"), "sum", options);
  return cast(map([x, norm], DIVIDE_UNLESS_ZERO), x.dtype);
}

function lowerMeanVariance(call: Call): Tensor {
  const x = call.tensor(0);
  const axes = call.ints("axes", [0, 2, 3]);
  const options = { axes: axes.length > 0 ? axes : undefined, keepAxes: true };
  const wide = widen(x);
  const deviation = reduce(wide, "std", { ...options, correction: 0 });
  return cast(map([x, reduce(wide, "mean", options), deviation, call.float("epsilon", 1e-9)], STANDARDISE), x.dtype);
}

/** The mean square of neighbouring channels is a pooling, with the channels as a spatial axis. */
function lowerLrn(call: Call): Tensor {
  const x = call.tensor(0);
  const { shape } = x;
  if (shape.length < 2) fail("INVALID_SHAPE", `the input must be [N, C, ...spatial], got ${showShape(shape)}`);
  if (product(shape) === 0) return x;
  const size = call.int("size");
  const wide = reshape(widen(x), [shape[0], 1, shape[1], product(shape.slice(2))]);
  const windows = { size: [size, 1], stride: 1, padding: "same" } as const;
  const meanSquare = reshape(avgPool(mul(wide, wide), windows), shape);
  const settings = [call.float("alpha", 1e-4), call.float("beta", 0.75), call.float("bias", 1)];
  return cast(map([x, meanSquare, ...settings], LOCAL_RESPONSE), x.dtype);
}

const ROW_ATTRIBUTES = ["axis", "epsilon", "stash_type"];
const RMS_NORM: Translation = { attributes: ROW_ATTRIBUTES, lower: lowerRmsNorm };

export const NORMALIZATION: Translations = {
  BatchNormalization: { attributes: ["epsilon", "momentum", "spatial", "training_mode"], lower: lowerBatchNorm },
  InstanceNormalization: {
    attributes: ["epsilon"],
    lower: (call) => instanceNorm(call.tensor(0), { weight: call.tensor(1), bias: call.tensor(2), eps: epsOf(call) }),
  },
  GroupNormalization: { attributes: ["epsilon", "num_groups", "stash_type"], lower: lowerGroupNorm },
  LayerNormalization: { attributes: ROW_ATTRIBUTES, lower: lowerLayerNorm },
  RMSNormalization: RMS_NORM,
  SimplifiedLayerNormalization: RMS_NORM,
  LpNormalization: { attributes: ["axis", "p"], lower: lowerLpNorm },
  MeanVarianceNormalization: { attributes: ["axes", "epsilon"], lower: lowerMeanVariance },
  LRN: { attributes: ["alpha", "beta", "bias", "size"], lower: lowerLrn },
};

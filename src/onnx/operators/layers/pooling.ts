// Pooling over windows and over whole images, and MaxUnpool.
import { isReal } from "../../../core/dtypes.js";
import { fail } from "../../../core/errors.js";
import { product } from "../../../core/integers.js";
import { checkShape, type Shape } from "../../../core/shapes.js";
import { checkSizes } from "../../../engines/checks.js";
import { formula } from "../../../engines/formula/trace.js";
import { cast, reshape } from "../../../ops/composite.js";
import { add, mul } from "../../../ops/elementwise/binary.js";
import { map } from "../../../ops/elementwise/map.js";
import { adaptiveAvgPool, avgPool } from "../../../ops/pool/average.js";
import { adaptiveMaxPool, maxPool } from "../../../ops/pool/max.js";
import { gather } from "../../../ops/shaping/gather.js";
import { scatter } from "../../../ops/shaping/scatter.js";
import type { Tensor } from "../../../runtime/tensor.js";
import type { Attributes } from "../../attributes.js";
import type { Call, Outputs, Translations } from "../../call.js";
import { arange } from "../common/arange.js";
import { scalar } from "../common/host.js";
import { inputOf, integersOf } from "../common/inputs.js";
import { widen } from "../common/tensors.js";
import { autoPadOf, explicitPads, geometryOf, listOf, spatialOf, WINDOW_ATTRIBUTES } from "./windows.js";

const POOL_ATTRIBUTES = [...WINDOW_ATTRIBUTES, "ceil_mode"];

const POWER = formula((x, p) => x.abs().pow(p));
const ROOT_OF_SUM = formula((mean, cells, inverse) => mean.mul(cells).pow(inverse));

function sizeOf(call: Call, rank: number): Shape {
  if (call.ints("kernel_shape").length === 0) fail("INVALID_FILE", "kernel_shape is empty");
  return listOf(call, "kernel_shape", rank, 1);
}

function windowsOf(call: Call) {
  const sizes = spatialOf(call.input(0).shape);
  const size = sizeOf(call, sizes.length);
  return { size, ...geometryOf(call, sizes, size), ceilMode: call.flag("ceil_mode") };
}

/** A global pooling takes any number of spatial axes, and `pool` at most three. */
function globally(x: Tensor, pool: (x: Tensor, options: { outputSize: 1 }) => Tensor): Tensor {
  const { shape } = x;
  const input = shape.length > 5 ? reshape(x, [...shape.slice(0, 2), product(shape.slice(2))]) : x;
  return reshape(pool(input, { outputSize: 1 }), [...shape].fill(1, 2));
}

/** Turns places within a channel, in row-major order, into places in column-major order. */
function inColumnOrder(call: Call, indices: Tensor, sizes: Shape): Tensor {
  const cells = product(sizes);
  const places = reshape(arange(call, "i64", cells).tensor, sizes.toReversed());
  const table = reshape(places.permute([...sizes.keys()].toReversed()), [cells]);
  return reshape(gather(table, reshape(indices, [product(indices.shape)])), indices.shape);
}

function lowerMaxPool(call: Call): Outputs {
  const { dtype, shape } = inputOf(call, 0, "numbers").tensor;
  if (!isReal(dtype) && dtype !== "u8" && dtype !== "i8") fail("UNSUPPORTED", `inputs of ${dtype} are not supported`);
  const x = isReal(dtype) ? call.tensor(0) : cast(call.tensor(0), "f32");
  if (!call.wants(1)) return cast(maxPool(x, windowsOf(call)), dtype);
  const { output, indices } = maxPool(x, { ...windowsOf(call), returnIndices: true });
  const sizes = shape.slice(2);
  // ONNX counts through the whole tensor, and not through one channel.
  const planes = reshape(arange(call, "i64", shape[0] * shape[1]).tensor, [...shape].fill(1, 2));
  const within = call.flag("storage_order") ? inColumnOrder(call, indices, sizes) : indices;
  return [cast(output, dtype), add(within, mul(planes, product(sizes)))];
}

function checkAverage(node: Attributes): void {
  autoPadOf(node);
  if (node.flag("ceil_mode") && node.flag("count_include_pad") && node.ints("dilations", []).some((it) => it > 1))
    fail("UNSUPPORTED", "ONNX and onnxruntime disagree on dilations with both ceil_mode and count_include_pad");
}

const lowerAveragePool = (call: Call): Tensor =>
  avgPool(call.tensor(0), { ...windowsOf(call), countPadding: call.flag("count_include_pad") });

/** `mean` averages windows of `cells` cells. */
function poolNorms(call: Call, cells: number, mean: (x: Tensor) => Tensor): Tensor {
  const x = inputOf(call, 0, "floats").tensor;
  const p = call.float("p", 2);
  if (!(p > 0)) fail("INVALID_FILE", `p must be positive, got ${p}`);
  return cast(map([mean(map([widen(x), p], POWER)), cells, 1 / p], ROOT_OF_SUM), x.dtype);
}

function lowerLpPool(call: Call): Tensor {
  const { ceilMode, ...windows } = windowsOf(call);
  const { size, stride, dilation } = windows;
  // Padding makes a partial window whole, so that all means have one divisor.
  const padding = windows.padding.map(([before, after], axis) => {
    const most = Math.min(after + stride[axis] - 1, (size[axis] - 1) * dilation[axis]);
    return [before, ceilMode ? Math.max(after, most) : after] as const;
  });
  return poolNorms(call, product(size), (x) => avgPool(x, { ...windows, padding }));
}

function unpooledShape(call: Call): Shape {
  const { shape } = call.input(0);
  if (call.inputs[2]) return integersOf(call, 2);
  const sizes = shape.slice(2);
  const size = sizeOf(call, sizes.length);
  const stride = listOf(call, "strides", sizes.length, 1);
  const spatial = explicitPads(call, sizes.length).map(
    ([before, after], axis) => (sizes[axis] - 1) * stride[axis] + size[axis] - before - after,
  );
  return [...shape.slice(0, 2), ...spatial];
}

function lowerUnpool(call: Call): Tensor {
  const x = inputOf(call, 0, "floats");
  const indices = checkSizes("the indices", inputOf(call, 1, "integers"), x.shape, ", like the input");
  const shape = checkShape("the result", unpooledShape(call));
  const zeros = scalar(call, x.type, 0).tensor.expand([product(shape)]);
  return reshape(scatter(zeros, reshape(indices.tensor, [x.count]), reshape(x.tensor, [x.count])), shape);
}

export const POOLING: Translations = {
  MaxPool: { attributes: [...POOL_ATTRIBUTES, "storage_order"], check: autoPadOf, lower: lowerMaxPool },
  AveragePool: { attributes: [...POOL_ATTRIBUTES, "count_include_pad"], check: checkAverage, lower: lowerAveragePool },
  LpPool: { attributes: [...POOL_ATTRIBUTES, "p"], check: autoPadOf, lower: lowerLpPool },
  GlobalMaxPool: { lower: (call) => globally(call.tensor(0), adaptiveMaxPool) },
  GlobalAveragePool: { lower: (call) => globally(call.tensor(0), adaptiveAvgPool) },
  GlobalLpPool: {
    attributes: ["p"],
    lower: (call) => poolNorms(call, product(call.input(0).shape.slice(2)), (x) => globally(x, adaptiveAvgPool)),
  },
  MaxUnpool: { attributes: ["kernel_shape", "pads", "strides"], lower: lowerUnpool },
};

// Convolutions, and Col2Im.
import { fail, show } from "../../../core/errors.js";
import { product, range } from "../../../core/integers.js";
import { checkShape, showShape } from "../../../core/shapes.js";
import { cast, reshape } from "../../../ops/composite.js";
import { conv } from "../../../ops/conv/conv.js";
import { deformConv } from "../../../ops/conv/deformable/deformable.js";
import { convTranspose } from "../../../ops/conv/transpose.js";
import { reduce } from "../../../ops/reduce/reduce.js";
import { gather } from "../../../ops/shaping/gather.js";
import type { Tensor } from "../../../runtime/tensor.js";
import type { Call, Translations } from "../../call.js";
import { Operand } from "../../operand.js";
import { checkTableSize } from "../common/host.js";
import { integersOf } from "../common/inputs.js";
import { biased, moveAxis } from "../common/tensors.js";
import { fusedActivationOf, withFusedActivation } from "./named-activations.js";
import {
  autoPadOf,
  CONV_ATTRIBUTES,
  convGeometryOf,
  explicitPads,
  geometryOf,
  listOf,
  spatialOf,
  splitPadding,
  tapsOf,
} from "./windows.js";

const optionsOf = (call: Call, bias = 2) => ({
  ...convGeometryOf(call, call.input(0).shape, call.input(1).shape),
  bias: call.optionalTensor(bias),
});

const lowerConv = (call: Call): Tensor => conv(call.tensor(0), call.tensor(1), optionsOf(call));

function lowerChannelsLast(call: Call): Tensor {
  const [x, weight] = [0, 1].map((i) => Operand.of(moveAxis(call.tensor(i), -1, 1)));
  return moveAxis(lowerConv(call.withInputs([x, weight, call.inputs[2]])), 1, -1);
}

function lowerTranspose(call: Call): Tensor {
  const x = call.tensor(0);
  const weight = call.tensor(1);
  const sizes = spatialOf(x.shape);
  const rank = sizes.length;
  const taps = tapsOf(call, x.shape, weight.shape);
  const stride = listOf(call, "strides", rank, 1);
  const dilation = listOf(call, "dilations", rank, 1);
  const extras = listOf(call, "output_padding", rank, 0);
  const mode = autoPadOf(call);
  const options = { stride, dilation, groups: call.int("group", 1), bias: call.optionalTensor(2) };
  const wanted = call.ints("output_shape", []);
  if (wanted.length === 0 && !mode.startsWith("SAME"))
    return convTranspose(x, weight, {
      ...options,
      padding: mode === "VALID" ? 0 : explicitPads(call, rank),
      outputPadding: extras,
    });
  if (![0, rank, rank + 2].includes(wanted.length))
    fail("INVALID_FILE", `output_shape must have ${rank} sizes, got ${show(wanted)}`);
  const excess = sizes.map((size, axis) => {
    const whole = (size - 1) * stride[axis] + (taps[axis] - 1) * dilation[axis] + 1 + extras[axis];
    return whole - (wanted.at(axis - rank) ?? Math.min(size * stride[axis], whole));
  });
  return convTranspose(x, weight, {
    ...options,
    padding: excess.map((cells) => splitPadding(Math.max(cells, 0), mode === "SAME_UPPER")),
    outputPadding: excess.map((cells, axis) => extras[axis] - Math.min(cells, 0)),
  });
}

function lowerDeformable(call: Call): Tensor {
  const [x, weight, offsets] = range(3).map((index) => call.tensor(index));
  if (spatialOf(x.shape).length !== 2)
    fail("UNSUPPORTED", `only 2 spatial axes are supported, got ${showShape(x.shape)}`);
  const options = optionsOf(call, 3);
  const channels = 2 * call.int("offset_group", 1) * product(weight.shape.slice(2));
  if (offsets.shape[1] !== channels)
    fail(
      "INVALID_SHAPE",
      `with this offset_group the offsets need ${channels} channels, got ${showShape(offsets.shape)}`,
    );
  return deformConv(x, offsets, weight, { ...options, mask: call.optionalTensor(4) });
}

/** Each cell of the image gathers, for each place in a block, from the one block that has it there. */
function lowerColumnsToImage(call: Call): Tensor {
  const x = call.tensor(0);
  const [image, block] = [1, 2].map((index) => checkShape(`input ${index}`, integersOf(call, index)));
  const taps = product(block);
  if (x.shape.length !== 3 || image.length !== block.length || !Number.isInteger(x.shape[1] / taps))
    fail(
      "INVALID_SHAPE",
      `${showShape(x.shape)} holds no blocks of ${showShape(block)} for an image of ${showShape(image)}`,
    );
  const { stride, dilation, padding } = geometryOf(call, image, block);
  const counts = image.map((size, axis) => {
    const [before, after] = padding[axis];
    return Math.max(Math.floor((size + before + after - (block[axis] - 1) * dilation[axis] - 1) / stride[axis]) + 1, 0);
  });
  const [images, rows, blocks] = x.shape;
  if (product(counts) !== blocks)
    fail("INVALID_SHAPE", `the image has ${product(counts)} blocks, but the input has ${blocks}`);
  const cells = product(image);
  const sources = new Int32Array(checkTableSize(taps * cells)).map((_, entry) => {
    let tap = Math.floor(entry / cells);
    let cell = entry % cells;
    let source = tap * blocks;
    for (let axis = image.length - 1, step = 1; axis >= 0; step *= counts[axis--]) {
      const position = ((cell % image[axis]) + padding[axis][0] - (tap % block[axis]) * dilation[axis]) / stride[axis];
      if (!Number.isInteger(position) || position < 0 || position >= counts[axis]) return -1;
      source += position * step;
      cell = Math.floor(cell / image[axis]);
      tap = Math.floor(tap / block[axis]);
    }
    return source;
  });
  const planes = [images, rows / taps];
  const indices = call.onHost("i32", [sources.length], sources).tensor;
  const terms = gather(reshape(x, [...planes, taps * blocks]), indices, { axis: 2, outOfRange: "zero" });
  return cast(reduce(reshape(terms, [...planes, taps, ...image]), "sum", { axes: 2 }), x.dtype);
}

export const CONVOLUTION: Translations = {
  Conv: { attributes: CONV_ATTRIBUTES, check: autoPadOf, lower: lowerConv },
  "com.microsoft.NhwcConv": { attributes: CONV_ATTRIBUTES, check: autoPadOf, lower: lowerChannelsLast },
  "com.microsoft.FusedConv": {
    attributes: [...CONV_ATTRIBUTES, "activation", "activation_params"],
    check: (node) => [autoPadOf(node), fusedActivationOf(node)],
    lower: (call) => withFusedActivation(call, biased(lowerConv(call), call.optionalTensor(3))),
  },
  ConvTranspose: {
    attributes: [...CONV_ATTRIBUTES, "output_padding", "output_shape"],
    check: autoPadOf,
    lower: lowerTranspose,
  },
  DeformConv: {
    attributes: ["dilations", "group", "kernel_shape", "offset_group", "pads", "strides"],
    lower: lowerDeformable,
  },
  Col2Im: { attributes: ["dilations", "pads", "strides"], lower: lowerColumnsToImage },
};

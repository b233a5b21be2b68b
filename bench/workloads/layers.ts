import {
  avgPool,
  batchNormBackward,
  batchNormTraining,
  type DType,
  deformConv,
  groupNorm,
  gru,
  type Layout,
  layerNorm,
  layerNormBackward,
  lstm,
  maxPool,
  maxPoolBackward,
  resize,
  resizeBackward,
  type Shape,
  type Tensor,
} from "warpsmith";
import type { Family, InputSpec, Size, Workload } from "../workload.js";

type Tensors = Readonly<Record<string, Tensor>>;

const countOf = (shape: Shape): number => shape.reduce((a, b) => a * b, 1);
const affine = (size: number): Record<string, InputSpec> => ({
  w: { shape: [size], isWeight: true },
  b: { shape: [size], isWeight: true },
});

/** A workload that must move at least `elements`. */
function streaming(
  name: string,
  dtype: DType,
  elements: number,
  inputs: Workload["inputs"],
  call: (tensors: Tensors) => Tensor,
  torch: string,
): Workload {
  return {
    name,
    dtype,
    work: { bytes: elements * (dtype === "f32" ? 4 : 2) },
    inputs,
    prepare: (tensors) => () => call(tensors),
    torch,
  };
}

function layerNorms(shape: readonly [number, number], dtype: DType, extra: Partial<Workload>): Workload[] {
  const title = shape.join("×");
  const count = countOf(shape);
  const inputs = { x: { shape }, ...affine(shape[1]) };
  const normalised = `(${shape[1]},)`;
  const forward = streaming(
    `layer norm ${title}`,
    dtype,
    2 * count,
    inputs,
    ({ x, w, b }) => layerNorm(x, { weight: w, bias: b }),
    `F.layer_norm(x, ${normalised}, w, b)`,
  );
  // A backward here finds its statistics again, so PyTorch's time includes the forward pass that saves them.
  const backward = streaming(
    `layer norm backward ${title}`,
    dtype,
    3 * count,
    { ...inputs, g: { shape } },
    ({ x, g, w, b }) => layerNormBackward(x, g, { weight: w, bias: b }).gradInput,
    `torch.ops.aten.native_layer_norm_backward(g, x, ${normalised}, *torch.native_layer_norm(x, ${normalised}, w, b, 1e-5)[1:], w, b, [True] * 3)`,
  );
  return [{ ...forward, ...extra }, backward];
}

function imageLayers(shape: readonly [number, number, number, number], dtype: DType, layout: Layout): Workload[] {
  const [images, channels, side] = shape;
  const count = countOf(shape);
  const x = { shape, layout };
  const [half, double] = [side / 2, 2 * side].map((size) => ({ shape: [images, channels, size, size], layout }));
  const statistics = {
    m: { shape: [channels], dtype: "f32" },
    v: { shape: [channels], dtype: "f32", range: [0.5, 2] },
  } as const;
  const windows = { size: 3, stride: 2, padding: 1 };
  const row = (
    name: string,
    passes: number,
    inputs: Workload["inputs"],
    call: (tensors: Tensors) => Tensor,
    torch: string,
  ): Workload => streaming(`${name} ${shape.join("×")}, ${layout}`, dtype, passes * count, inputs, call, torch);
  return [
    row(
      "batch norm, training",
      3,
      { x, ...affine(channels) },
      ({ x, w, b }) => batchNormTraining(x, { weight: w, bias: b }).output,
      "F.batch_norm(x, None, None, w, b, True)",
    ),
    row(
      "batch norm backward",
      5,
      { x, g: x, w: { shape: [channels], dtype: "f32" }, ...statistics },
      ({ x, g, w, m, v }) => batchNormBackward(x, g, { weight: w, mean: m, variance: v }).gradInput,
      "torch.ops.aten.native_batch_norm_backward(g, x, w, None, None, m, (v + 1e-5).rsqrt(), True, 1e-5, [True] * 3)",
    ),
    row(
      "group norm + SiLU",
      3,
      { x, ...affine(channels) },
      ({ x, w, b }) => groupNorm(x, { groups: 8, weight: w, bias: b, activation: "silu" }),
      "F.silu(F.group_norm(x, 8, w, b))",
    ),
    row("max pooling", 1.25, { x }, ({ x }) => maxPool(x, windows), "F.max_pool2d(x, 3, 2, 1)"),
    row(
      "max pooling backward",
      2.25,
      { x, g: half },
      ({ x, g }) => maxPoolBackward(x, g, windows),
      "torch.ops.aten.max_pool2d_with_indices_backward(g, x, 3, 2, 1, 1, False, F.max_pool2d(x, 3, 2, 1, return_indices=True)[1])",
    ),
    row("average pooling", 1.25, { x }, ({ x }) => avgPool(x, windows), "F.avg_pool2d(x, 3, 2, 1)"),
    row(
      "bilinear resize",
      5,
      { x },
      ({ x }) => resize(x, { size: 2 * side, mode: "bilinear" }),
      `F.interpolate(x, ${2 * side}, mode="bilinear")`,
    ),
    row(
      "bilinear resize backward",
      5,
      { g: double },
      ({ g }) => resizeBackward(g, { inputShape: shape, mode: "bilinear" }),
      `torch.ops.aten.upsample_bilinear2d_backward(g, [${2 * side}] * 2, [${shape}], False)`,
    ),
  ];
}

function recurrent(kind: "lstm" | "gru", [steps, batch, units]: readonly number[], dtype: DType): Workload {
  const rows = (kind === "lstm" ? 4 : 3) * units;
  const weight = (...shape: number[]): InputSpec => ({
    shape,
    range: [-(units ** -0.5), units ** -0.5],
    isWeight: true,
  });
  const zeros = `x.new_zeros(1, ${batch}, ${units})`;
  return {
    name: `${kind.toUpperCase()} of ${units}, ${steps} steps, batch ${batch}`,
    dtype,
    work: { flops: 4 * steps * batch * rows * units },
    inputs: {
      x: { shape: [steps, batch, units] },
      wi: weight(rows, units),
      wh: weight(rows, units),
      bi: weight(rows),
      bh: weight(rows),
    },
    prepare:
      ({ x, wi, wh, bi, bh }) =>
      () =>
        (kind === "lstm" ? lstm : gru)(x, { weight_ih_l0: wi, weight_hh_l0: wh, bias_ih_l0: bi, bias_hh_l0: bh })
          .output,
    torch: `torch.${kind}(x, ${kind === "lstm" ? `[${zeros}] * 2` : zeros}, [wi, wh, bi, bh], True, 1, 0.0, False, False, False)`,
  };
}

/** PyTorch has this only in torchvision, so there is no peer. */
function deformable([images, channels, side]: readonly number[], dtype: DType): Workload {
  const pixels = (count: number): Shape => [images, count, side, side];
  return {
    name: `deformable convolution ${pixels(channels).join("×")}`,
    dtype,
    work: { flops: 18 * channels * countOf(pixels(channels)) },
    inputs: {
      x: { shape: pixels(channels), layout: "channels-last" },
      offsets: { shape: pixels(18), range: [-2, 2] },
      mask: { shape: pixels(9), range: [0, 1] },
      w: { shape: [channels, channels, 3, 3], isWeight: true },
    },
    prepare:
      ({ x, offsets, mask, w }) =>
      () =>
        deformConv(x, offsets, w, { mask, padding: 1 }),
  };
}

function others(size: Size, dtype: DType, images: number, units: number): Workload[] {
  const shape = [size(images, 2), size(64, 8), size(56, 4), size(56, 4)] as const;
  return [
    ...imageLayers(shape, dtype, "channels-last"),
    ...imageLayers(shape, dtype, "contiguous"),
    deformable([size(images, 1), size(128, 8), size(28, 4)], dtype),
    recurrent("lstm", [size(64, 2), size(2 * images, 2), size(units, 16)], dtype),
    recurrent("gru", [size(64, 2), size(2 * images, 2), size(units, 16)], dtype),
  ];
}

export const layers: Family = {
  cpu: (size) => [...layerNorms([size(512, 8), size(4096, 256)], "f32", {}), ...others(size, "f32", 4, 256)],
  gpu: (size) => [
    ...layerNorms([size(16384, 8), size(4096, 256)], "bf16", { goal: 1, compile: true }),
    ...others(size, "bf16", 32, 1024),
  ],
};

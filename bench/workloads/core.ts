import { add, conv, linear, matmul, softmax } from "warpsmith";
import type { Family, InputSpec, Size, Workload } from "../workload.js";
import { convNode, resnetWorkload } from "./resnet.js";
import { type ConvLayer, describeLayer, distinctLayers, flopsOf, isHeadlineLayer } from "./resnet-layers.js";

const layout = "channels-last";

/** Both operands change from call to call, so both sides pack B every time. */
function product([m, n, k]: readonly number[], dtype: Workload["dtype"], goal: number): Workload {
  return {
    name: `matmul ${m}×${n}×${k}`,
    goal,
    dtype,
    work: { flops: 2 * m * n * k },
    inputs: { a: { shape: [m, k] }, b: { shape: [k, n] } },
    prepare:
      ({ a, b }) =>
      () =>
        matmul(a, b),
    onnx: [{ op: "MatMul", inputs: ["a", "b"], outputs: ["y"] }],
    torch: "a @ b",
  };
}

/** B is a weight, which both sides pack once. */
function layer([m, n, k]: readonly number[]): Workload {
  return {
    name: `linear ${m}×${n}×${k}`,
    goal: 1.05,
    dtype: "f32",
    work: { flops: 2 * m * n * k },
    inputs: { x: { shape: [m, k] }, w: { shape: [n, k], isWeight: true } },
    prepare:
      ({ x, w }) =>
      () =>
        linear(x, w),
    onnx: [{ op: "Gemm", inputs: ["x", "w"], outputs: ["y"], attributes: { transB: 1 } }],
  };
}

export function convWorkload(
  it: ConvLayer,
  batch: number,
  dtype: Workload["dtype"],
  suite: string,
  goal: number,
): Workload {
  const stride = it.stride;
  const padding = it.taps >> 1;
  return {
    name: `conv ${describeLayer(it)}`,
    suite,
    goal,
    dtype,
    work: { flops: batch * flopsOf(it) },
    inputs: {
      x: { shape: [batch, it.inputs, it.side, it.side], layout },
      w: { shape: [it.outputs, it.inputs, it.taps, it.taps], layout, isWeight: true },
    },
    prepare:
      ({ x, w }) =>
      () =>
        conv(x, w, { stride, padding }),
    onnx: [convNode(it, ["x", "w"], "y")],
    torch: `F.conv2d(x, w, stride=${stride}, padding=${padding})`,
  };
}

function fusedConv(it: ConvLayer, batch: number): Workload {
  const plain = convWorkload(it, batch, "bf16", "ResNet-50's convolutions + batch norm + ReLU", 1.3);
  const perChannel: InputSpec = { shape: [it.outputs], dtype: "f32", range: [0.5, 1.5] };
  return {
    ...plain,
    name: `${plain.name}, fused`,
    inputs: { ...plain.inputs, mean: perChannel, variance: perChannel, weight: perChannel, bias: perChannel },
    prepare:
      ({ x, w, mean, variance, weight, bias }) =>
      () =>
        conv(x, w, {
          stride: it.stride,
          padding: it.taps >> 1,
          batchNorm: { mean, variance, weight, bias },
          activation: "relu",
        }),
    torch: `F.batch_norm(${plain.torch}, mean, variance, weight, bias).relu_()`,
  };
}

function streaming(size: Size): Workload[] {
  const shape = [size(16384, 8), size(4096, 256)];
  const bytes = 2 * shape[0] * shape[1];
  const common = { goal: 1, dtype: "bf16", compile: true } as const;
  return [
    {
      ...common,
      name: `add ${shape.join("×")}`,
      work: { bytes: 3 * bytes },
      inputs: { a: { shape }, b: { shape } },
      prepare:
        ({ a, b }) =>
        () =>
          add(a, b),
      torch: "a + b",
    },
    {
      ...common,
      name: `softmax ${shape.join("×")}`,
      work: { bytes: 2 * bytes },
      inputs: { x: { shape } },
      prepare:
        ({ x }) =>
        () =>
          softmax(x),
      torch: "x.softmax(-1)",
    },
  ];
}

/** What the Wasm emitter is held to, where the processor has a faster one. */
export const wasmWorkloads = (size: Size): Workload[] => [
  product([size(1024, 32), size(1024, 32), size(1024, 32)], "f32", 1.2),
];

export const core: Family = {
  cpu: (size) => [
    ...[
      [256, 256, 256],
      [1024, 1024, 1024],
      [128, 768, 3072],
    ].map((sides) =>
      product(
        sides.map((side) => size(side, side / 32)),
        "f32",
        1.05,
      ),
    ),
    layer([size(128, 8), size(3072, 48), size(768, 24)]),
    ...distinctLayers(size).map((it) => convWorkload(it, 1, "f32", "ResNet-50's convolutions", 1.2)),
    resnetWorkload(size),
  ],
  gpu: (size) => [
    ...[
      [2048, 2048, 2048],
      [4096, 4096, 4096],
      [8192, 8192, 8192],
      [16, 4096, 4096],
    ].map((sides) => ({
      ...product(
        sides.map((side) => size(side, Math.max(side / 128, 16))),
        "bf16",
        1.02,
      ),
      isHeadline: sides[0] >= 4096,
    })),
    ...distinctLayers(size).map((it) => ({
      ...convWorkload(it, size(32, 1), "bf16", "ResNet-50's convolutions", 0.95),
      isHeadline: isHeadlineLayer(it, size),
    })),
    ...distinctLayers(size).map((it) => fusedConv(it, size(32, 1))),
    ...streaming(size),
  ],
};

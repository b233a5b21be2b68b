import { type Activation, separableConv } from "warpsmith";
import type { Family, InputSpec, OnnxNode, Size, Workload } from "../workload.js";

/** The nine different blocks of MobileNet (version 1) on a 224×224 image. */
const BLOCKS: readonly (readonly [inputs: number, outputs: number, stride: number, side: number])[] = [
  [32, 64, 1, 112],
  [64, 128, 2, 112],
  [128, 128, 1, 56],
  [128, 256, 2, 56],
  [256, 256, 1, 28],
  [256, 512, 2, 28],
  [512, 512, 1, 14],
  [512, 1024, 2, 14],
  [1024, 1024, 1, 7],
];

const NORM = ["weight", "bias", "mean", "variance"] as const;
const normNames = (stage: string): string[] => NORM.map((part) => `${stage}_${part}`);

function normInputs(stage: string, channels: number): Record<string, InputSpec> {
  const spec: InputSpec = { shape: [channels], dtype: "f32", range: [0.5, 1.5], isWeight: true };
  return Object.fromEntries(normNames(stage).map((name) => [name, spec]));
}

/** onnxruntime folds the batch norm into the weights, and fuses the ReLU into the convolution. */
function stageNodes(stage: string, from: string, to: string, attributes?: OnnxNode["attributes"]): OnnxNode[] {
  return [
    { op: "Conv", inputs: [from, stage], outputs: [`${stage}_sum`], attributes },
    { op: "BatchNormalization", inputs: [`${stage}_sum`, ...normNames(stage)], outputs: [`${stage}_normed`] },
    { op: "Relu", inputs: [`${stage}_normed`], outputs: [to] },
  ];
}

const torchStage = (stage: string, from: string, options: string): string =>
  `F.batch_norm(F.conv2d(${from}, ${stage}${options}), ${stage}_mean, ${stage}_variance, ${stage}_weight, ${stage}_bias).relu_()`;

function blocks(size: Size, batch: number, dtype: Workload["dtype"], goal: number): Workload[] {
  const layout: InputSpec["layout"] = "channels-last";
  const activation: Activation = "relu";
  return BLOCKS.slice(0, size(BLOCKS.length, 2)).map(([fullInputs, fullOutputs, stride, fullSide]) => {
    const inputs = size(fullInputs, 8);
    const outputs = size(fullOutputs, 16);
    const side = size(fullSide, 8);
    return {
      name: `separable /${stride} ${inputs}→${outputs} at ${side}`,
      suite: "MobileNet's separable blocks",
      goal,
      dtype,
      work: { flops: 2 * batch * (side / stride) ** 2 * inputs * (9 + outputs) },
      inputs: {
        x: { shape: [batch, inputs, side, side], layout },
        dw: { shape: [inputs, 1, 3, 3], isWeight: true },
        pw: { shape: [outputs, inputs, 1, 1], isWeight: true },
        ...normInputs("dw", inputs),
        ...normInputs("pw", outputs),
      },
      prepare(tensors) {
        const [depthwise, pointwise] = ["dw", "pw"].map((stage) => {
          const [weight, bias, mean, variance] = normNames(stage).map((name) => tensors[name]);
          return { batchNorm: { weight, bias, mean, variance }, activation };
        });
        return () => separableConv(tensors.x, tensors.dw, tensors.pw, { stride, padding: 1, depthwise, pointwise });
      },
      onnx: [
        ...stageNodes("dw", "x", "between", { strides: [stride, stride], pads: [1, 1, 1, 1], group: inputs }),
        ...stageNodes("pw", "between", "y"),
      ],
      torch: torchStage("pw", torchStage("dw", "x", `, stride=${stride}, padding=1, groups=${inputs}`), ""),
    };
  });
}

export const separable: Family = {
  cpu: (size) => blocks(size, 1, "f32", 1.3),
  gpu: (size) => blocks(size, size(32, 1), "bf16", 2),
};

import { convBackwardData, convBackwardFilter, type Tensor } from "warpsmith";
import type { Family, Size, Workload } from "../workload.js";
import { type ConvLayer, describeLayer, distinctLayers, flopsOf, outputSide } from "./resnet-layers.js";

const layout = "channels-last";

type Layer = Omit<ConvLayer, "name"> & { readonly groups?: number };
type Setting = Pick<Workload, "dtype" | "goal" | "suite"> & { readonly batch: number };

/** In training the weight changes between steps, so a repacked copy of it serves only once. */
function rewriter(weight: Tensor): () => void {
  const corner = weight.shape.reduce((view, _, axis) => view.slice(axis, 0, 1), weight);
  const value = corner.readSync();
  return () => corner.write(value);
}

function gradient(of: "data" | "filter", layer: Layer, { batch, ...setting }: Setting): Workload {
  const named = { ...layer, name: "" };
  const { inputs, outputs, taps, side, stride, groups = 1 } = layer;
  const geometry = { stride, padding: taps >> 1, groups };
  const mask = of === "data" ? "True, False, False" : "False, True, False";
  const pair = (value: number): string => `[${value}, ${value}]`;
  return {
    ...setting,
    name: `${of} gradient ${describeLayer(named)}${groups > 1 ? ", depthwise" : ""}`,
    work: { flops: (batch * flopsOf(named)) / groups },
    inputs: {
      x: { shape: [batch, inputs, side, side], layout },
      w: { shape: [outputs, inputs / groups, taps, taps], layout },
      g: { shape: [batch, outputs, outputSide(named), outputSide(named)], layout },
    },
    prepare({ x, w, g }) {
      if (of === "filter") return () => convBackwardFilter(x, g, { filterShape: w.shape, ...geometry });
      // On a GPU the write would be a transfer from the host, and would be timed too.
      const rewrite = w.device.kind === "cpu" ? rewriter(w) : undefined;
      return () => {
        rewrite?.();
        return convBackwardData(g, w, { inputShape: x.shape, ...geometry });
      };
    },
    torch: `torch.ops.aten.convolution_backward(g, x, w, None, ${pair(stride)}, ${pair(geometry.padding)}, [1, 1], False, [0, 0], ${groups}, [${mask}])[${of === "data" ? 0 : 1}]`,
  };
}

/** One of each kind that ResNet-50 and MobileNet have. */
function sampleLayers(size: Size): Layer[] {
  const narrow = size(64, 8);
  const side = size(56, 8);
  return [
    { inputs: narrow, outputs: narrow, taps: 3, stride: 1, side },
    { inputs: 2 * narrow, outputs: 2 * narrow, taps: 3, stride: 2, side },
    { inputs: 4 * narrow, outputs: 4 * narrow, taps: 3, stride: 1, side: side / 4 },
    { inputs: 8 * narrow, outputs: 2 * narrow, taps: 1, stride: 1, side: side / 2 },
    { inputs: 2 * narrow, outputs: 2 * narrow, taps: 3, stride: 1, side, groups: 2 * narrow },
  ];
}

const GRADIENTS = ["data", "filter"] as const;

export const convGradients: Family = {
  cpu: (size) =>
    GRADIENTS.flatMap((of) =>
      sampleLayers(size).map((layer) =>
        gradient(of, layer, { batch: size(4, 1), dtype: "f32", goal: 1, suite: "Convolution gradients" }),
      ),
    ),
  gpu: (size) =>
    GRADIENTS.flatMap((of) =>
      distinctLayers(size).map((layer) =>
        gradient(of, layer, { batch: size(32, 1), dtype: "bf16", goal: 0.95, suite: `ResNet-50's ${of} gradients` }),
      ),
    ),
};

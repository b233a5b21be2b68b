// ResNet as `transformers` stores it. Each convolution, with its batch norm, shortcut and ReLU, is one call.
import { type Activation, adaptiveAvgPool, conv, copy, type DType, linear, maxPool, type Tensor } from "warpsmith";

type Layer = (x: Tensor, fused?: { residual?: Tensor; activation?: Activation }) => Tensor;

/** Takes over the weights, and gives a function from images `[N, 3, H, W]` to logits `[N, classes]`. */
export function resnet(weights: ReadonlyMap<string, Tensor>, dtype: DType): (images: Tensor) => Tensor {
  const get = (name: string): Tensor => {
    const tensor = weights.get(name);
    if (!tensor) throw new Error(`the model has no tensor ${name}, so it is not a ResNet from transformers`);
    return tensor;
  };
  const converted = (name: string): Tensor => {
    const stored = get(name);
    const tensor = copy(stored, { dtype, layout: stored.shape.length === 4 ? "channels-last" : "contiguous" });
    stored.dispose();
    return tensor;
  };

  const convLayer = (prefix: string, stride = 1): Layer => {
    const filter = converted(`${prefix}.convolution.weight`);
    const [mean, variance, weight, bias] = ["running_mean", "running_var", "weight", "bias"].map((name) =>
      get(`${prefix}.normalization.${name}`),
    );
    const options = { stride, padding: filter.shape[2] >> 1, batchNorm: { mean, variance, weight, bias } };
    return (x, fused) => conv(x, filter, { ...options, ...fused });
  };

  /** How many of `prefix.0`, `prefix.1`, … there are. */
  const numbered = (prefix: string): string[] => {
    const names: string[] = [];
    while ([...weights.keys()].some((name) => name.startsWith(`${prefix}.${names.length}.`)))
      names.push(`${prefix}.${names.length}`);
    return names;
  };

  const residualBlock = (prefix: string, stride: number): Layer => {
    const names = numbered(`${prefix}.layer`);
    // The first 3×3 convolution does the downsampling.
    const strided = names.find((name) => get(`${name}.convolution.weight`).shape[2] === 3);
    const layers = names.map((name) => convLayer(name, name === strided ? stride : 1));
    const shortcut = weights.has(`${prefix}.shortcut.convolution.weight`)
      ? convLayer(`${prefix}.shortcut`, stride)
      : undefined;
    return (x) => {
      const hidden = layers.slice(0, -1).reduce((y, layer) => layer(y, { activation: "relu" }), x);
      return layers[layers.length - 1](hidden, { residual: shortcut?.(x) ?? x, activation: "relu" });
    };
  };

  const stem = convLayer("resnet.embedder.embedder", 2);
  const classifier = converted("classifier.1.weight");
  const bias = get("classifier.1.bias");
  const steps: Layer[] = [
    (x) =>
      maxPool(stem(copy(x, { dtype, layout: "channels-last" }), { activation: "relu" }), {
        size: 3,
        stride: 2,
        padding: 1,
      }),
    ...numbered("resnet.encoder.stages").flatMap((stage, depth) =>
      numbered(`${stage}.layers`).map((name, index) => residualBlock(name, depth > 0 && index === 0 ? 2 : 1)),
    ),
    (x) => linear(adaptiveAvgPool(x, { outputSize: 1 }).reshape(x.shape.slice(0, 2)), classifier, { bias }),
  ];

  // Freeing each step's tensors at once lets the next reuse memory that is still in the cache.
  return (images) =>
    steps.reduce((x, step) => {
      const y = images.device.scope(() => step(x));
      if (x !== images) x.dispose();
      return y;
    }, images);
}

// The layers of ResNet-50 and MobileNet, as the workloads of the convolutions.
import { product } from "../../core/integers.js";
import type { Demo, Workload } from "../../runtime/operator/definition.js";

type Layer = readonly [inputs: number, outputs: number, taps: number, stride: number, side: number];

/** ResNet-50's 23 different convolutions. */
const RESNET: readonly Layer[] = [
  [3, 64, 7, 2, 224],
  [64, 64, 1, 1, 56],
  [64, 64, 3, 1, 56],
  [64, 256, 1, 1, 56],
  [256, 64, 1, 1, 56],
  ...[128, 256, 512].flatMap((narrow, stage): Layer[] => {
    const side = 56 >> stage;
    return [
      [2 * narrow, narrow, 1, 1, side],
      [narrow, narrow, 3, 2, side],
      [narrow, 4 * narrow, 1, 1, side / 2],
      [2 * narrow, 4 * narrow, 1, 2, side],
      [4 * narrow, narrow, 1, 1, side / 2],
      [narrow, narrow, 3, 1, side / 2],
    ];
  }),
];

/** MobileNet's nine different blocks. */
const MOBILENET: readonly Layer[] = [
  [32, 64, 3, 1, 112],
  ...[64, 128, 256, 512].flatMap((inputs, stage): Layer[] => [
    [inputs, 2 * inputs, 3, 2, 112 >> stage],
    [2 * inputs, 2 * inputs, 3, 1, 56 >> stage],
  ]),
];

const BATCHES = { gpu: 32, cpu: 1 } as const;
const LAST = ":channels-last";

function wordsOf([inputs, outputs, taps, stride, side]: Layer, images: number = BATCHES.gpu) {
  return {
    x: `${images}x${inputs}x${side}x${side}`,
    y: `${images}x${outputs}x${side / stride}x${side / stride}`,
    filters: `${outputs}x${inputs}x${taps}x${taps}`,
    depthwise: `${inputs}x1x${taps}x${taps}`,
    pointwise: `${outputs}x${inputs}x1x1`,
    geometry: `stride=${stride} padding=${taps >> 1}`,
  };
}

type CallOf = (words: ReturnType<typeof wordsOf>) => string;

const forward: CallOf = (it) => `${it.x}${LAST} ${it.filters}${LAST} ${it.geometry}`;
const backwardData: CallOf = (it) => `${it.y}${LAST} ${it.filters}${LAST} inputShape=${it.x} ${it.geometry}`;
const backwardFilter: CallOf = (it) => `${it.x}${LAST} ${it.y}${LAST} filterShape=${it.filters} ${it.geometry}`;
const separable: CallOf = (it) => `${it.x}${LAST} ${it.depthwise} ${it.pointwise} ${it.geometry}`;

const suiteOf = (suite: string, layers: readonly Layer[], callOf: CallOf): Workload[] =>
  (["gpu", "cpu"] as const).flatMap((on) =>
    layers.map((layer) => ({ call: callOf(wordsOf(layer, BATCHES[on])), suite, on })),
  );

const HEADLINE = wordsOf([256, 256, 3, 1, 14]);
const strideNote = (stride: number): string => (stride > 1 ? `, stride ${stride}` : "");

/** One image through a 3×3 layer that keeps its size, for `warpsmith demo`. */
function demoOf(title: string, callOf: CallOf, flops: Demo["flops"], options = ""): Workload {
  const words = (channels: number, side: number): string =>
    callOf(wordsOf([channels, channels, 3, 1, side], 1)) + options;
  return { call: words(128, 56), demo: { title, small: words(16, 8), flops } };
}

/** The work of the plain sum, so that the speeds of all the algorithms compare. */
const plainFlops: Demo["flops"] = (x) => 18 * x[1] * product(x);

export const CONV_WORKLOADS: readonly Workload[] = [
  { call: forward(HEADLINE), code: { title: "Convolution 3×3", rules: ["tensor-cores", "async-copies"] } },
  // The last two blocks give only 7×7 pixels, which is too few to fill a GPU.
  ...MOBILENET.slice(0, -2).map((layer): Workload => {
    const [channels, , , stride] = layer;
    const { x, depthwise, geometry } = wordsOf(layer);
    const title = `Depthwise ${channels}${strideNote(stride)}`;
    return {
      call: `${x}${LAST} ${depthwise} groups=${channels} ${geometry}`,
      code: { title, rules: ["wide-accesses", "fewest-bytes"], sampling: "all" },
    };
  }),
  ...suiteOf("resnet50", RESNET, forward),
  demoOf("conv + ReLU", forward, plainFlops, " activation=relu"),
  demoOf("conv, Winograd", forward, plainFlops, " algorithm=winograd"),
];

export const DATA_GRADIENT_WORKLOADS: readonly Workload[] = [
  { call: backwardData(HEADLINE), code: { title: "Convolution's data gradient", rules: ["tensor-cores"] } },
  ...suiteOf("resnet50-gradients", RESNET, backwardData),
  demoOf("convBackwardData", backwardData, plainFlops),
];

export const FILTER_GRADIENT_WORKLOADS: readonly Workload[] = [
  { call: backwardFilter(HEADLINE), code: { title: "Convolution's filter gradient", rules: ["tensor-cores"] } },
  ...suiteOf("resnet50-gradients", RESNET, backwardFilter),
];

export const SEPARABLE_WORKLOADS: readonly Workload[] = [
  // The four blocks that move the most bytes, with the headline first.
  ...[2, 0, 1, 3].map((block): Workload => {
    const [inputs, outputs, , stride] = MOBILENET[block];
    const title = `Separable ${inputs}→${outputs}${strideNote(stride)}`;
    // The headline is so close to the limit on bytes that a sample of its blocks could pass by chance.
    const sampling = inputs === outputs ? "all" : 16;
    return {
      call: separable(wordsOf(MOBILENET[block])),
      code: { title, rules: ["tensor-cores", "wide-accesses", "fewest-bytes"], sampling },
    };
  }),
  ...suiteOf("mobilenet", MOBILENET, separable),
  demoOf("separableConv", separable, (x) => 2 * (9 + x[1]) * product(x)),
];

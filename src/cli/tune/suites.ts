// The built-in lists of problems, in the words of the command line. They are those of the benchmarks.

/** `isGpu` sets the sizes: a GPU gets batches of 32, and the CPU single images. */
type Suite = (isGpu: boolean) => string[];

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

function wordsOf([inputs, outputs, taps, stride, side]: Layer, isGpu: boolean) {
  const images = (channels: number, size: number): string => `${isGpu ? 32 : 1}x${channels}x${size}x${size}`;
  return {
    x: images(inputs, side),
    y: images(outputs, side / stride),
    filters: `${outputs}x${inputs}x${taps}x${taps}`,
    geometry: `stride=${stride} padding=${taps >> 1}`,
  };
}

const LAST = ":channels-last";

export const SUITES: Readonly<Record<string, Suite>> = {
  products: (isGpu) => [
    ...(isGpu ? [2048, 4096, 8192] : [256, 1024]).map((side) => `matmul ${side}x${side} ${side}x${side}`),
    ...(isGpu ? ["matmul 16x4096 4096x4096"] : ["matmul 128x3072 3072x768", "linear 128x768 3072x768"]),
    ...(isGpu ? [4096, 14336] : [4096]).flatMap((k) => [`gemv 4096x${k} ${k}`, `gemv 4096x${k} 4096 transpose=true`]),
  ],
  resnet50: (isGpu) =>
    RESNET.map((layer) => wordsOf(layer, isGpu)).map(
      ({ x, filters, geometry }) => `conv ${x}${LAST} ${filters}${LAST} ${geometry}`,
    ),
  "resnet50-gradients": (isGpu) =>
    RESNET.map((layer) => wordsOf(layer, isGpu)).flatMap(({ x, y, filters, geometry }) => [
      `convBackwardData ${y}${LAST} ${filters}${LAST} inputShape=${x} ${geometry}`,
      `convBackwardFilter ${x}${LAST} ${y}${LAST} filterShape=${filters} ${geometry}`,
    ]),
  mobilenet: (isGpu) =>
    MOBILENET.map((layer) => {
      const [inputs, outputs] = layer;
      const { x, geometry } = wordsOf(layer, isGpu);
      return `separableConv ${x}${LAST} ${inputs}x1x3x3 ${outputs}x${inputs}x1x1 ${geometry}`;
    }),
};

export const DEFAULT_SUITES = ["products", "resnet50"];

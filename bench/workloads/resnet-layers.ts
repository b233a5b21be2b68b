import type { Size } from "../workload.js";

export interface ConvLayer {
  /** As `transformers` names it. */
  readonly name: string;
  readonly inputs: number;
  readonly outputs: number;
  readonly taps: number;
  readonly stride: number;
  /** Of the input. */
  readonly side: number;
}

export interface Bottleneck {
  readonly layers: readonly ConvLayer[];
  readonly shortcut?: ConvLayer;
}

export const outputSide = ({ side, stride }: ConvLayer): number => Math.ceil(side / stride);
export const flopsOf = (layer: ConvLayer): number =>
  2 * layer.inputs * layer.outputs * (layer.taps * outputSide(layer)) ** 2;

/** ResNet-50's structure. */
export function resnet50(size: Size): { stem: ConvLayer; blocks: Bottleneck[] } {
  const stem = {
    name: "resnet.embedder.embedder",
    inputs: 3,
    outputs: size(64, 8),
    taps: 7,
    stride: 2,
    side: size(224, 16),
  };
  let inputs = stem.outputs;
  let side = stem.side / 4;
  const blocks = [3, 4, 6, 3].slice(0, size(4, 1)).flatMap((count, stage) =>
    Array.from({ length: count }, (_, index): Bottleneck => {
      const prefix = `resnet.encoder.stages.${stage}.layers.${index}`;
      const narrow = stem.outputs << stage;
      const stride = stage > 0 && index === 0 ? 2 : 1;
      const layers = [
        { name: `${prefix}.layer.0`, inputs, outputs: narrow, taps: 1, stride: 1, side },
        { name: `${prefix}.layer.1`, inputs: narrow, outputs: narrow, taps: 3, stride, side },
        { name: `${prefix}.layer.2`, inputs: narrow, outputs: 4 * narrow, taps: 1, stride: 1, side: side / stride },
      ];
      const shortcut =
        index === 0 ? { name: `${prefix}.shortcut`, inputs, outputs: 4 * narrow, taps: 1, stride, side } : undefined;
      inputs = 4 * narrow;
      side /= stride;
      return { layers, shortcut };
    }),
  );
  return { stem, blocks };
}

export function allLayers(size: Size): ConvLayer[] {
  const { stem, blocks } = resnet50(size);
  return [stem, ...blocks.flatMap(({ layers, shortcut }) => (shortcut ? [...layers, shortcut] : layers))];
}

export const describeLayer = ({ taps, stride, inputs, outputs, side }: ConvLayer): string =>
  `${taps}×${taps}/${stride} ${inputs}→${outputs} at ${side}`;

/** The 23 different shapes among its convolutions. */
export function distinctLayers(size: Size): ConvLayer[] {
  return [...new Map(allLayers(size).map((layer) => [describeLayer(layer), layer])).values()];
}

/** The 3×3 layer that ResNet-50 has most often. */
export const isHeadlineLayer = ({ taps, stride, side }: ConvLayer, size: Size): boolean =>
  taps === 3 && stride === 1 && side === size(14, 4);

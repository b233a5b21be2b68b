import { type ConvAlgorithm, conv } from "warpsmith";
import type { Family, Size, Workload } from "../workload.js";

interface Case {
  readonly algorithm: ConvAlgorithm;
  readonly channels: number;
  readonly groups?: number;
  readonly taps: number;
  readonly sides: readonly number[];
}

/** The peer picks its own algorithm. The work is that of the definition, so the FFT can pass the machine's peak. */
function forced(
  { algorithm, channels, groups = 1, taps, sides }: Case,
  images: number,
  dtype: Workload["dtype"],
): Workload {
  const padding = taps >> 1;
  const filter = sides.map(() => taps);
  const macs = sides.reduce((count, side) => count * side * taps, (images * channels * channels) / groups);
  const attributes = { group: groups, pads: [...sides, ...sides].map(() => padding) };
  return {
    name: `${algorithm} conv ${filter.join("×")} ${groups > 1 ? "depthwise " : ""}${channels} at ${sides.join("×")}`,
    dtype,
    work: { flops: 2 * macs },
    inputs: {
      x: { shape: [images, channels, ...sides], layout: "channels-last" },
      w: { shape: [channels, channels / groups, ...filter], layout: "channels-last", isWeight: true },
    },
    prepare:
      ({ x, w }) =>
      () =>
        conv(x, w, { padding, groups, algorithm }),
    onnx: [{ op: "Conv", inputs: ["x", "w"], outputs: ["y"], attributes }],
    torch: `F.conv${sides.length}d(x, w, padding=${padding}, groups=${groups})`,
  };
}

function cases(size: Size): Case[] {
  const channels = size(64, 8);
  const sides = [size(56, 8), size(56, 8)];
  return [
    { algorithm: "im2col", channels, taps: 3, sides },
    { algorithm: "fft", channels, taps: size(9, 5), sides },
    { algorithm: "fft", channels, groups: channels, taps: size(31, 7), sides },
    { algorithm: "fft", channels: size(16, 8), taps: size(257, 9), sides: [size(16384, 64)] },
  ];
}

export const convAlgorithms: Family = {
  cpu: (size) => cases(size).map((it) => forced(it, 1, "f32")),
  gpu: (size) => cases(size).map((it) => forced(it, size(32, 1), it.algorithm === "fft" ? "f32" : "bf16")),
};

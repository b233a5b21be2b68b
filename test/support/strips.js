// What the tests of the kernels that walk down strips share. Small problems take them only when a tuning record asks.
import fc from "fast-check";
import { prefer } from "./choices.js";
import { outputSize } from "./convolution.js";
import { upTo } from "./tensors.js";

export const PADDED = "padded-channels-last";
export const eights = (max) => upTo(1, max / 8).map((n) => 8 * n);
export const skipOn = (device) => (device.kind === "cpu" || device.info.target === "sm_75") && "they need sm_80";

/** An axis whose window strips can take. */
export const axis = (most) =>
  fc
    .record({
      input: upTo(2, most),
      taps: fc.constantFrom(3, 3, 3, 2, 1),
      stride: upTo(1, 2),
      dilation: fc.constant(1),
      before: upTo(0, 2),
      after: upTo(0, 2),
    })
    .filter((it) => it.stride <= it.taps && outputSize(it) >= 1);

/** Runs `action` with these choices, where they are legal, and gives its launches. */
export function launchesWith(device, choices, action) {
  prefer(device, choices);
  const launches = [];
  device.kernels.recordings.add(launches);
  try {
    action();
  } finally {
    device.kernels.recordings.delete(launches);
  }
  return launches;
}

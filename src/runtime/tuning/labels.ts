// The first release's records call an algorithm by a label: its name, numbered by its place among its namesakes in a
// list. Labels are translated to ids when a file is read, and stay in the file as they are. These tables are closed.
import type { Choice } from "./choices.js";

/** For each label that is not simply the end of an id, the algorithm that had it in each list. */
const RENAMED: Readonly<Record<string, readonly string[]>> = {
  direct: ["conv/pointwise", "conv-filter/pointwise"],
  "direct 2": ["conv/host-direct", "conv-filter/depthwise"],
  "direct 3": ["conv/direct", "conv-filter/host-depthwise"],
  "direct 4": ["conv/strips"],
  "implicit-gemm": ["conv/implicit-gemm", "conv-filter/implicit-gemm"],
  "implicit-gemm 2": ["conv/implicit-gemm-split"],
  winograd: ["conv/winograd-f2", "conv/winograd", "conv-filter/winograd"],
  fused: ["separable/host-fused"],
  "fused 2": ["separable/tiles"],
  "fused 3": ["separable/strips"],
};

/** The other families in which the tuner had a choice. There an id is the family, a slash and the label. */
const FAMILIES = ["attention", "conv", "fft", "gemm", "map", "moe", "quant", "separable"];

/** A label becomes one choice for each id that it may mean. At most one of these is an option in any decision. */
export function withIds(choices: readonly Choice[]): readonly Choice[] {
  return choices.flatMap((given) => {
    const { what, choice: label } = given;
    if (!/^algorithm( within |$)/.test(what) || typeof label !== "string" || label.includes("/")) return [given];
    const ids = Object.hasOwn(RENAMED, label) ? RENAMED[label] : FAMILIES.map((family) => `${family}/${label}`);
    return ids.map((choice) => ({ what, choice }));
  });
}

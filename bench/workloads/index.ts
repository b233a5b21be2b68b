import type { Family, Size, Workload } from "../workload.js";
import { attention } from "./attention.js";
import { capacity } from "./capacity.js";
import { convAlgorithms } from "./conv-algorithms.js";
import { convGradients } from "./conv-gradients.js";
import { core } from "./core.js";
import { decoding } from "./decoding.js";
import { experts } from "./experts.js";
import { gemv } from "./gemv.js";
import { integers } from "./integers.js";
import { layers } from "./layers.js";
import { norms } from "./norms.js";
import { quantized } from "./quantized.js";
import { quantizers } from "./quantizers.js";
import { separable } from "./separable.js";
import { tensorWork } from "./tensor-work.js";
import { winograd } from "./winograd.js";

export const FAMILIES: readonly Family[] = [
  core,
  convAlgorithms,
  winograd,
  convGradients,
  separable,
  gemv,
  quantized,
  norms,
  quantizers,
  layers,
  attention,
  decoding,
  capacity,
  experts,
  tensorWork,
  integers,
];

/** The headline rows go first, since the time on a GPU may be short. */
export function gpuWorkloads(size: Size): Workload[] {
  const all = FAMILIES.flatMap((family) => family.gpu(size));
  return [...all.filter((it) => it.isHeadline), ...all.filter((it) => !it.isHeadline)];
}

// The options that a convolution, its gradients and its transpose share, and the checks of their operands.

import { checkChoice } from "../../core/check.js";
import type { Shape } from "../../core/shapes.js";
import {
  checkAllowsTf32,
  checkReal,
  checkTyped,
  type OutOption,
  type PrecisionOption,
  spatialRankOf,
} from "../../engines/checks.js";
import { resultLike } from "../../engines/results.js";
import type { DeviceBuffer } from "../../runtime/memory/buffer.js";
import type { Planned, Results, View } from "../../runtime/operator/index.js";
import { ALGORITHM_NAMES, type ConvAlgorithm } from "./algorithms.js";
import { GEOMETRY_OPTIONS, type GeometryOptions } from "./geometry.js";

export interface SharedOptions extends GeometryOptions, PrecisionOption, OutOption {
  /** Default `"auto"`. One that cannot do the problem is `UNSUPPORTED`. */
  readonly algorithm?: ConvAlgorithm;
  /** Scratch memory, from `device.alloc`. One too small is an error: see `maxWorkspaceBytes`. Default: the pool. */
  readonly workspace?: DeviceBuffer;
  /** The most scratch memory that the algorithm may use. Default: no limit. */
  readonly maxWorkspaceBytes?: number;
}

export const SHARED_OPTIONS = [
  ...GEOMETRY_OPTIONS,
  "precision",
  "algorithm",
  "workspace",
  "maxWorkspaceBytes",
  "out",
] as const;

/** Both operands have one dtype, and the first is `[N, C, ...spatial]`. */
export function checkOperands(firstName: string, first: View, secondName: string, second: View): void {
  spatialRankOf(firstName, checkReal(firstName, first));
  checkTyped(secondName, second, [first.dtype]);
}

/** Checks the shared options apart from the geometry, and declares a result with the dtype and layout of `like`. */
export function inferShared(
  results: Results,
  options: Planned<SharedOptions>,
  shape: Shape,
  like: View,
  residual?: View,
) {
  const algorithm = checkChoice("algorithm", options.algorithm ?? "auto", ALGORITHM_NAMES);
  const output = resultLike(results, like, options.out, { shape, inPlace: [residual] });
  return { result: output, output, algorithm, allowTf32: checkAllowsTf32(options) };
}

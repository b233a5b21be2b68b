// The options by which a caller steers a convolution, or one of its gradients, to an algorithm.
import { checkChoice } from "../../core/check.js";
import type { DeviceBuffer } from "../../runtime/memory/buffer.js";
import type { Planned } from "../../runtime/operator.js";
import type { Planner } from "../../runtime/plan/planner.js";
import { ALGORITHM_NAMES, type ConvAlgorithm } from "./algorithms.js";

export interface AlgorithmOptions {
  /** Default `"auto"`. One that cannot do the problem is `UNSUPPORTED`. */
  readonly algorithm?: ConvAlgorithm;
  /** Scratch memory, from `device.alloc`. One too small is an error: see `maxWorkspaceBytes`. Default: the pool. */
  readonly workspace?: DeviceBuffer;
  /** The most scratch memory that the algorithm may use. Default: no limit. */
  readonly maxWorkspaceBytes?: number;
}

export const ALGORITHM_OPTIONS = ["algorithm", "workspace", "maxWorkspaceBytes"] as const;

/** Gives the algorithm that is asked for, and tells the planner of the workspace. */
export function checkAlgorithmOptions(planner: Planner, options: Planned<AlgorithmOptions>): ConvAlgorithm {
  const { algorithm = "auto", workspace, maxWorkspaceBytes } = options;
  checkChoice("algorithm", algorithm, ALGORITHM_NAMES);
  planner.useWorkspace(workspace);
  planner.limitWorkspace(maxWorkspaceBytes);
  return algorithm;
}

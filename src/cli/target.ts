import { checkTarget, type Target } from "../compiler/ptx/targets.js";

/** A target as typed on the command line. NVIDIA lists an H100 as `sm_90`, whose only target here is `sm_90a`. */
export function parseTarget(text: string): Target {
  return checkTarget(text === "sm_90" ? "sm_90a" : text);
}

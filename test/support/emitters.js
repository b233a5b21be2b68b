import { nativeTargets } from "#internal/backends";

export const EMITTERS = ["avx512", "avx2", "wasm"];

/** Why this machine cannot run an emitter's code; false if it can. */
export function whyNotEmitter(emitter) {
  const found = nativeTargets()[emitter];
  return typeof found === "string" && found;
}

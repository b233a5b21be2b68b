// onnxruntime's global settings.
import { createRequire } from "node:module";
import { PACKAGE_ROOT } from "../core/package.js";

/** Programs set these for onnxruntime's log and its builds for browsers. None has an effect here. */
export interface Env {
  logLevel?: "verbose" | "info" | "warning" | "error" | "fatal";
  debug?: boolean;
  trace?: boolean;
  /** Both are Warpsmith's version. */
  readonly versions: { readonly common: string; readonly node?: string };
  readonly wasm: Record<string, unknown>;
  readonly webgl: Record<string, unknown>;
  readonly webgpu: Record<string, unknown>;
}

const { version } = createRequire(import.meta.url)(`${PACKAGE_ROOT}package.json`) as { version: string };

export const env: Env = {
  logLevel: "warning",
  versions: { common: version, node: version },
  wasm: {},
  webgl: {},
  webgpu: {},
};

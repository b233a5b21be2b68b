import { createRequire } from "node:module";
import { fileURLToPath } from "node:url";

/** The build puts every module into a file of `dist/chunks`. */
export const PACKAGE_ROOT: string = fileURLToPath(new URL("../..", import.meta.url));

/** The built file of a module of `src` that `scripts/build/entries.js` declares. */
export const entryFile = (path: string): string => `${PACKAGE_ROOT}dist/${path}.cjs`;

/** Loads such a module now, so that programs that never need it do not pay for it when they start. */
export function loadEntry<Module>(path: string): Module {
  return createRequire(import.meta.url)(entryFile(path));
}

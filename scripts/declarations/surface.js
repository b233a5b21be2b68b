// The public surface: what the entry points export, and every declaration that those reach.
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { PUBLIC } from "../build/entries.js";
import { moduleAt, resolveExport } from "./modules.js";
import { rewrite } from "./rewrite.js";

export const DIST = fileURLToPath(new URL("../../dist", import.meta.url));
/** Where `tsc` writes the declarations of `src`. */
export const TYPES = join(DIST, "../build/types/src");

const exportsOf = (file) =>
  [...moduleAt(file).exports]
    .map(([name, { isType }]) => ({ name, isType, declaration: resolveExport(file, name) }))
    .sort((a, b) => a.name.localeCompare(b.name, "en"));

/**
 * Each declaration gets an `alias` that no other has, and each of its `parts` a `text` that uses the aliases.
 * `isMentioned` marks those that a signature or a field names, unlike those that are only inherited from.
 */
export function readSurface() {
  const entries = Object.entries(PUBLIC).map(([specifier, path]) => ({
    specifier,
    path,
    exports: exportsOf(join(TYPES, `${path}.d.ts`)),
  }));
  const reached = new Set();
  const uses = new Map();
  const reach = (declaration, isMentioned) => {
    declaration.isMentioned ||= isMentioned;
    if (reached.has(declaration)) return declaration.alias;
    const { name } = declaration;
    reached.add(declaration);
    uses.set(name, (uses.get(name) ?? 0) + 1);
    declaration.alias = uses.get(name) > 1 ? `${name}$${uses.get(name)}` : name;
    return declaration.alias;
  };
  for (const { declaration } of entries.flatMap(({ exports }) => exports)) {
    declaration.isExported = true;
    reach(declaration, false);
  }
  for (const declaration of reached)
    for (const part of declaration.parts) part.text = rewrite(declaration, part.node, reach);
  return { entries, declarations: [...reached].sort((a, b) => a.alias.localeCompare(b.alias, "en")) };
}

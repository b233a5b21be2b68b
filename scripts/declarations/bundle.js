// Writes the declarations that ship: one file with the public surface and nothing else, and one for each entry point.
import { writeFileSync } from "node:fs";
import { join, posix } from "node:path";
import { WITH_DEFAULT } from "../build/entries.js";
import { DIST, readSurface } from "./surface.js";

const { entries, declarations } = readSurface();
const texts = declarations.flatMap(({ parts }) => parts.map(({ doc, text }) => `${doc}\nexport ${text}`.trim()));
// With this line, `using` needs no setting in the user's tsconfig.json.
writeFileSync(join(DIST, "types.d.ts"), `/// <reference lib="esnext.disposable" />\n${texts.join("\n")}\n`);

for (const { path, exports } of entries) {
  const names = exports.map(
    ({ name, isType, declaration: { alias } }) =>
      `  ${isType ? "type " : ""}${alias === name ? name : `${alias} as ${name}`},\n`,
  );
  const types = posix.relative(posix.dirname(path), "types.js");
  const own = `import * as all from "./${posix.basename(path)}.js";\nexport default all;\n`;
  const named = `export {\n${names.join("")}} from "./${types}";\n`;
  writeFileSync(join(DIST, `${path}.d.ts`), named + (WITH_DEFAULT.includes(path) ? own : ""));
}

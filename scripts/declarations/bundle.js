// Writes the declarations that ship: one file with the public surface and nothing else, and one for each entry point.
import { writeFileSync } from "node:fs";
import { join, posix } from "node:path";
import { TRANSFORMERS, WITH_DEFAULT } from "../build/entries.js";
import { DIST, readSurface } from "./surface.js";

const { entries, declarations } = readSurface();
const texts = declarations.flatMap(({ parts }) => parts.map(({ doc, text }) => `${doc}\nexport ${text}`.trim()));
// With these lines, `using` needs no setting in the user's tsconfig.json, and neither Node's types nor the DOM's are needed.
const preamble = `/// <reference lib="esnext.disposable" />
declare global { interface AbortSignal {} interface Blob {} interface URL {} }`;
writeFileSync(join(DIST, "types.d.ts"), `${preamble}\n${texts.join("\n")}\n`);

for (const { path, exports } of entries) {
  const names = exports.map(
    ({ name, isType, declaration: { alias } }) =>
      `  ${isType ? "type " : ""}${alias === name ? name : `${alias} as ${name}`},\n`,
  );
  const types = posix.relative(posix.dirname(path), "types.js");
  const named = `export {\n${names.join("")}} from "./${types}";\n`;
  if (!WITH_DEFAULT.includes(path)) writeFileSync(join(DIST, `${path}.d.ts`), named);
  else {
    // A module's declarations cannot export the module itself, so its names go into a second file.
    const from = `from "./${posix.basename(path)}-names.js";`;
    writeFileSync(join(DIST, `${path}-names.d.ts`), named);
    writeFileSync(join(DIST, `${path}.d.ts`), `import * as all ${from}\nexport * ${from}\nexport default all;\n`);
  }
}
writeFileSync(join(DIST, `${TRANSFORMERS.entry}.d.ts`), "export {};\n");

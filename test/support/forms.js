import { instructionsOf, parsePtx } from "#internal/compiler";

/** A register's class does not matter where bits only move, and loads and stores count by space and by shape. */
function moveForms(opcode) {
  const plain = opcode.replace(/\.[uf](\d+)$|\.s(32|64)$/, ".b$1$2");
  const [, access, space, shape] = /^(ld|st)\.(global|shared(?:::cluster)?|local|param)\.(.*)$/.exec(plain) ?? [];
  return access ? [`${access}.${space}`, `${access}.${shape}`] : [plain];
}

/** Any N will do. What counts is the types, and apart from them where A lies and which operands are transposed. */
function wgmmaForms(opcode, operands) {
  const form = opcode.replace(/m64n\d+/, "m64n");
  const [depth] = /k\d+/.exec(form);
  const source = `wgmma.${depth} with A in ${operands[1].kind === "vector" ? "registers" : "shared memory"}`;
  const flags = ["scale A", "scale B", ...(operands.length === 8 ? ["transpose A"] : []), "transpose B"];
  return [form, source, ...operands.slice(4).map(({ value }, i) => `wgmma with ${flags[i]} ${value}`)];
}

/** The direction and mode count with each rank; multicast and cache hints count once. */
function bulkForms(opcode) {
  const extras = /\.multicast::cluster|\.L2::cache_hint/g;
  const form = opcode
    .replace(extras, "")
    .replace(".tile", "")
    .replace(/\.im2col(.*)/, "$1.im2col");
  return [form, ...(opcode.match(extras) ?? []).map((extra) => `cp.async.bulk${extra}`)];
}

function instructionForms({ opcode, operands }) {
  if (/^(ld|st|mov|selp)\b/.test(opcode)) return moveForms(opcode);
  if (opcode.startsWith("wgmma.mma_async")) return wgmmaForms(opcode, operands);
  if (opcode.startsWith("cp.async.bulk")) return bulkForms(opcode);
  // These modifiers only spell out the defaults.
  if (opcode.startsWith("mbarrier")) return [opcode.replace(/\.(release|acquire)\.cta|::cta/g, "")];
  return [opcode.startsWith("barrier.cluster") ? opcode.replace(/\.(release|acquire)/, "") : opcode];
}

/** The instruction forms in some PTX. A form is an opcode with its modifiers, but for the exceptions above. */
export function formsOf(ptx) {
  return new Set(parsePtx(ptx).entries.flatMap(({ body }) => instructionsOf(body).flatMap(instructionForms)));
}

// Declarations of variables, registers and parameters.
import { isPowerOfTwo, roundUp } from "../../core/integers.js";
import { parseConstant, parseFamilySize, parseInteger, startsConstant } from "./constants.js";
import type { Tokens } from "./lexer.js";
import { bitsOf, named, type Operand, type Variable } from "./model.js";
import { IDENTIFIER } from "./operand-parser.js";

const MAX_DIMENSIONS = 32;
/** Handles of textures and surfaces. They can be opaque, since the emulator has no instruction that reads one. */
const OPAQUE = /^(tex|sampler|surf)ref$/;

/** What comes before a name: `.shared .align 4 .v2 .b8`. */
export interface Head {
  readonly space: Variable["space"] | "reg";
  readonly type: string;
  readonly align: number;
  /** 1, or the length of a vector. */
  readonly lanes: number;
}

/** Takes alignments, attributes and linkage, which come in any order. Gives the strictest alignment, or 0. */
export function parseQualifiers(tokens: Tokens): number {
  let strictest = 0;
  while (/^\.(align|attribute|visible|weak|common|extern)$/.test(tokens.next)) {
    const word = tokens.take();
    if (word === ".attribute") tokens.skipParentheses();
    if (word !== ".align") continue;
    const align = parseInteger(tokens);
    if (!isPowerOfTwo(align)) tokens.reject(`.align ${align} is not a power of two`);
    strictest = Math.max(strictest, align);
  }
  return strictest;
}

/** `early` is the alignment that the caller has already read. */
export function parseHead(tokens: Tokens, early = 0): Head {
  const before = parseQualifiers(tokens);
  const space = tokens.match(/^\.(reg|param|shared|local|global|const)$/, "a declaration").slice(1) as Head["space"];
  const align = Math.max(early, before, parseQualifiers(tokens));
  const lanes = /^\.v[248]$/.test(tokens.next) ? Number(tokens.take()[2]) : 1;
  const type = tokens.match(/^\.\w/, "a type").slice(1);
  const bits = OPAQUE.test(type) ? 64 : (bitsOf(type) ?? 0);
  if (bits < (space === "reg" ? 1 : 8))
    tokens.reject(`.${type} is not a type for a ${space === "reg" ? "register" : "variable"}`);
  // These attributes describe what a pointer points at, not the parameter itself.
  if (tokens.accept(".ptr") && /^\.(global|shared|const|local)$/.test(tokens.next)) tokens.take();
  parseQualifiers(tokens);
  return { space, type, lanes, align: align || (lanes * bits) / 8 };
}

/** Generic addresses of global and constant memory are the plain ones, so `generic(x)` is `x`. */
function parseAddress(tokens: Tokens): Operand {
  const first = tokens.match(IDENTIFIER, "an initial value");
  const isGeneric = first === "generic" && tokens.accept("(");
  const name = isGeneric ? tokens.match(IDENTIFIER, "a name") : first;
  if (isGeneric) tokens.expect(")");
  return tokens.accept("+") ? { kind: "name", name, offset: parseInteger(tokens) } : named(name);
}

/** Flattens nested braces, as ptxas does: a short row is not padded. A mask such as `0xff(x)` is kept as a name. */
function parseInitial(tokens: Tokens, depth = 0): readonly Operand[] {
  if (depth < MAX_DIMENSIONS && tokens.accept("{"))
    return tokens.list("}", () => parseInitial(tokens, depth + 1)).flat();
  if (!startsConstant(tokens.next)) return [parseAddress(tokens)];
  const start = tokens.next;
  const value = parseConstant(tokens);
  return [tokens.next === "(" ? named(start + tokens.skipParentheses()) : value];
}

/** A vector counts as an array of its elements. */
export function parseDeclarator(tokens: Tokens, { space, type, align, lanes }: Head): Variable {
  const name = tokens.match(IDENTIFIER, "a name");
  if (space === "reg") return tokens.reject(`the register ${name} is declared outside a function`);
  if (parseFamilySize(tokens) !== undefined) tokens.unsupported(`numbered variables such as ${name}<n>`);
  let count = lanes > 1 ? lanes : undefined;
  let isOpen = false;
  while (tokens.accept("[")) {
    const [size = 0] = tokens.list("]", () => parseInteger(tokens));
    if (size < 0) tokens.reject(`${name} has a negative size`);
    isOpen ||= size === 0;
    count = (count ?? 1) * (size || 1);
  }
  if (OPAQUE.test(type)) {
    if (tokens.accept("=")) tokens.skipDeclaration();
    return { space, type: "b64", align, name, count, initial: undefined };
  }
  const initial = tokens.accept("=") ? parseInitial(tokens) : undefined;
  return { space, type, align, name, count: isOpen ? roundUp(initial?.length ?? 0, count ?? 1) : count, initial };
}

/** The rest of a declaration, up to and including its semicolon. */
export function parseVariables(tokens: Tokens, head: Head): Variable[] {
  return tokens.list(";", () => parseDeclarator(tokens, head));
}

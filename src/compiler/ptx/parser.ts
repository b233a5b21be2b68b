import { fail, show } from "../../core/errors.js";
import { parseBody } from "./body-parser.js";
import { parseInteger } from "./constants.js";
import { Tokens } from "./lexer.js";
import type { DeviceFunction, Entry, Module, Variable } from "./model.js";
import { IDENTIFIER } from "./operand-parser.js";
import { Signature } from "./signature.js";
import { parseHead, parseQualifiers, parseVariables } from "./variable-parser.js";

const STARTS_DECLARATION = /^\.(entry|func|visible|weak|extern|global|const|shared)$/;

/** Gives only the name of a declaration without a body. */
function parseFunction(tokens: Tokens, bodies: boolean): DeviceFunction | string {
  parseQualifiers(tokens);
  const signature = new Signature(tokens);
  const results = signature.parseList("st");
  const name = tokens.match(IDENTIFIER, "the name of an entry or function");
  const params = signature.parseList("ld");
  const directives: Record<string, number[]> = {};
  while (tokens.next.startsWith(".") && !STARTS_DECLARATION.test(tokens.next)) {
    if (tokens.next === ".pragma") {
      tokens.skipDeclaration();
      continue;
    }
    const values: number[] = [];
    directives[tokens.take().slice(1)] = values;
    while (values.length === 0 ? /^\d/.test(tokens.next) : tokens.accept(",")) values.push(parseInteger(tokens));
  }
  if (tokens.accept(";") || STARTS_DECLARATION.test(tokens.next)) return name;
  if (!bodies) return { name, params, results, variables: [], directives, body: [] };
  const { statements, variables } = parseBody(tokens, signature.scope);
  return { name, params, results, variables, directives, body: signature.around(statements) };
}

function parseHeader(tokens: Tokens): Pick<Module, "isa" | "target"> {
  tokens.expect(".version");
  const isa = Math.round(10 * Number(tokens.match(/^\d+\.\d+$/, "a version such as 7.8")));
  tokens.expect(".target");
  const words = tokens.words();
  while (tokens.accept(".target")) words.push(tokens.words().find((word) => /^(sm|compute)_/.test(word)) ?? "");
  const target = words.findLast((word) => /^(sm|compute)_\d+[a-z]?$/.test(word))?.replace("compute", "sm");
  if (!target) tokens.reject(`expected a target such as sm_80, got ${show(words[0])}`);
  // On a 64-bit host the driver takes 64 where the directive is left out.
  if (tokens.accept(".address_size") && parseInteger(tokens) !== 64)
    fail("UNSUPPORTED", "only PTX with .address_size 64 can be loaded");
  return { isa, target };
}

/** A limit on the text. For scale, a large kernel has about one megabyte. */
const MAX_CHARACTERS = 64 * 2 ** 20;

/** Removes the characters that editors add but a driver's compiler would refuse. */
export function normalizePtx(text: string): string {
  if (text.length > MAX_CHARACTERS)
    fail("INVALID_PTX", `the PTX has ${text.length} characters, and the limit is ${MAX_CHARACTERS}`);
  return text.replace(/^\uFEFF/, "").replace(/\r\n?/g, "\n");
}

/** `.file 1 "name"`, which may go on with a time and a size. */
function skipFile(tokens: Tokens): void {
  parseInteger(tokens);
  tokens.words();
}

/**
 * Reads PTX text, and passes over its debug sections. With `bodies: false` it passes over all but the signatures of the
 * entries, so that it never refuses a body that a driver would accept.
 */
export function parsePtx(text: string, { bodies = true } = {}): Module {
  const tokens = new Tokens(text.replace(/(?<!\0)\0+$/, ""), !bodies);
  const header = parseHeader(tokens);
  const variables: Variable[] = [];
  const functions: DeviceFunction[] = [];
  const entries: Entry[] = [];
  const declared = new Set<string>();
  while (tokens.next !== "") {
    if (!bodies && tokens.next !== ".entry") {
      tokens.take();
      continue;
    }
    const align = parseQualifiers(tokens);
    if (tokens.next === ".entry" || tokens.next === ".func") {
      const list: Entry[] = tokens.take() === ".entry" ? entries : functions;
      const parsed = parseFunction(tokens, bodies);
      if (typeof parsed === "string") declared.add(parsed);
      else list.push(parsed);
    } else if (tokens.accept(".file")) skipFile(tokens);
    else if (/^\.(section|pragma|alias)$/.test(tokens.next)) tokens.skipDeclaration();
    else for (const variable of parseVariables(tokens, parseHead(tokens, align))) variables.push(variable);
  }
  for (const { name } of [...functions, ...entries]) declared.delete(name);
  return { ...header, variables, functions, entries, externals: [...declared] };
}

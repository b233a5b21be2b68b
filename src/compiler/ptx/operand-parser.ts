import { parseConstant, parseInteger, startsConstant } from "./constants.js";
import type { Tokens } from "./lexer.js";
import { bitsOf, type Group, integer, type Name, named, type Operand, type Register, vector } from "./model.js";

export const IDENTIFIER = /^[A-Za-z_$%]/;

/** What the operands of an instruction need from the body around them. */
export interface OperandContext {
  /** What a declared name stands for. A vector register is the vector of its elements. */
  lookUp(name: string): Register | Name | Group | undefined;
  /** Inserts an instruction before the one being parsed, and gives the new register that it writes. */
  precompute(operation: "add" | "mov", type: string, sources: readonly Operand[]): Register;
}

const VECTOR_SPECIALS = /^%(n?(tid|ctaid|clusterid)|cluster_n?ctaid)$/;

function parseOffset(tokens: Tokens): number {
  return tokens.accept("+") || tokens.next === "-" ? parseInteger(tokens) : 0;
}

/** A name, with its selector if it has one: `pair.x`, `%tid.y`, or a video instruction's `word.b0`. */
function parseName(tokens: Tokens, context: OperandContext): Operand {
  let word = tokens.match(IDENTIFIER, "an operand");
  if (tokens.next.startsWith(".")) word += tokens.take();
  if (tokens.next === "[") tokens.unsupported(`an array element such as ${word}[i] as an operand`);
  const dot = word.indexOf(".");
  const name = dot < 0 ? word : word.slice(0, dot);
  const special = (): Operand =>
    VECTOR_SPECIALS.test(name) ? vector([..."xyzw"].map((axis) => named(`${name}.${axis}`))) : named(name);
  const found = context.lookUp(name) ?? special();
  if (dot < 0) return found;
  const selector = word.slice(dot + 1);
  if (found.kind === "register" && /^[bh]\d+$/.test(selector)) return { kind: "part", register: found, selector };
  const index = selector.length === 1 ? "xyzwrgba".indexOf(selector) % 4 : -1;
  return (found.kind === "vector" && found.items[index]) || named(word);
}

/** What may follow a name: a second destination, or a constant to add. */
function parseTail(tokens: Tokens, context: OperandContext, first: Operand): Operand {
  if (tokens.accept("|")) return { kind: "pair", items: [first, parseName(tokens, context)] };
  if (first.kind === "register" && tokens.accept("+")) {
    if (!/^[bus](16|32|64)$/.test(first.type)) tokens.unsupported(`a constant added to a .${first.type} register`);
    return context.precompute("add", `s${bitsOf(first.type)}`, [first, parseConstant(tokens)]);
  }
  if (first.kind !== "name") return first;
  const offset = parseOffset(tokens);
  return offset === 0 ? first : { ...first, offset };
}

function parseScalar(tokens: Tokens, context: OperandContext): Operand {
  if (!startsConstant(tokens.next)) return parseTail(tokens, context, parseName(tokens, context));
  if ((tokens.next !== "!" && tokens.next !== "-") || !IDENTIFIER.test(tokens.peek())) return parseConstant(tokens);
  if (tokens.accept("!")) return { kind: "not", register: parsePredicate(tokens, context) };
  tokens.take();
  const operand = parseName(tokens, context);
  if (operand.kind === "register") return { kind: "part", register: operand, negated: true };
  return operand.kind === "part" ? { ...operand, negated: true } : tokens.reject("- needs a constant or a register");
}

export function parsePredicate(tokens: Tokens, context: OperandContext): Register {
  if (tokens.next === "%is_explicit_cluster") return context.precompute("mov", "pred", [named(tokens.take())]);
  const register = context.lookUp(tokens.next);
  if (register?.kind !== "register" || register.type !== "pred") return tokens.expected("a declared predicate");
  tokens.take();
  return register;
}

function parseVectorOrScalar(tokens: Tokens, context: OperandContext): Operand {
  if (!tokens.accept("{")) return parseScalar(tokens, context);
  return parseTail(tokens, context, vector(tokens.list("}", () => parseScalar(tokens, context))));
}

export function parseOperand(tokens: Tokens, context: OperandContext): Operand {
  if (!tokens.accept("[")) return parseVectorOrScalar(tokens, context);
  const base = IDENTIFIER.test(tokens.next) ? parseName(tokens, context) : integer(parseInteger(tokens));
  if (base.kind !== "register" && base.kind !== "name" && base.kind !== "integer")
    return tokens.reject("an address needs a scalar register, a variable or a constant");
  const offset = parseOffset(tokens);
  if (tokens.accept(",")) {
    return { kind: "address", base, offset, rest: tokens.list("]", () => parseVectorOrScalar(tokens, context)) };
  }
  tokens.expect("]");
  tokens.accept(".unified");
  return { kind: "address", base, offset };
}

/** In a call, parentheses hold the results and the arguments. */
export function parseCallOperand(tokens: Tokens, context: OperandContext): Operand {
  if (!tokens.accept("(")) return parseScalar(tokens, context);
  return { kind: "list", items: tokens.list(")", () => parseVectorOrScalar(tokens, context)) };
}

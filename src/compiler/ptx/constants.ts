// Literals and constant expressions. They follow C on 64-bit integers and doubles, as ptxas evaluates them.
import { show } from "../../core/errors.js";
import { bitsToF64, f64ToBits } from "../../core/floats.js";
import type { Tokens } from "./lexer.js";
import { type FloatLiteral, type IntegerLiteral, integer } from "./model.js";

type Constant = FloatLiteral | (IntegerLiteral & { readonly unsigned: boolean });

const MAX_NESTING = 64;
/** The binary operators, from the lowest precedence to the highest. */
const LEVELS = ["||", "&&", "|", "^", "&", "== !=", "< > <= >=", "<< >>", "+ -", "* / %"];
const PRECEDENCE = new Map(LEVELS.flatMap((signs, level) => signs.split(" ").map((sign) => [sign, level] as const)));

const TESTS: Readonly<Record<string, (a: bigint | number, b: bigint | number) => boolean>> = {
  "||": (a, b) => Boolean(a || b),
  "&&": (a, b) => Boolean(a && b),
  "==": (a, b) => a === b,
  "!=": (a, b) => a !== b,
  "<": (a, b) => a < b,
  ">": (a, b) => a > b,
  "<=": (a, b) => a <= b,
  ">=": (a, b) => a >= b,
};

const ON_INTEGERS: Readonly<Record<string, (a: bigint, b: bigint) => bigint>> = {
  "|": (a, b) => a | b,
  "^": (a, b) => a ^ b,
  "&": (a, b) => a & b,
  "<<": (a, b) => a << (b & 63n),
  ">>": (a, b) => a >> (b & 63n),
  "+": (a, b) => a + b,
  "-": (a, b) => a - b,
  "*": (a, b) => a * b,
  "/": (a, b) => a / b,
  "%": (a, b) => a % b,
};

const ON_DOUBLES: Readonly<Record<string, (a: number, b: number) => number>> = {
  "+": (a, b) => a + b,
  "-": (a, b) => a - b,
  "*": (a, b) => a * b,
  "/": (a, b) => a / b,
};

const wrap = (value: bigint, unsigned: boolean): bigint => (unsigned ? BigInt.asUintN : BigInt.asIntN)(64, value);
const whole = (value: bigint, unsigned: boolean): Constant => ({ ...integer(wrap(value, unsigned)), unsigned });
const truth = (holds: boolean): Constant => whole(BigInt(holds), false);
const double = (value: number): Constant => ({ kind: "float", width: 64, bits: f64ToBits(value) });

function parseLiteral(tokens: Tokens): Constant {
  const line = tokens.line;
  const text = tokens.match(/^\.?\d/, "a number");
  if (/^0(f[\da-f]{8}|d[\da-f]{16})$/i.test(text))
    return { kind: "float", width: text.length === 10 ? 32 : 64, bits: BigInt(`0x${text.slice(2)}`) };
  const digits = /^(0x[\da-f]{1,256}|0b[01]{1,256}|0[0-7]{0,256}|[1-9]\d{0,19})U?$/i.exec(text)?.[1];
  if (digits) {
    const value = BigInt(digits.replace(/^0(?=\d)/, "0o"));
    return whole(value, digits !== text || value >= 2n ** 63n);
  }
  if (!/^(\d+\.\d*|\.\d+|\d+(?=e))(e[+-]?\d+)?$/i.test(text)) tokens.reject(`${show(text)} is not a number`, line);
  return double(Number(text));
}

function parseFactor(tokens: Tokens, depth: number): Constant {
  if (depth > MAX_NESTING) tokens.reject("a constant is nested too deeply");
  if (!/^[-+~!(]$/.test(tokens.next)) return parseLiteral(tokens);
  let sign = tokens.take();
  if (sign === "(") {
    const inner = /^\.[su]64$/.test(tokens.next) ? tokens.take() : parseChoice(tokens, depth + 1);
    tokens.expect(")");
    if (typeof inner !== "string") return inner;
    sign = inner;
  }
  const operand = parseFactor(tokens, depth + 1);
  if (sign === "+") return operand;
  if (operand.kind === "float") {
    if (sign !== "-") tokens.reject(`${sign} needs an integer`);
    return { ...operand, bits: operand.bits ^ (1n << BigInt(operand.width - 1)) };
  }
  if (sign === "-") return whole(-operand.value, operand.unsigned);
  if (sign === "!") return truth(operand.value === 0n);
  return sign === "~" ? whole(~operand.value, true) : whole(operand.value, sign === ".u64");
}

function combine(tokens: Tokens, sign: string, left: Constant, right: Constant): Constant {
  const test = sign in TESTS ? TESTS[sign] : undefined;
  if (left.kind === "integer" && right.kind === "integer") {
    const unsigned = sign === "%" || left.unsigned || (right.unsigned && sign !== "<<" && sign !== ">>");
    const [a, b] = [left, right].map(({ value }) => wrap(value, unsigned));
    if (b === 0n && "/%".includes(sign)) tokens.reject("a constant is divided by zero");
    return test ? truth(test(a, b)) : whole(ON_INTEGERS[sign](a, b), unsigned);
  }
  const [a, b] = [left, right].map((side) =>
    side.kind === "float" && side.width === 64 && (test || sign in ON_DOUBLES)
      ? bitsToF64(side.bits)
      : tokens.reject(`${sign} needs two integers${test || sign in ON_DOUBLES ? " or two doubles" : ""}`),
  );
  return test ? truth(test(a, b)) : double(ON_DOUBLES[sign](a, b));
}

/** Precedence climbing: takes operators for as long as their precedence is `level` or higher. */
function parseBinary(tokens: Tokens, depth: number, level: number): Constant {
  let left = parseFactor(tokens, depth);
  for (let own = PRECEDENCE.get(tokens.next) ?? -1; own >= level; own = PRECEDENCE.get(tokens.next) ?? -1)
    left = combine(tokens, tokens.take(), left, parseBinary(tokens, depth, own + 1));
  return left;
}

function parseChoice(tokens: Tokens, depth: number): Constant {
  const condition = parseBinary(tokens, depth, 0);
  if (!tokens.accept("?")) return condition;
  if (condition.kind !== "integer") tokens.reject("? needs an integer");
  const ifTrue = parseChoice(tokens, depth + 1);
  tokens.expect(":");
  const ifFalse = parseChoice(tokens, depth + 1);
  return condition.value === 0n ? ifFalse : ifTrue;
}

export const startsConstant = (token: string): boolean => /^([-+~!(]$|\.?\d)/.test(token);

export function parseConstant(tokens: Tokens): IntegerLiteral | FloatLiteral {
  const constant = parseChoice(tokens, 0);
  return constant.kind === "integer" ? integer(wrap(constant.value, false)) : constant;
}

export function parseInteger(tokens: Tokens): number {
  const literal = parseConstant(tokens);
  return literal.kind === "integer" ? Number(literal.value) : tokens.reject("expected an integer");
}

/** The count in `%r<12>`, if there is one. It is a literal, so its `>` is no comparison. */
export function parseFamilySize(tokens: Tokens): number | undefined {
  if (!tokens.accept("<")) return undefined;
  const count = parseLiteral(tokens);
  tokens.expect(">");
  return count.kind === "integer" ? Number(count.value) : tokens.reject("expected an integer");
}

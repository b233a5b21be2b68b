// PTX as data. The kernel language builds it, the printer writes it and the parser reads it back.

import { bitsToF32, bitsToF64 } from "../../core/floats.js";
import { roundUp } from "../../core/integers.js";

export interface Register {
  readonly kind: "register";
  readonly name: string;
  /** A PTX type without its dot: `b32`, `f64`, `pred`. */
  readonly type: string;
}

/** A variable, parameter, label or special register such as `%tid.x`. `_` is the sink. */
export interface Name {
  readonly kind: "name";
  readonly name: string;
  readonly offset?: number;
}

export interface IntegerLiteral {
  readonly kind: "integer";
  readonly value: bigint;
}

export interface FloatLiteral {
  readonly kind: "float";
  readonly width: 32 | 64;
  readonly bits: bigint;
}

export interface Address {
  readonly kind: "address";
  readonly base: Register | Name | IntegerLiteral;
  readonly offset: number;
  /** What follows the base in a tensor or texture address: `[map, {x, y}]`. */
  readonly rest?: readonly Operand[];
}

/** `{a, b}` as a vector, `a|b` as a pair of destinations, or `(a, b)` as the list of a call. */
export interface Group {
  readonly kind: "vector" | "pair" | "list";
  readonly items: readonly Operand[];
}

export interface Negation {
  readonly kind: "not";
  readonly register: Register;
}

/** An operand of a video instruction: `a.b0`, `-a.h1`. */
export interface Part {
  readonly kind: "part";
  readonly register: Register;
  readonly selector?: string;
  readonly negated?: boolean;
}

export type Operand = Register | Name | IntegerLiteral | FloatLiteral | Address | Group | Negation | Part;

export interface Instruction {
  readonly kind: "instruction";
  /** With its modifiers: `ld.global.v4.f32`. */
  readonly opcode: string;
  readonly operands: readonly Operand[];
  readonly guard?: Register | Negation;
  /** The line of the text that it was parsed from. */
  readonly line?: number;
  /** The `.pragma` just before it. */
  readonly pragma?: string;
}

export interface Label {
  readonly kind: "label";
  readonly name: string;
  /** The `.branchtargets` that it names, for a `brx.idx`. */
  readonly targets?: readonly string[];
}

export interface Comment {
  readonly kind: "comment";
  readonly text: string;
}

export type Statement = Instruction | Label | Comment;

export interface Variable {
  readonly name: string;
  readonly space: "param" | "shared" | "local" | "global" | "const";
  readonly type: string;
  readonly align: number;
  /** Elements in an array; absent for a scalar, and zero for the dynamic shared array. */
  readonly count?: number;
  readonly initial?: readonly Operand[];
}

export type Dim3 = readonly [number, number, number];

export interface Entry {
  readonly name: string;
  readonly params: readonly Variable[];
  readonly variables: readonly Variable[];
  /** Tuning directives without their dot, such as `reqntid` and `minnctapersm`. */
  readonly directives: Readonly<Record<string, readonly number[]>>;
  readonly body: readonly Statement[];
}

/** A `.func` with a body. */
export interface DeviceFunction extends Entry {
  readonly results: readonly Variable[];
}

export interface Module {
  /** The ISA version times ten. */
  readonly isa: number;
  readonly target: string;
  readonly variables: readonly Variable[];
  readonly functions?: readonly DeviceFunction[];
  /** The functions that are declared without a body. */
  readonly externals?: readonly string[];
  readonly entries: readonly Entry[];
}

export const integer = (value: number | bigint): IntegerLiteral => ({ kind: "integer", value: BigInt(value) });
export const named = (name: string): Name => ({ kind: "name", name });
export const vector = (items: readonly Operand[]): Group => ({ kind: "vector", items });

export const negate = (guard: Register | Negation): Register | Negation =>
  guard.kind === "not" ? guard.register : { kind: "not", register: guard };

export function numberOf(literal: IntegerLiteral | FloatLiteral): number {
  if (literal.kind === "integer") return Number(literal.value);
  return literal.width === 32 ? bitsToF32(Number(literal.bits)) : bitsToF64(literal.bits);
}

const TYPE = /^(?:[busf]|bf|tf)(8|16|32|64|128)(x2)?$/;

/** The width of a PTX type, or undefined if the word is not one. */
export function bitsOf(type: string): number | undefined {
  if (type === "pred") return 1;
  if (type === "e4m3x2" || type === "e5m2x2") return 16;
  const match = TYPE.exec(type);
  return match ? Number(match[1]) * (match[2] ? 2 : 1) : undefined;
}

export function byteSize({ type, count = 1 }: Variable): number {
  return ((bitsOf(type) ?? 0) / 8) * count;
}

/** The load or store, such as `ld.param`, that moves all of a scalar or a vector. */
export function moveOpcode(access: string, { type, count = 1 }: Variable): string {
  return `${access}${count > 1 ? `.v${count}` : ""}.${type === "f32" || type === "f64" ? type : `b${bitsOf(type)}`}`;
}

/** Lays variables out one after another, as the driver does with parameters. */
export function packVariables(variables: readonly Variable[]): { offsets: number[]; bytes: number } {
  let bytes = 0;
  const offsets = variables.map((variable) => {
    const offset = roundUp(bytes, variable.align);
    bytes = offset + byteSize(variable);
    return offset;
  });
  return { offsets, bytes };
}

/** Calls `visit` on every operand of one kind inside an operand. */
export function forEachLeaf<Leaf extends Register | Name>(
  kind: Leaf["kind"],
  operand: Operand,
  visit: (leaf: Leaf) => void,
): void {
  const own = operand.kind;
  if (own === kind) visit(operand as Leaf);
  else if (own === "not" || own === "part") forEachLeaf(kind, operand.register, visit);
  else if (own === "address") {
    forEachLeaf(kind, operand.base, visit);
    if (operand.rest) forEachLeafOf(kind, operand.rest, visit);
  } else if (own === "vector" || own === "pair" || own === "list") forEachLeafOf(kind, operand.items, visit);
}

/** Calls `visit` on every operand of one kind inside a list of operands, from index `first` on. */
export function forEachLeafOf<Leaf extends Register | Name>(
  kind: Leaf["kind"],
  operands: readonly Operand[],
  visit: (leaf: Leaf) => void,
  first = 0,
): void {
  for (let i = first; i < operands.length; i++) forEachLeaf(kind, operands[i], visit);
}

import type { Operand } from "../../../compiler/ptx/model.js";
import { type Decoded, isIntegral, SCALAR_TYPES, sign } from "../decoder.js";
import type { Emitter, Handler } from "../emitter.js";
import { kindOf } from "../registers.js";
import { widen } from "./convert.js";
import { elementOf, lanesOf } from "./evaluate.js";

const UNSIGNED_TESTS: Readonly<Record<string, string>> = { lo: "lt", ls: "le", hi: "gt", hs: "ge" };
/** A test that holds for NaN is the negation of the opposite one that does not. */
const UNORDERED_TESTS: Readonly<Record<string, string>> = {
  equ: "ne",
  neu: "eq",
  ltu: "ge",
  leu: "gt",
  gtu: "le",
  geu: "lt",
  nan: "num",
};
const ORDERED_TESTS = ["eq", "ne", "lt", "le", "gt", "ge"];

const TYPES = [...SCALAR_TYPES, "f16", "bf16", "f16x2", "bf16x2"];
/** The bits of 1.0, which `set` gives for true in a float. */
const ONES: Readonly<Record<string, number>> = { f32: 0x3f800000, f16: 0x3c00, bf16: 0x3f80 };

/** Puts the float on the stack in a local. With `flushes`, a subnormal becomes zero. */
function keepFloat(emit: Emitter, type: string, flushes: boolean): number {
  const kind = widen(emit, type);
  const value = emit.code.keep(kind);
  if (!flushes) return value;
  const smallest = type === "f16" ? 2 ** -14 : 2 ** -126;
  emit.code.constant(kind, 0).get(value, value).op(`${kind}.abs`);
  return emit.code.opWith(`${kind}.lt`, smallest).op("select").keep(kind);
}

/** A local with the outcome of the comparison, for each lane of the type. */
function compare(op: Decoded, emit: Emitter, type: string, sources: readonly Operand[]): number[] {
  const { code } = emit;
  if (isIntegral(type)) {
    const name = op.need([...ORDERED_TESTS, ...Object.keys(UNSIGNED_TESTS)]);
    const test = name === "eq" || name === "ne" ? name : `${UNSIGNED_TESTS[name] ?? name}_${sign(type)}`;
    emit.pushAll(sources, type).op(`${kindOf(type)}.${test}`);
    return [code.keep("i32")];
  }
  const name = op.need([...ORDERED_TESTS, "num", ...Object.keys(UNORDERED_TESTS)]);
  const flushes = op.take("ftz");
  const test = UNORDERED_TESTS[name] ?? name;
  const kind = type === "f64" ? "f64" : "f32";
  return [0, 16].slice(0, lanesOf(type)).map((shift) => {
    const [a, b] = sources.map((source) => {
      emit.push(source, type);
      if (shift > 0) code.opWith("i32.shr_u", shift);
      return keepFloat(emit, elementOf(type), flushes);
    });
    // `ne` and `num` must fail for NaN, unlike Wasm's `ne`, so they are a < b || a > b, and a < b || a >= b.
    const otherwise = { ne: "gt", num: "ge" }[test];
    if (otherwise) code.get(a, b).op(`${kind}.lt`).get(a, b).op(`${kind}.${otherwise}`).op("i32.or");
    else code.get(a, b).op(`${kind}.${test}`);
    if (test !== name) code.op("i32.eqz");
    return code.keep("i32");
  });
}

/** Compares, and gives a way to push each result after the optional `and`, `or` or `xor` with a predicate. */
function outcomesOf(op: Decoded, emit: Emitter, type: string): (index: number) => void {
  const combine = op.pick(["and", "or", "xor"]);
  const [, a, b, extra] = op.operands(combine ? 4 : 3);
  const outcomes = compare(op, emit, type, [a, b]);
  const other = combine && emit.hold(extra, "pred");
  return (index) => {
    // The second result of a scalar comparison is the opposite of the first.
    if (index < outcomes.length) emit.code.get(outcomes[index]);
    else emit.code.get(outcomes[0]).op("i32.eqz");
    if (other) emit.code.get(other).op(`i32.${combine}`);
  };
}

export const COMPARE: Readonly<Record<string, Handler>> = {
  setp(op, emit) {
    const push = outcomesOf(op, emit, op.type(TYPES));
    const [result] = op.instruction.operands;
    for (const [i, destination] of (result.kind === "pair" ? result.items : [result]).entries()) {
      push(i);
      emit.assign(destination, "pred");
    }
  },
  set(op, emit) {
    const [to, from] = op.types;
    if (op.types.length !== 2 || !op.types.every((type) => TYPES.includes(type)) || to.endsWith("64")) op.unsupported();
    const push = outcomesOf(op, emit, from);
    const truth = ONES[elementOf(to)] ?? (lanesOf(from) === 2 ? 0xffff : -1);
    emit.code.i32(0);
    for (let lane = 0; lane < lanesOf(from); lane++) {
      push(lane);
      emit.code.opWith("i32.mul", truth << (16 * lane)).op("i32.or");
    }
    emit.assign(op.instruction.operands[0], to === "f32" ? "b32" : to);
  },
};

// Runs a pure instruction as a JavaScript function, for what Wasm has no short way to say.

import type { Operand } from "../../../compiler/ptx/model.js";
import { encodeFloat, FLOAT_FORMATS, isNarrowFloat } from "../../../core/floats.js";
import { bits, isSigned } from "../decoder.js";
import type { Emitter } from "../emitter.js";
import type { Views } from "../frame.js";

export type Typed = readonly [operand: Operand, type: string];

/** How a PTX type lies in the mailbox. `lane` picks a half of a packed type. */
export interface Codec<T> {
  read(views: Views, word: number, lane: number): T;
  write(views: Views, word: number, lane: number, value: T): void;
}

export const elementOf = (type: string): string => type.replace(/x2$/, "");
export const lanesOf = (type: string): number => (type.endsWith("x2") ? 2 : 1);

/** Floats, and integers of up to 32 bits. */
export function numberCodec(type: string): Codec<number> {
  const element = elementOf(type);
  if (isNarrowFloat(element)) {
    const format = FLOAT_FORMATS[element];
    const values = format.values();
    const [view, perWord] = values.length > 256 ? (["u16", 2] as const) : (["u8", 4] as const);
    return {
      read: (views, word, lane) => values[views[view][perWord * word + lane]],
      write(views, word, lane, value) {
        views[view][perWord * word + lane] = encodeFloat(format, value);
      },
    };
  }
  const view = type === "f64" ? "f64" : type === "f32" || type === "tf32" ? "f32" : "i32";
  const shift = type === "f64" ? 1 : 0;
  const unsigned = view === "i32" && !isSigned(type);
  return {
    read: (views, word) => (unsigned ? views.i32[word] >>> 0 : views[view][word >> shift]),
    write(views, word, _lane, value) {
      views[view][word >> shift] = value;
    },
  };
}

/** Integers of any width. */
export function bigintCodec(type: string): Codec<bigint> {
  const extend = isSigned(type) ? BigInt.asIntN : BigInt.asUintN;
  const width = bits(type);
  return {
    read: (views, word) => extend(width, width === 64 ? views.i64[word >> 1] : BigInt(views.i32[word])),
    write(views, word, _lane, value) {
      views.i64[word >> 1] = value;
    },
  };
}

/** Operand i goes to words 2i + 2 and 2i + 3, and the result comes back in words 0 and 1. */
export function evaluateWith<In, Out>(
  emit: Emitter,
  codecs: readonly [input: (type: string) => Codec<In>, output: (type: string) => Codec<Out>],
  [result, resultType]: Typed,
  sources: readonly Typed[],
  formula: (a: In, b: In, c: In, d: In) => Out,
): void {
  for (const [i, [operand, type]] of sources.entries()) emit.send(2 * i + 2, operand, type);
  const [a, b, c, d] = sources.map(([, type]) => codecs[0](type));
  const output = codecs[1](resultType);
  const lanes = lanesOf(resultType);
  emit.perform(({ views }, box) => {
    for (let lane = 0; lane < lanes; lane++) {
      const value = formula(
        a.read(views, box + 2, lane),
        b?.read(views, box + 4, lane),
        c?.read(views, box + 6, lane),
        d?.read(views, box + 8, lane),
      );
      output.write(views, box, lane, value);
    }
  });
  emit.receive(0, result, resultType);
}

/** `result = formula(...sources)` on numbers, lane by lane. */
export function evaluate(
  emit: Emitter,
  result: Typed,
  sources: readonly Typed[],
  formula: (a: number, b: number, c: number, d: number) => number,
): void {
  evaluateWith(emit, [numberCodec, numberCodec], result, sources, formula);
}

export function evaluateExactly(
  emit: Emitter,
  result: Typed,
  sources: readonly Typed[],
  formula: (a: bigint, b: bigint, c: bigint, d: bigint) => bigint,
): void {
  evaluateWith(emit, [bigintCodec, bigintCodec], result, sources, formula);
}

export function allOfType(operands: readonly Operand[], type: string): Typed[] {
  return operands.map((operand) => [operand, type]);
}

// Runs a pure instruction as a JavaScript function, for what Wasm has no short way to say.

import { encodeFloat, FLOAT_FORMATS, isNarrowFloat } from "../../../core/floats.js";
import { bits, extender, isSigned } from "../decoder.js";
import type { Emitter } from "../emitter.js";
import type { Views } from "../frame.js";

type Formula<In, Out = In> = (a: In, b: In, c: In, d: In) => Out;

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
  const extend = extender(type);
  const width = bits(type);
  return {
    read: (views, word) => extend(width, width === 64 ? views.i64[word >> 1] : BigInt(views.i32[word])),
    write(views, word, _lane, value) {
      views.i64[word >> 1] = value;
    },
  };
}

/**
 * `types` are those of the instruction's operands, the result's first. Source i goes to words 2i + 2 and 2i + 3, and
 * the result comes back in words 0 and 1.
 */
export function evaluateWith<In, Out>(
  emit: Emitter,
  codecs: readonly [input: (type: string) => Codec<In>, output: (type: string) => Codec<Out>],
  [resultType, ...types]: readonly string[],
  formula: Formula<In, Out>,
): void {
  const [result, ...sources] = emit.op.operands(1 + types.length);
  for (const [i, source] of sources.entries()) emit.send(2 * i + 2, source, types[i]);
  const [a, b, c, d] = types.map(codecs[0]);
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
export function evaluate(emit: Emitter, types: readonly string[], formula: Formula<number>): void {
  evaluateWith(emit, [numberCodec, numberCodec], types, formula);
}

export function evaluateExactly(emit: Emitter, types: readonly string[], formula: Formula<bigint>): void {
  evaluateWith(emit, [bigintCodec, bigintCodec], types, formula);
}

/** The types of `count` operands that all have the same. */
export const alike = (count: number, type: string): string[] => new Array(count).fill(type);

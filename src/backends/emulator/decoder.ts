import { bitsOf, type Instruction, type Operand } from "../../compiler/ptx/model.js";
import { fail } from "../../core/errors.js";

export const INTEGER_TYPES = ["s16", "u16", "s32", "u32", "s64", "u64"] as const;
export const WIDE_INTEGERS = ["s32", "u32", "s64", "u64"] as const;
export const BIT_TYPES = ["b16", "b32", "b64"] as const;
export const SCALAR_TYPES = [...BIT_TYPES, ...INTEGER_TYPES, "f32", "f64"] as const;

export const bits = (type: string): number => bitsOf(type) ?? 0;
export const isSigned = (type: string): boolean => type.startsWith("s");
export const sign = (type: string): "s" | "u" => (isSigned(type) ? "s" : "u");
/** Takes the low bits of a bigint, and extends them as the type's sign asks. */
export const extender = (type: string): typeof BigInt.asIntN => (isSigned(type) ? BigInt.asIntN : BigInt.asUintN);
export const isIntegral = (type: string): boolean => /^[bus]\d+$/.test(type);

/** Modifiers that change neither the number nor the shape of the operands, and may be taken after those are read. */
const ORDINARY_MODIFIER =
  /^(global|shared|local|const|param|r[nzmp]i?|ftz|sat|approx|full|NaN|eq|ne|[lg][te]|volatile|relaxed|acquire|release)$/;

/**
 * An instruction whose modifiers are taken one by one. A leftover modifier makes it `UNSUPPORTED`, so a
 * variant that the emulator does not know can never run as one that it does.
 */
export class Decoded {
  readonly name: string;
  /** Its type modifiers in order: `cvt.rn.f16.f32` has two. */
  readonly types: readonly string[];
  private readonly modifiers: string[];

  constructor(readonly instruction: Instruction) {
    const [name, ...rest] = instruction.opcode.split(".");
    this.name = name;
    this.types = rest.filter((word) => bitsOf(word) !== undefined);
    this.modifiers = rest.filter((word) => bitsOf(word) === undefined);
  }

  /** Its only type, which must be one of these. */
  type<T extends string>(allowed: readonly T[]): T {
    return this.types.length === 1 && allowed.includes(this.types[0] as T) ? (this.types[0] as T) : this.unsupported();
  }

  take(modifier: string): boolean {
    return this.pick([modifier]) !== undefined;
  }

  /** Takes the first of its modifiers that is among the choices. */
  pick<const T extends string>(choices: readonly T[] | RegExp): T | undefined {
    const at = this.modifiers.findIndex((word) =>
      choices instanceof RegExp ? choices.test(word) : choices.includes(word as T),
    );
    return at < 0 ? undefined : (this.modifiers.splice(at, 1)[0] as T);
  }

  need<const T extends string>(choices: readonly T[] | RegExp): T {
    return this.pick(choices) ?? this.unsupported();
  }

  /** Takes the modifier that is a key of `table`, and gives its entry. */
  lookUp<T>(table: Readonly<Record<string, T>>): T {
    return table[this.need(Object.keys(table))];
  }

  /** Takes every modifier that matches: hints that change no result. */
  ignore(pattern: RegExp): void {
    while (this.pick(pattern));
  }

  operands(least: number, most: number = least): readonly Operand[] {
    const { operands } = this.instruction;
    if (operands.length >= least && operands.length <= most) return operands;
    return this.invalid(`takes ${least === most ? least : `${least} to ${most}`} operands, got ${operands.length}`);
  }

  /** The elements of a vector operand; a scalar counts as a vector of one. */
  items(operand: Operand, count: number): readonly Operand[] {
    const items = operand.kind === "vector" ? operand.items : [operand];
    return items.length === count ? items : this.invalid(`needs a vector of ${count}, got ${items.length}`);
  }

  constant(operand: Operand): number {
    return operand.kind === "integer" ? Number(operand.value) : this.invalid("needs an integer constant");
  }

  finish(): void {
    if (this.modifiers.length > 0) this.unsupported();
  }

  unsupported(what: string = this.instruction.opcode): never {
    return fail("UNSUPPORTED", `line ${this.instruction.line}: the emulator does not implement ${what}`);
  }

  /** An unknown modifier may bring operands of its own, so with one left over the instruction may well be valid. */
  invalid(problem: string): never {
    if (!this.modifiers.every((word) => ORDINARY_MODIFIER.test(word))) this.unsupported();
    return fail("INVALID_PTX", `line ${this.instruction.line}: ${this.instruction.opcode} ${problem}`);
  }
}

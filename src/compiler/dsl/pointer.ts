import { checkChoice } from "../../core/check.js";
import { chunked } from "../../core/collections.js";
import { fail, show } from "../../core/errors.js";
import { isPowerOfTwo, range } from "../../core/integers.js";
import { type Address, integer, type Operand, type Register, vector } from "../ptx/model.js";
import { arithmeticType } from "./convert.js";
import { Int, i32, u32, u64, wrapped } from "./int.js";
import { guardOf, type Pred, pred } from "./predicate.js";
import { ANY, COUNT, checkMethods, type Kind, kind, NUMBER, optional, record } from "./signature.js";
import { trace } from "./trace.js";
import { UntypedSelect } from "./untyped-select.js";
import { CONDITION, checkStorable, coerce, compute, INTEGER, OPERAND, TYPE, type Type, type Value } from "./value.js";
import { Vec } from "./vec.js";

export type Space = "global" | "shared" | "local";
export type Index = Int | UntypedSelect | number;
const ATOMIC_OPERATIONS = ["add", "min", "max", "and", "or", "xor", "exchange"] as const;
export type AtomicOperation = (typeof ATOMIC_OPERATIONS)[number];

export interface PointerStoreOptions {
  /** Threads where this is false touch no memory. */
  readonly mask?: Pred;
}

export interface PointerLoadOptions extends PointerStoreOptions {
  /** What a masked load gives. Default 0. */
  readonly fill?: number;
}

export interface VectorLoadOptions extends PointerLoadOptions {
  /** How many neighbouring elements to load: a power of two. The address must be aligned to all of them, up to 16 bytes. */
  readonly width: number;
}

const MAX_ACCESS_BYTES = 16;
const MAX_DISPLACEMENT = 2 ** 31;

/** The type that moves one element; a narrow one is extended to its register. */
function accessType({ kind, bits }: Type): string {
  return bits >= 32 ? `b${bits}` : `${kind === "signed" ? "s" : "u"}${bits}`;
}

const operandOf = (registers: readonly Register[]): Operand =>
  registers.length > 1 ? vector(registers) : registers[0];

/** The address of elements of one type in one address space, for reading. Indices count elements. */
export class ConstPointer<V extends Value, S extends Space = Space> {
  /** @internal */
  constructor(
    readonly type: Type<V>,
    readonly space: S,
    /** @internal A u32 in shared memory and a u64 elsewhere. */
    readonly base: Int,
    /** @internal Bytes known while tracing, which cost nothing: they go into the instruction. */
    readonly displacement: number = 0,
    /** @internal The alignment of the shared array that it points into. */
    readonly arrayAlign: number = 1,
  ) {
    checkStorable(type);
  }

  /** The pointer `index` elements further on. */
  at(index: Index): this {
    if (index instanceof UntypedSelect) return this.at(index.to(i32));
    const size = this.type.bits / 8;
    if (typeof index === "number" ? !Number.isInteger(index) : !(index instanceof Int)) {
      fail("INVALID_ARGUMENT", `an index must be an integer, got ${show(index)}`);
    }
    const known = typeof index === "number" ? index : index.known;
    if (known === undefined) return this.moved(this.advanced(index as Int, size), this.displacement);
    const displacement = this.displacement + Number(known) * size;
    if (Math.abs(displacement) < MAX_DISPLACEMENT) return this.moved(this.base, displacement);
    return this.moved(this.base.add(BigInt.asUintN(64, BigInt(displacement))), 0);
  }

  /** This pointer, or `other` in the threads where `condition` holds. */
  unless(condition: Pred, other: this): this {
    coerce(this.type, other.type.of(0));
    if (other.space !== this.space)
      fail("INVALID_ARGUMENT", `a ${other.space} pointer cannot stand in for a ${this.space} one`);
    if (this instanceof Pointer && !(other instanceof Pointer))
      fail("INVALID_ARGUMENT", "unless: an input() cannot stand in for a pointer that can be written through");
    const [own, others] = [this, other].map(({ base, displacement }) =>
      base.add(wrapped(base.type, BigInt(displacement))),
    );
    return this.moved(coerce(pred, condition).select(others, own), 0, Math.min(this.arrayAlign, other.arrayAlign));
  }

  /** The same address, holding another type. */
  as<W extends Value>(type: Type<W>): ConstPointer<W, S> {
    return new ConstPointer(type, this.space, this.base, this.displacement, this.arrayAlign);
  }

  load(index: Index, options: VectorLoadOptions): Vec<V>;
  load(index?: Index, options?: PointerLoadOptions): V;
  load(index: Index = 0, options: PointerLoadOptions & { width?: number } = {}): V | Vec<V> {
    const { width, mask, fill = 0 } = options;
    const source = this.at(index);
    const blank = this.type.of(fill);
    if (width === undefined) return source.fetch(this.type, [blank], mask)[0];
    const parts = source.pieces(range(width)).map(([piece, { length }]) => {
      const blanks = range(length).map(() => blank);
      if (!this.movesAsWords(length)) return Vec.of(piece.fetch(this.type, blanks, mask));
      const words = fill === 0 ? range((length * this.type.bits) / 32).map(() => u32.of(0)) : Vec.of(blanks).words();
      return Vec.fromWords(this.type, piece.fetch(u32, words, mask));
    });
    return Vec.concat(parts);
  }

  /** @internal Left out of the types, so that `tsc` rejects it. This is for plain JavaScript. */
  store(..._: never[]): void {
    fail("INVALID_ARGUMENT", "an input() cannot be stored to; declare the parameter with output()");
  }

  /** @internal */
  atomic(..._: never[]): unknown {
    return this.store();
  }

  /** @internal */
  compareAndSwap(..._: never[]): unknown {
    return this.store();
  }

  /** @internal */
  get address(): Address {
    return { kind: "address", base: this.base.register, offset: this.displacement };
  }

  /** @internal Splits lanes into the runs that one instruction can move. */
  protected pieces<T>(lanes: readonly T[]): [this, T[]][] {
    if (!isPowerOfTwo(lanes.length)) fail("INVALID_ARGUMENT", `width must be a power of two, got ${lanes.length}`);
    const perAccess = this.type.bits * lanes.length < 32 ? 1 : (8 * MAX_ACCESS_BYTES) / this.type.bits;
    return chunked(lanes, perAccess).map((run, i) => [this.at(i * perAccess), run]);
  }

  /** @internal */
  protected movesAsWords(lanes: number): boolean {
    return this.type.bits < 32 && this.type.bits * lanes >= 32;
  }

  /** @internal */
  protected opcode(operation: "ld" | "st", type: Type, count: number): string {
    return `${operation}.${this.space}${count > 1 ? `.v${count}` : ""}.${accessType(type)}`;
  }

  private fetch<W extends Value>(type: Type<W>, blanks: readonly W[], mask: Pred | undefined): W[] {
    const guard = guardOf(mask);
    const registers = blanks.map((blank) => {
      const register = trace().register(type.register);
      return guard ? trace().move(register, blank.operand) : register;
    });
    trace().emit(this.opcode("ld", type, blanks.length), [operandOf(registers), this.address], {
      guard,
      removable: true,
    });
    return registers.map((register) => type.wrap(register));
  }

  private advanced(index: Int, size: number): Int {
    if (this.space === "shared") return this.base.add(index.to(u32).mul(size));
    if (index.type.bits === 64) return this.base.add(index.to(u64).mul(size));
    // Widening inside the multiplication keeps byte offsets past 2³² from wrapping.
    return compute(u64, `mad.wide.${arithmeticType(index.type)}`, index, integer(size), this.base);
  }

  private moved(base: Int, displacement: number, arrayAlign: number = this.arrayAlign): this {
    const Class = this.constructor as new (...args: ConstructorParameters<typeof ConstPointer<V, S>>) => this;
    return new Class(this.type, this.space, base, displacement, arrayAlign);
  }
}

/** A pointer that can be written through. */
export class Pointer<V extends Value, S extends Space = Space> extends ConstPointer<V, S> {
  override as<W extends Value>(type: Type<W>): Pointer<W, S> {
    return new Pointer(type, this.space, this.base, this.displacement, this.arrayAlign);
  }

  override store(index: Index, value: V | Vec<V> | UntypedSelect | number, options: PointerStoreOptions = {}): void {
    const { mask } = options;
    const values = value instanceof Vec ? value : Vec.of([coerce(this.type, value)]);
    coerce(this.type, values.lanes[0]);
    const units: readonly Value[] = this.movesAsWords(values.lanes.length) ? values.words() : values.lanes;
    for (const [piece, run] of this.at(index).as(units[0].type).pieces(units)) {
      const operands = [piece.address, operandOf(run.map((unit) => unit.register))];
      trace().emit(this.opcode("st", run[0].type, run.length), operands, { guard: guardOf(mask) });
    }
  }

  /** Updates an element indivisibly, and gives what it held before. Floats can be added and exchanged. A masked thread gets 0. */
  override atomic(
    operation: AtomicOperation,
    index: Index,
    value: V | UntypedSelect | number,
    options: PointerStoreOptions = {},
  ): V {
    checkChoice("the atomic operation", operation, ATOMIC_OPERATIONS);
    const arithmetic = operation === "add" || operation === "min" || operation === "max";
    if (this.type.kind === "float" && operation !== "add" && operation !== "exchange") {
      fail("UNSUPPORTED", `there is no atomic ${operation} on ${this.type.name}; build it from compareAndSwap`);
    }
    const type = arithmetic ? arithmeticType(this.type) : `b${this.type.bits}`;
    // Addition is the same for both signs, and PTX has only the unsigned form at 64 bits.
    const form =
      operation === "add" ? `add.${type.replace("s", "u")}` : `${operation.replace("exchange", "exch")}.${type}`;
    return this.update(form, index, [value], options);
  }

  /** Stores `replacement` if the element holds the bits of `expected`, and gives what it held before. */
  override compareAndSwap(
    index: Index,
    expected: V | number,
    replacement: V | number,
    options: PointerStoreOptions = {},
  ): V {
    return this.update(`cas.b${this.type.bits}`, index, [expected, replacement], options);
  }

  private update(
    form: string,
    index: Index,
    values: readonly (V | UntypedSelect | number)[],
    { mask }: PointerStoreOptions,
  ): V {
    if (this.type.bits < 32 || this.space === "local") {
      fail("UNSUPPORTED", `atomics need 32 or 64 bits in global or shared memory, got ${this.space} ${this.type.name}`);
    }
    const previous = trace().register(this.type.register);
    const sources = values.map((value) => coerce(this.type, value).register);
    const guard = guardOf(mask);
    if (guard) trace().move(previous, this.type.of(0).operand);
    trace().emit(`atom.${this.space}.${form}`, [previous, this.at(index).address, ...sources], { guard });
    return this.type.wrap(previous);
  }
}

export function pointerKind(space?: Space): Kind {
  const description = space ? `a pointer to ${space} memory` : "a pointer";
  return kind(description, (it) => it instanceof ConstPointer && it.space === (space ?? it.space));
}

export const MASK: Kind = optional(CONDITION);
const MASKED = optional(record({ mask: MASK }));

checkMethods("", ConstPointer.prototype, {
  at: { index: ANY },
  unless: { condition: CONDITION, other: pointerKind() },
  as: { type: TYPE },
  load: { index: ANY, options: optional(record({ width: optional(COUNT), mask: MASK, fill: optional(NUMBER) })) },
});
checkMethods("", Pointer.prototype, {
  as: { type: TYPE },
  store: { index: ANY, value: ANY, options: MASKED },
  atomic: { operation: ANY, index: INTEGER, value: OPERAND, options: MASKED },
  compareAndSwap: { index: INTEGER, expected: OPERAND, replacement: OPERAND, options: MASKED },
});

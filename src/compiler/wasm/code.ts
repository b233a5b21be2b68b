import { OPCODES } from "./opcodes.js";

export type ScalarType = "i32" | "i64" | "f32" | "f64";
export type ValueType = ScalarType | "v128";

export const TYPE_CODES: Readonly<Record<ValueType, number>> = {
  i32: 0x7f,
  i64: 0x7e,
  f32: 0x7d,
  f64: 0x7c,
  v128: 0x7b,
};
const NO_RESULT = 0x40;

export function pushUnsigned(bytes: number[], value: number): void {
  for (let rest = value >>> 0; ; rest >>>= 7) {
    bytes.push(rest < 0x80 ? rest : (rest & 0x7f) | 0x80);
    if (rest < 0x80) return;
  }
}

function pushSigned(bytes: number[], value: bigint): void {
  for (let rest = value; ; rest >>= 7n) {
    const last = rest >= -64n && rest < 64n;
    bytes.push(Number(rest & 0x7fn) | (last ? 0 : 0x80));
    if (last) return;
  }
}

/** The body of one WebAssembly function, written instruction by instruction. */
export class Code {
  private readonly bytes: number[] = [];
  private readonly locals: ValueType[] = [];

  constructor(
    readonly params: readonly ValueType[],
    readonly results: readonly ValueType[],
  ) {}

  /** Declares a local and gives its index. The parameters come first. */
  local(type: ValueType): number {
    return this.params.length + this.locals.push(type) - 1;
  }

  op(name: string, ...immediates: readonly number[]): this {
    const opcode = OPCODES.get(name);
    if (!opcode) throw new RangeError(`${name} is not a WebAssembly instruction that the encoder knows`);
    for (const byte of opcode) this.bytes.push(byte);
    for (const immediate of immediates) pushUnsigned(this.bytes, immediate);
    return this;
  }

  /** Pushes a constant of the instruction's type, and runs the instruction: `opWith("i32.and", 31)`. */
  opWith(name: string, constant: number | bigint): this {
    return this.constant(name.slice(0, 3) as ScalarType, constant).op(name);
  }

  get(...locals: readonly number[]): this {
    for (const local of locals) this.op("local.get", local);
    return this;
  }

  set(local: number): this {
    return this.op("local.set", local);
  }

  /** Pops the top of the stack into a new local. */
  keep(type: ValueType): number {
    const local = this.local(type);
    this.set(local);
    return local;
  }

  /** A load or store at a constant offset from the address on the stack. */
  access(name: string, offset = 0, ...lane: readonly number[]): this {
    return this.op(name, 0, offset, ...lane);
  }

  constant(type: ScalarType, value: number | bigint): this {
    this.op(`${type}.const`);
    if (type === "i32") pushSigned(this.bytes, BigInt(Number(value) | 0));
    else if (type === "i64") pushSigned(this.bytes, BigInt.asIntN(64, BigInt(value)));
    else this.raw((type === "f32" ? Float32Array : Float64Array).of(Number(value)));
    return this;
  }

  i32(value: number): this {
    return this.constant("i32", value);
  }

  v128(lanes: ArrayBufferView): this {
    return this.op("v128.const").raw(lanes);
  }

  /** Opens a `block`, `loop` or `if`, which `op("end")` closes. */
  open(name: "block" | "loop" | "if", result?: ValueType): this {
    return this.op(name, result ? TYPE_CODES[result] : NO_RESULT);
  }

  /** A loop that runs at least once. Its index counts from zero, and stays below what `pushEnd` leaves on the stack. */
  countUp(step: number, pushEnd: () => void, body: (index: number) => void): void {
    const index = this.i32(0).keep("i32");
    this.open("loop");
    body(index);
    this.get(index).opWith("i32.add", step).op("local.tee", index);
    pushEnd();
    this.op("i32.lt_u").op("br_if", 0).op("end");
  }

  encode(): number[] {
    const header: number[] = [];
    pushUnsigned(header, this.locals.length);
    for (const type of this.locals) header.push(1, TYPE_CODES[type]);
    return header.concat(this.bytes, OPCODES.get("end") ?? []);
  }

  private raw({ buffer, byteOffset, byteLength }: ArrayBufferView): this {
    this.bytes.push(...new Uint8Array(buffer, byteOffset, byteLength));
    return this;
  }
}

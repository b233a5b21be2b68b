// Host kernels as WebAssembly SIMD, for every processor that the x86-64 emitter does not serve.
import { remember } from "../../../core/collections.js";
import { type Precision, sizeOf } from "../../../core/dtypes.js";
import { range } from "../../../core/integers.js";
import { Code } from "../../wasm/code.js";
import { hasFusedMultiplyAdd } from "../../wasm/fused.js";
import { compileModule } from "../../wasm/module.js";
import {
  type Instruction,
  type InstructionOf,
  type IntOperand,
  isRegister,
  type Location,
  type Program,
  type Register,
  type Test,
  type VectorOperand,
  type VectorOperation,
} from "../program.js";

const PARAMS = 0;
const SCRATCH = 1;
const CHUNK = 2;
const TESTS = { lt: "i32.lt_s", le: "i32.le_s", eq: "i32.eq", ne: "i32.ne" } as const;
const COPIES: Readonly<Record<number, readonly [load: string, store: string]>> = {
  1: ["i32.load8_u", "i32.store8"],
  2: ["i32.load16_u", "i32.store16"],
  4: ["i32.load", "i32.store"],
  8: ["i64.load", "i64.store"],
};

/** The instructions whose names are not the operations' own. F and I stand for the shapes of floats and of integers. */
const NAMES: Partial<Record<VectorOperation, string>> = {
  fma: "F.relaxed_madd",
  round: "F.nearest",
  atLeast: "F.pmax",
  atMost: "F.pmin",
  addBits: "I.add",
  subBits: "I.sub",
  mulBits: "I.mul",
  minBits: "I.min_s",
  maxBits: "I.max_s",
  ltBits: "I.lt_s",
  eqBits: "I.eq",
  shl: "I.shl",
  shr: "I.shr_u",
  shlShorts: "i16x8.shl",
  sarShorts: "i16x8.shr_s",
  addShorts: "i16x8.add",
  lookUpBytes: "i8x16.swizzle",
  dotShorts: "i32x4.dot_i16x8_s",
  mulFirstPair: "i64x2.extmul_low_i32x4_u",
  mulSecondPair: "i64x2.extmul_high_i32x4_u",
  toFloat: "f32x4.convert_i32x4_s",
  toInteger: "i32x4.trunc_sat_f32x4_s",
  and: "v128.and",
  or: "v128.or",
  xor: "v128.xor",
};
const ELEMENT_BYTES = { u8: 1, u16: 2, u32: 4 } as const;
const ZEROS = new Uint8Array(16);

class WasmEmitter {
  readonly code = new Code(["i32", "i32", "i32"], []);
  private readonly locals = new Map<Register, number>();

  constructor(private precision: Precision) {}

  private get floats(): string {
    return this.precision === "f32" ? "f32x4" : "f64x2";
  }

  private get integers(): string {
    return this.precision === "f32" ? "i32x4" : "i64x2";
  }

  emit(instruction: Instruction): void {
    this.translate(instruction);
    if ("to" in instruction) this.code.set(this.local(instruction.to));
  }

  /** Leaves the instruction's result on the stack, if it has one. */
  private translate(instruction: Instruction) {
    const { code, precision, floats } = this;
    switch (instruction.op) {
      case "int":
        return this.int(instruction);
      case "vector":
        return this.vector(instruction);
      case "precision":
        this.precision = instruction.precision;
        break;
      case "fromInt":
        return this.push(instruction.sources[0]).op(`${precision}.convert_i32_s`).op(`${floats}.splat`);
      case "toInt":
        return this.push(instruction.sources[0]).op(`${floats}.extract_lane`, 0).op(`i32.trunc_sat_${precision}_s`);
      case "anyLane":
        return this.push(instruction.sources[0]).op("v128.any_true");
      case "chunk":
        return code.get(CHUNK);
      case "loadInt":
        return this.loadInt(instruction);
      case "storeInt": {
        const offset = this.pushBase(instruction.at);
        this.push(instruction.sources[0]);
        if (instruction.bytes === 8) code.op("i64.extend_i32_s");
        return code.access(COPIES[instruction.bytes][1], offset);
      }
      case "addressOf":
        return code.opWith("i32.add", this.pushBase(instruction.at));
      case "load":
        return this.load(instruction);
      case "store":
        return this.store(instruction);
      case "copy": {
        const [load, store] = COPIES[instruction.bytes];
        const offset = this.pushBase(instruction.at);
        return code.access(load, this.pushBase(instruction.from)).access(store, offset);
      }
      case "if":
        return this.test(instruction).open("if");
      case "do":
        return code.open("loop");
      case "while":
        return this.test(instruction).op("br_if", 0).op("end");
      case "else":
      case "end":
        return code.op(instruction.op);
      case "loadBlocks":
        throw new RangeError("a Wasm vector holds only sixteen bytes");
      case "prefetch":
    }
  }

  private local(register: Register): number {
    return remember(this.locals, register, () => this.code.local(register.bank === "int" ? "i32" : "v128"));
  }

  private push(...operands: readonly (IntOperand | VectorOperand)[]): Code {
    for (const operand of operands) {
      if (isRegister(operand)) this.code.get(this.local(operand));
      else if (typeof operand === "number") this.code.i32(operand);
      else this.code.v128(operand.bytes);
    }
    return this.code;
  }

  /** Pushes an address, and gives the offset that the access should add. Wasm's offsets cannot be negative. */
  private pushBase({ base, offset }: Location): number {
    this.code.get(base === "params" ? PARAMS : base === "scratch" ? SCRATCH : this.local(base));
    if (offset < 0) this.code.i32(offset).op("i32.add");
    return Math.max(offset, 0);
  }

  private test({ test, sources }: Test): Code {
    return this.push(...sources).op(TESTS[test]);
  }

  private int({ operation, sources: [a, b] }: InstructionOf<"int">): void {
    if (operation === "move") this.push(a);
    else if (operation === "min") this.push(a, b, a, b).op("i32.lt_s").op("select");
    else if (operation === "max") this.push(a, b, a, b).op("i32.gt_s").op("select");
    else this.push(a, b).op(operation === "div" || operation === "rem" ? `i32.${operation}_u` : `i32.${operation}`);
  }

  private loadInt({ type, at }: InstructionOf<"loadInt">): void {
    const offset = this.pushBase(at);
    if (type === "clamped") this.code.access("i64.load", offset).op("f64.convert_i64_s").op("i32.trunc_sat_f64_s");
    // The low word of a device address is its place in the Wasm memory.
    else this.code.access(type === "u8" ? "i32.load8_u" : "i32.load", offset);
  }

  private vector({ operation, sources, count }: InstructionOf<"vector">): void {
    const [a, b, c] = sources;
    const { floats, integers } = this;
    if (operation === "select") this.push(b, c, a).op("v128.bitselect");
    else if (operation === "dotBytes") this.dotBytes(a, b);
    else if (operation === "promote") this.pack(this.push(a), 4).op("f64x2.promote_low_f32x4");
    else if (operation === "demote") this.extend(this.push(a).op("f32x4.demote_f64x2_zero"), 4);
    else if (["evens", "odds", "evenPairs", "oddPairs"].includes(operation)) {
      const size = operation.endsWith("Pairs") ? 8 : sizeOf(this.precision);
      const bytes = range(16).map((i) => 2 * i - (i % size) + (operation.startsWith("odd") ? size : 0));
      this.push(a, b).op("i8x16.shuffle", ...bytes);
    } else if (operation === "fma" && !hasFusedMultiplyAdd()) {
      this.push(a, b).op(`${floats}.mul`);
      this.push(c).op(`${floats}.add`);
    } else {
      this.push(...sources, ...(count === undefined ? [] : [count]));
      const name = NAMES[operation] ?? `F.${operation}`;
      if (operation !== "move") this.code.op(name.replace("F", floats).replace("I", integers));
    }
  }

  private dotBytes(small: VectorOperand, signed: VectorOperand): void {
    // Relaxed SIMD comes as a whole. Its dot product is exact while one side has seven bits.
    if (hasFusedMultiplyAdd()) {
      this.push(signed, small).op("i16x8.relaxed_dot_i8x16_i7x16_s");
      return;
    }
    for (const up of [8, 0]) {
      for (const bytes of [small, signed]) this.push(bytes, up).op("i16x8.shl").i32(8).op("i16x8.shr_s");
      this.code.op("i16x8.mul");
    }
    this.code.op("i16x8.add");
  }

  /** Gives each element of `size` bytes, of the vector on the stack, a lane of its own. */
  private extend(code: Code, size: number): Code {
    const laneBytes = sizeOf(this.precision);
    const bytes = range(16).map((i) =>
      i % laneBytes < size ? size * Math.floor(i / laneBytes) + (i % laneBytes) : 16,
    );
    return code.v128(ZEROS).op("i8x16.shuffle", ...bytes);
  }

  /** The reverse of `extend`: brings the low `size` bytes of the lanes together. */
  private pack(code: Code, size: number): Code {
    const bytes = range(16).map((i) => (sizeOf(this.precision) * Math.floor(i / size) + (i % size)) % 16);
    return code.v128(ZEROS).op("i8x16.shuffle", ...bytes);
  }

  private load({ packing, at }: InstructionOf<"load">): void {
    const isDouble = this.precision === "f64";
    const names: Partial<Record<typeof packing, string>> = {
      splat: isDouble ? "load64_splat" : "load32_splat",
      splatPair: "load64_splat",
      f32: "load64_zero",
      u8: isDouble ? "load16_splat" : "load32_zero",
      u16: isDouble ? "load32_zero" : "load16x4_u",
      u32: "load32x2_u",
    };
    const code = this.code.access(`v128.${names[packing] ?? "load"}`, this.pushBase(at));
    if (packing === "u8" || (packing === "u16" && isDouble)) this.extend(code, ELEMENT_BYTES[packing]);
    if (packing === "f32") code.op("f64x2.promote_low_f32x4");
  }

  private store({ packing, at, sources: [value] }: InstructionOf<"store">): void {
    const offset = this.pushBase(at);
    const code = this.push(value);
    if (packing === "lanes") code.access("v128.store", offset);
    else if (packing === "f32") code.op("f32x4.demote_f64x2_zero").access("v128.store64_lane", offset, 0);
    else if (packing === "u16" && this.precision === "f32")
      this.push(value).op("i16x8.narrow_i32x4_u").access("v128.store64_lane", offset, 0);
    else {
      const size = ELEMENT_BYTES[packing as keyof typeof ELEMENT_BYTES];
      this.pack(code, size).access(`v128.store${(128 * size) / sizeOf(this.precision)}_lane`, offset, 0);
    }
  }
}

/** A module that exports `main(params, scratch, chunk)`, over the shared memory that holds the tensors. */
export function emitWasm(program: Program): WebAssembly.Module {
  const emitter = new WasmEmitter(program.precision);
  for (const instruction of program.instructions) emitter.emit(instruction);
  return compileModule({ memory: "shared", main: emitter.code });
}

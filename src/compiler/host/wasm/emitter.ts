// Host kernels as WebAssembly SIMD, for every processor that the x86-64 emitter does not serve.
import { remember } from "../../../core/collections.js";
import { sizeOf } from "../../../core/dtypes.js";
import { range } from "../../../core/integers.js";
import { Code } from "../../wasm/code.js";
import { hasFusedMultiplyAdd } from "../../wasm/fused.js";
import { compileModule } from "../../wasm/module.js";
import {
  type Instruction,
  type IntOperand,
  isRegister,
  type Location,
  type Program,
  type Register,
  type Test,
  type VectorOperand,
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

type Of<Op extends Instruction["op"]> = Extract<Instruction, { op: Op }>;

class WasmEmitter {
  readonly code = new Code(["i32", "i32", "i32"], []);
  private readonly locals = new Map<Register, number>();
  private readonly floats: string;
  private readonly integers: string;

  constructor(private readonly program: Program) {
    [this.floats, this.integers] = program.precision === "f32" ? ["f32x4", "i32x4"] : ["f64x2", "i64x2"];
  }

  emit(instruction: Instruction): void {
    const { code } = this;
    switch (instruction.op) {
      case "int":
        this.int(instruction);
        break;
      case "vector":
        this.vector(instruction);
        break;
      case "fromInt":
        this.push(...instruction.sources)
          .op(`${this.program.precision}.convert_i32_s`)
          .op(`${this.floats}.splat`);
        break;
      case "toInt":
        this.push(...instruction.sources)
          .op(`${this.floats}.extract_lane`, 0)
          .op(`i32.trunc_sat_${this.program.precision}_s`);
        break;
      case "anyLane":
        this.push(...instruction.sources).op("v128.any_true");
        break;
      case "chunk":
        code.get(CHUNK);
        break;
      // The low word of a device address is its place in the Wasm memory.
      case "loadInt":
        code.access(instruction.type === "u8" ? "i32.load8_u" : "i32.load", this.pushBase(instruction.at));
        break;
      case "storeInt": {
        const offset = this.pushBase(instruction.at);
        this.push(...instruction.sources).access("i32.store", offset);
        break;
      }
      case "addressOf":
        code.i32(this.pushBase(instruction.at)).op("i32.add");
        break;
      case "load":
        this.load(instruction);
        break;
      case "store":
        this.store(instruction);
        break;
      case "copy": {
        const [load, store] = COPIES[instruction.bytes];
        const offset = this.pushBase(instruction.at);
        code.access(load, this.pushBase(instruction.from)).access(store, offset);
        break;
      }
      case "if":
        this.test(instruction).open("if");
        break;
      case "do":
        code.open("loop");
        break;
      case "while":
        this.test(instruction).op("br_if", 0).op("end");
        break;
      case "else":
      case "end":
        code.op(instruction.op);
        break;
      case "loadBlocks":
        throw new RangeError("a Wasm vector holds only sixteen bytes");
      case "prefetch":
    }
    if ("to" in instruction) code.set(this.local(instruction.to));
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

  private int({ operation, sources }: Of<"int">): void {
    const code = this.push(...sources);
    if (operation === "min" || operation === "max")
      this.push(...sources)
        .op(operation === "min" ? "i32.lt_s" : "i32.gt_s")
        .op("select");
    else if (operation === "div" || operation === "rem") code.op(`i32.${operation}_u`);
    else if (operation !== "move") code.op(`i32.${operation}`);
  }

  private vector({ operation, sources, count = 0 }: Of<"vector">): void {
    const [a, b, c] = sources;
    const { floats, integers } = this;
    if (operation === "select") this.push(b, c, a).op("v128.bitselect");
    else if (operation === "shl" || operation === "shr")
      this.push(a, count).op(`${integers}.${operation === "shl" ? "shl" : "shr_u"}`);
    else if (operation === "shlShorts") this.push(a, count).op("i16x8.shl");
    else if (operation === "sarShorts") this.push(a, count).op("i16x8.shr_s");
    else if (operation === "dotBytes") this.dotBytes(a, b);
    else if (["evens", "odds", "evenPairs", "oddPairs"].includes(operation)) {
      const size = operation.endsWith("Pairs") ? 8 : sizeOf(this.program.precision);
      const bytes = range(16).map((i) => 2 * i - (i % size) + (operation.startsWith("odd") ? size : 0));
      this.push(a, b).op("i8x16.shuffle", ...bytes);
    } else if (operation === "fma" && !hasFusedMultiplyAdd()) {
      this.push(a, b).op(`${floats}.mul`);
      this.push(c).op(`${floats}.add`);
    } else {
      const special: Partial<Record<typeof operation, string>> = {
        fma: `${floats}.relaxed_madd`,
        round: `${floats}.nearest`,
        atLeast: `${floats}.pmax`,
        atMost: `${floats}.pmin`,
        addBits: `${integers}.add`,
        mulWords: "i32x4.mul",
        addShorts: "i16x8.add",
        lookUpBytes: "i8x16.swizzle",
        dotShorts: "i32x4.dot_i16x8_s",
        mulFirstPair: "i64x2.extmul_low_i32x4_u",
        mulSecondPair: "i64x2.extmul_high_i32x4_u",
        toFloat: "f32x4.convert_i32x4_s",
        and: "v128.and",
        or: "v128.or",
        xor: "v128.xor",
      };
      this.push(...sources);
      if (operation !== "move") this.code.op(special[operation] ?? `${floats}.${operation}`);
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

  private load({ packing, at }: Of<"load">): void {
    const splat = this.program.precision === "f32" ? "load32_splat" : "load64_splat";
    const names: Partial<Record<typeof packing, string>> = {
      splat,
      splatPair: "load64_splat",
      splatBlock: "load",
      lanes: "load",
      f32: "load64_zero",
      u8: "load32_zero",
    };
    this.code.access(`v128.${names[packing] ?? "load16x4_u"}`, this.pushBase(at));
    if (packing === "u8")
      this.code.v128(new Uint8Array(16)).op("i8x16.shuffle", ...range(16).map((i) => (i % 4 ? 16 : i / 4)));
    if (packing === "f32") this.code.op("f64x2.promote_low_f32x4");
  }

  private store({ packing, at, sources: [value] }: Of<"store">): void {
    const offset = this.pushBase(at);
    if (packing === "lanes") this.push(value).access("v128.store", offset);
    else if (packing === "u8") {
      this.push(value, value)
        .op("i8x16.shuffle", ...range(16).map((i) => (4 * i) % 16))
        .access("v128.store32_lane", offset, 0);
    } else {
      const narrowed =
        packing === "f32"
          ? this.push(value).op("f32x4.demote_f64x2_zero")
          : this.push(value, value).op("i16x8.narrow_i32x4_u");
      narrowed.access("v128.store64_lane", offset, 0);
    }
  }
}

/** A module that exports `main(params, scratch, chunk)`, over the shared memory that holds the tensors. */
export function emitWasm(program: Program): WebAssembly.Module {
  const emitter = new WasmEmitter(program);
  for (const instruction of program.instructions) emitter.emit(instruction);
  return compileModule({ memory: "shared", main: emitter.code });
}

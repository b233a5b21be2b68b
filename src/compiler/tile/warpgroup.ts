// Hopper's tensor cores (`wgmma`, sm_90a only). Four warps multiply 64 rows at a time, straight from shared memory,
// while their threads go on with other work.

import { checkChoice, checkInteger } from "../../core/check.js";
import { chunked } from "../../core/collections.js";
import { fail } from "../../core/errors.js";
import { range } from "../../core/integers.js";
import { type Float, f32 } from "../dsl/float.js";
import { thread } from "../dsl/geometry.js";
import { type I32, i32, type U32, u32, u64 } from "../dsl/int.js";
import { MASK } from "../dsl/pointer.js";
import { ALWAYS, type Pred, pred } from "../dsl/predicate.js";
import {
  ANY,
  checkCall,
  checkKind,
  checkMethods,
  FUNCTION,
  kind,
  listOf,
  multipleOf,
  optional,
  record,
} from "../dsl/signature.js";
import { trace } from "../dsl/trace.js";
import { ARITHMETIC, coerce, compute, INTEGER, OPERAND, TYPE, type Type, type Value, WORD } from "../dsl/value.js";
import { Vec } from "../dsl/vec.js";
import { warp } from "../dsl/warp.js";
import { integer, type Operand, type Register, vector } from "../ptx/model.js";
import { checkOperandTypes, type Fragment, MAJOR, type Major, Mma, tensorCoreName, wordsOf } from "./mma.js";
import { type Coordinates, type SharedTile, SWIZZLE_ROWS, TILE } from "./shared-tile.js";

/** How far one instruction reaches along k. */
const DEPTH_BYTES = 32;

/**
 * An operand in shared memory: a tile's whole depth, from `start` along m or n. The tile must be aligned to 1024 bytes.
 */
export interface TileOperand {
  readonly tile: SharedTile<Value>;
  /** `"mn"` only for 16-bit types. */
  readonly major: Major;
  /** A multiple of 8, and with `"mn"` of 64. Default 0. */
  readonly start?: U32 | number;
}

/** The accumulator for a warpgroup's 64 rows, in registers that the tensor cores update in place. It starts at zero. */
export class Accumulator<V extends Float | I32> {
  /** @internal */
  readonly registers: readonly Register[];

  /** `type` is f32, or i32 for products of integers. `columns` is a multiple of 8, up to 256. */
  constructor(
    readonly type: Type<V>,
    readonly columns: number,
  ) {
    checkCall("Accumulator", arguments, { type: TYPE, columns: ANY });
    checkChoice("the type of an accumulator", type.name, ["f32", "i32"]);
    if (checkInteger("columns", columns, 8, 256) % 8 !== 0)
      fail("INVALID_ARGUMENT", `an accumulator has a multiple of 8 columns, got ${columns}`);
    this.registers = range(columns / 2).map(() => trace().register(type.register));
    // Before CUDA 13, ptxas serialises wgmmas whose accumulator may be unwritten, even if the first one overwrites it.
    this.set(0);
  }

  /**
   * Where this thread's value 0 lies. Value 1 is beside it, 2 and 3 are 8 rows down, and each next four are 8 columns
   * on.
   */
  get position(): Coordinates<U32> {
    const [row, column] = Mma.position;
    return [thread.warp.rem(4).mul(Mma.ROWS).add(row), column];
  }

  /** This thread's values. Like `set`, it needs a `warpgroup.wait` since the last product. */
  get(): V[] {
    return this.registers.map((register) => this.type.wrap(this.move(trace().register(register.type), register)));
  }

  set(values: readonly V[] | number): void {
    if (typeof values !== "number") checkKind("set: values", values, listOf(OPERAND, this.registers.length));
    for (const [i, register] of this.registers.entries())
      this.move(register, coerce(this.type, typeof values === "number" ? values : values[i]).operand);
  }

  private move(to: Register, from: Operand): Register {
    return trace().move(to, from);
  }
}

checkMethods("", Accumulator.prototype, { get: {}, set: { values: ANY } });

/** The 64-bit matrix descriptors that tell the tensor cores where an operand is, one for each 32 bytes along k. */
function descriptors({ tile, major, start = 0 }: TileOperand): Operand[] {
  const size = tile.type.bits / 8;
  const rowBytes = tile.panelColumns * size;
  const step = DEPTH_BYTES / size;
  if (major === "mn" && size !== 2)
    fail("UNSUPPORTED", `wgmma cannot transpose ${tile.type.name}; its depth must be contiguous`);
  tile.checkAligned();
  const grain = major === "k" ? SWIZZLE_ROWS : tile.panelColumns;
  if (typeof start === "number") checkKind("warpgroup.multiply: start", start, multipleOf(grain, 0));
  const depth = major === "k" ? tile.columns : tile.rows;
  if (rowBytes < DEPTH_BYTES || depth % step !== 0)
    fail(
      "INVALID_ARGUMENT",
      `wgmma needs rows and a depth of 32 bytes or more, got a tile of ${tile.rows}×${tile.columns}`,
    );
  // All in units of 16 bytes: the address, the step from panel to panel, and the step from eight rows to the next.
  const toNextPanel = major === "k" ? 1 : (tile.rows * rowBytes) / 16;
  const swizzleCode = 8 - Math.log2(rowBytes);
  const high = u32.of((SWIZZLE_ROWS * rowBytes) / 16 + swizzleCode * 2 ** 30);
  return range(depth / step).map((slice) => {
    const { base, displacement } =
      major === "k" ? tile.unswizzled(start, slice * step) : tile.unswizzled(slice * step, start);
    // In a cluster the upper bits of a shared address name the block.
    const address = base.to(u32).and(0x3ffff).shr(4);
    const low = address.add(displacement / 16 + toNextPanel * 2 ** 16);
    return compute(u64, "mov.b64", vector([low.register, high.register])).register;
  });
}

export interface WgmmaOptions {
  /** Where this is false the product overwrites the accumulator. It must be the same in all 128 threads. */
  readonly accumulate?: Pred | boolean;
}

/** What four neighbouring warps do together. All 128 threads must reach each call. */
export const warpgroup = {
  THREADS: 128,
  ROWS: 64,

  /**
   * Its index in the block. The shuffle shows the compiler that this is warp-uniform, so descriptors stay in uniform
   * registers.
   */
  get index(): U32 {
    return warp.shuffle(thread.index.div(warpgroup.THREADS), 0);
  },

  /** Gives up registers, down to `count` a thread, for other warpgroups to claim. The kernel needs `minBlocks`. */
  releaseRegisters: (count: number): void => setRegisters("dec", count),
  /** Waits until it can have `count` registers a thread. */
  claimRegisters: (count: number): void => setRegisters("inc", count),

  /** Starts the products of `issue` as one group. They run until a `wait`. */
  batch(issue: () => void): void {
    trace().emit("wgmma.fence.sync.aligned", []);
    issue();
    trace().emit("wgmma.commit_group.sync.aligned", []);
  },

  /** Waits until at most `pending` batches are running. The accumulators and operands of the others are then free. */
  wait: (pending = 0): void =>
    trace().emit("wgmma.wait_group.sync.aligned", [integer(checkInteger("pending", pending, 0, 7))]),

  /**
   * Inside a batch: accumulator += a × b, over the whole depth of b's tile. `a` may be in registers, as one fragment
   * for each 32 bytes of depth, made before the batch. f32 operands are cut to tf32.
   */
  multiply<V extends Float | I32>(
    accumulator: Accumulator<V>,
    a: TileOperand | readonly Fragment[],
    b: TileOperand,
    { accumulate = true }: WgmmaOptions = {},
  ): void {
    const { type } = b.tile;
    const left = "tile" in a ? descriptors(a) : a.map(wordsOf);
    const right = descriptors(b);
    const leftType = "tile" in a ? a.tile.type : type;
    if (left.length !== right.length) fail("INVALID_ARGUMENT", "the operands of a product differ in depth");
    checkOperandTypes(leftType, type);
    if (type.kind !== "float" && accumulator.columns > 32 && accumulator.columns % 16 !== 0)
      fail(
        "INVALID_ARGUMENT",
        `past 32 columns a product of integers needs a multiple of 16, got ${accumulator.columns}`,
      );
    const isFloat = type.kind === "float";
    coerce<Value>(isFloat ? f32 : i32, accumulator.type.of(0));
    const types = `${isFloat ? "f32" : "s32"}.${tensorCoreName(leftType)}.${tensorCoreName(type)}`;
    const opcode = `wgmma.mma_async.sync.aligned.m64n${accumulator.columns}k${(8 * DEPTH_BYTES) / type.bits}.${types}`;
    const transposed = type.bits === 16 ? ("tile" in a ? [a, b] : [b]).map(({ major }) => Number(major === "mn")) : [];
    const modifiers = [...(isFloat ? [1, 1] : []), ...transposed].map((value) => integer(value));
    const first = typeof accumulate === "boolean" ? pred.of(Number(accumulate)) : coerce(pred, accumulate);
    const sums = vector(accumulator.registers);
    for (const [i, descriptor] of right.entries())
      trace().emit(opcode, [sums, left[i], descriptor, (i === 0 ? first : ALWAYS).operand, ...modifiers]);
  },

  /** Values laid out as an accumulator's, rounded to a 16-bit type, as the left operand of another product. */
  fragments(values: readonly Float[], type: Type<Float>): Fragment[] {
    const words = Vec.of(values).to(type).words();
    if (words.length % 4 !== 0)
      fail("INVALID_ARGUMENT", `warpgroup.fragments: ${values.length} values make no whole fragments`);
    return chunked(words, 4);
  },
};

const IN_SHARED = record({ tile: TILE, major: MAJOR, start: optional(INTEGER) });
const IN_REGISTERS = listOf(listOf(WORD, 4));

checkMethods("warpgroup", warpgroup, {
  releaseRegisters: { count: ANY },
  claimRegisters: { count: ANY },
  batch: { issue: FUNCTION },
  wait: { pending: ANY },
  multiply: {
    accumulator: kind("an Accumulator", (it) => it instanceof Accumulator),
    a: (it) => (Array.isArray(it) ? IN_REGISTERS : IN_SHARED)(it),
    b: IN_SHARED,
    options: optional(record({ accumulate: (it) => (typeof it === "boolean" ? undefined : MASK(it)) })),
  },
  fragments: { values: listOf(ARITHMETIC), type: TYPE },
});

function setRegisters(direction: "inc" | "dec", count: number): void {
  if (checkInteger("the count of registers", count, 24, 256) % 8 !== 0)
    fail("INVALID_ARGUMENT", `the count of registers must be a multiple of 8, got ${count}`);
  trace().emit(`setmaxnreg.${direction}.sync.aligned.u32`, [integer(count)]);
}

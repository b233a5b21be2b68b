// Hopper's tensor memory accelerator (TMA): one thread starts the copy of a whole tile, and the hardware works out
// the addresses, the edges and the swizzle.

import { checkChoice, checkInteger, checkOptions } from "../../core/check.js";
import { fail, show } from "../../core/errors.js";
import { range } from "../../core/integers.js";
import type { Im2col, Swizzle, TensorMapLayout } from "../../core/tensor-map.js";
import { cluster } from "../dsl/cluster.js";
import { f16 } from "../dsl/float.js";
import { type I32, Int, i32, type U32, type U64, u16 } from "../dsl/int.js";
import { MapParam, type MappedTensor, PointerParam } from "../dsl/params.js";
import { ANY, checkCall, checkMethods, listOf, optional } from "../dsl/signature.js";
import { trace } from "../dsl/trace.js";
import { coerce, INTEGER, type Value } from "../dsl/value.js";
import { type Address, integer, type Register, vector } from "../ptx/model.js";
import { MBARRIER, type Mbarrier } from "./mbarrier.js";
import { LINE_BYTES, type SharedTile, SWIZZLE_ROWS, TILE } from "./shared-tile.js";

export interface TileMapOptions {
  /** Of the tensor: 2 to 5. Its last axis must be contiguous, and its other strides multiples of 16 bytes. */
  readonly rank: number;
  /** A tile spans the last two axes. It has a multiple of 8 rows, up to 256, of 32, 64 or a multiple of 128 bytes. */
  readonly rows: number;
  readonly columns: number;
  /** How many blocks of a cluster load the same tile. Each then fetches its share of the rows, for all. Default 1. */
  readonly multicast?: number;
}

/**
 * Where a tile's first element lies, outermost axis first. What is outside the tensor is read as zero, and not written.
 */
export type Position = readonly (I32 | U32 | number)[];

/** For each spatial axis, outermost first: where a convolution's filter starts and stops, and how it moves. */
export type Im2colWalk = Im2col;

/** The hardware takes 16-bit operands in 16-bit registers, which only the narrow floats have in the language. */
const halfRegister = (value: U32 | number): Register =>
  (value instanceof Int ? value.to(u16) : coerce(u16, value)).bitcast(f16).register;

/** A tensor that TMA copies tiles of. One thread makes each call. */
export class TileMap<V extends Value> {
  /** The bytes that one `load` delivers, which its barrier must expect. */
  readonly bytes: number;

  /** @internal */
  constructor(
    private readonly param: TileMapParam<V, unknown>,
    private readonly descriptor: U64,
  ) {
    this.bytes = (param.options.rows * param.options.columns * param.pointer.type.bits) / 8;
  }

  /** Fetches the map's own 128 bytes early, so that the first copy does not wait for them. */
  prefetch(): void {
    trace().emit("prefetch.tensormap", [{ kind: "address", base: this.descriptor.register, offset: 0 }]);
  }

  /**
   * Starts to fill `tile`. An im2col map takes the position of the first pixel's first tap, and in `tap` how far
   * along each spatial axis the wanted tap is from the first.
   */
  load(tile: SharedTile<V>, position: Position, barrier: Mbarrier, tap: readonly (U32 | number)[] = []): void {
    const { options, isIm2col } = this.param;
    const { rank, multicast } = options;
    checkInteger("the number of tap offsets", tap.length, isIm2col ? rank - 2 : 0, isIm2col ? rank - 2 : 0);
    if (multicast > 1) checkChoice("multicast", multicast, [cluster.size]);
    const completion = `mbarrier::complete_tx::bytes${multicast > 1 ? ".multicast::cluster" : ""}`;
    const opcode = `cp.async.bulk.tensor.${rank}d.shared::cluster.global${isIm2col ? ".im2col" : ""}.${completion}`;
    const extras = [
      ...(isIm2col ? [vector(tap.map(halfRegister).reverse())] : []),
      ...(multicast > 1 ? [halfRegister(2 ** multicast - 1)] : []),
    ];
    for (const box of this.boxes(tile, position)) trace().emit(opcode, [...box, barrier.address, ...extras]);
  }

  /** Starts to write `tile` out. The threads that filled it need `tma.fence()` and a barrier first. */
  store(tile: SharedTile<V>, position: Position): void {
    const { pointer, options, isIm2col } = this.param;
    if (!pointer.writable || isIm2col || options.multicast > 1)
      fail("INVALID_ARGUMENT", "only a tensorMap of an output(), without multicast, can be stored to");
    for (const [inShared, inGlobal] of this.boxes(tile, position))
      trace().emit(`cp.async.bulk.tensor.${options.rank}d.global.shared::cta.bulk_group`, [inGlobal, inShared]);
  }

  /** A box is no wider than the swizzle, so a wide tile takes one for each panel. */
  private boxes(tile: SharedTile<V>, position: Position): [inShared: Address, inGlobal: Address][] {
    const { rank, rows, columns, multicast } = this.param.options;
    coerce(this.param.pointer.type, tile.type.of(0));
    if (tile.rows !== rows || tile.columns !== columns)
      fail("INVALID_ARGUMENT", `the map copies tiles of ${rows}×${columns}, got ${tile.rows}×${tile.columns}`);
    tile.checkAligned();
    checkInteger("the number of coordinates", position.length, rank, rank);
    const [column, row, ...outer] = position.map((it) => (it instanceof Int ? it.to(i32) : coerce(i32, it))).reverse();
    const share = multicast > 1 ? cluster.rank.mul(rows / multicast) : undefined;
    return range(columns / tile.panelColumns).map((panel) => {
      const across = panel * tile.panelColumns;
      const coordinates = [column.add(across), row.add(share?.to(i32) ?? 0), ...outer].map((it) => it.register);
      return [
        tile.unswizzled(share ?? 0, across).address,
        { kind: "address", base: this.descriptor.register, offset: 0, rest: [vector(coordinates)] },
      ];
    });
  }
}

checkMethods("", TileMap.prototype, {
  prefetch: {},
  load: { tile: TILE, position: listOf(INTEGER), barrier: MBARRIER, tap: optional(listOf(INTEGER)) },
  store: { tile: TILE, position: listOf(INTEGER) },
});

export class TileMapParam<V extends Value, Extra> extends MapParam<TileMap<V>, Extra> {
  /** @internal */
  readonly options: Required<TileMapOptions>;

  /** @internal */
  constructor(
    readonly pointer: PointerParam<V>,
    options: TileMapOptions,
    readonly isIm2col: boolean,
  ) {
    super();
    if (!(pointer instanceof PointerParam))
      fail("INVALID_ARGUMENT", `a tensor map needs input(type) or output(type), got ${show(pointer)}`);
    const names: (keyof TileMapOptions)[] = isIm2col
      ? ["rank", "rows", "columns"]
      : ["rank", "rows", "columns", "multicast"];
    const { rank, rows, columns, multicast = 1 } = checkOptions("the options of a tensor map", options, names);
    checkInteger("rank", rank, isIm2col ? 3 : 2, 5);
    checkInteger("rows", rows, 1, 256 * checkChoice("multicast", multicast, [1, 2, 4]));
    const rowBytes = (checkInteger("columns", columns, 1) * pointer.type.bits) / 8;
    if (rows % (SWIZZLE_ROWS * multicast) !== 0 || (rowBytes % LINE_BYTES !== 0 && rowBytes !== 32 && rowBytes !== 64))
      fail(
        "INVALID_ARGUMENT",
        `a tile needs a multiple of ${SWIZZLE_ROWS * multicast} rows, of 32, 64 or a multiple of 128 bytes; got ${rows} of ${rowBytes}`,
      );
    this.options = { rank, rows, columns, multicast };
  }

  /** @internal */
  at(descriptor: U64): TileMap<V> {
    return new TileMap(this, descriptor);
  }

  /** @internal */
  layoutOf(name: string, { dtype, shape, strides }: MappedTensor, walk?: Im2colWalk): TensorMapLayout {
    const { rank, rows, columns, multicast } = this.options;
    const size = this.pointer.type.bits / 8;
    if (shape.length !== rank || (strides[rank - 1] !== 1 && shape[rank - 1] > 1))
      fail(
        "INVALID_SHAPE",
        `${name} must have ${rank} axes, the last contiguous; got ${show(shape)} with strides ${show(strides)}`,
      );
    const swizzle = Math.min(columns * size, LINE_BYTES) as Swizzle;
    const innermostFirst = (list: keyof Im2col): number[] =>
      Array.isArray(walk?.[list])
        ? walk[list].toReversed()
        : fail("INVALID_ARGUMENT", `${name}.${list} must be an array`);
    return {
      dtype,
      dims: shape.toReversed(),
      // An axis of one element is never stepped along, but the driver checks its stride all the same.
      strideBytes: strides
        .slice(0, -1)
        .map((stride, axis) => (shape[axis] > 1 ? stride * size : LINE_BYTES))
        .reverse(),
      box: [swizzle / size, rows / multicast, ...range(this.isIm2col ? 0 : rank - 2).map(() => 1)],
      swizzle,
      ...(this.isIm2col && {
        im2col: { lower: innermostFirst("lower"), upper: innermostFirst("upper"), strides: innermostFirst("strides") },
      }),
    };
  }
}

/**
 * A parameter through which TMA copies tiles of a tensor (sm_90 and later). A launch passes the tensor.
 *
 * @example
 * const params = { a: tensorMap(input(bf16), { rank: 2, rows: 128, columns: 64 }) };
 */
export function tensorMap<V extends Value>(
  pointer: PointerParam<V>,
  options: TileMapOptions,
): TileMapParam<V, undefined> {
  checkCall("tensorMap", arguments, { pointer: ANY, options: ANY });
  return new TileMapParam(pointer, options, false);
}

/**
 * An im2col `tensorMap` for `[images, ...spatial, channels]`, where a tile's rows are the pixels that one tap of a
 * filter visits, across rows and images. A launch passes `{ tensor, lower, upper, strides }`: for each spatial axis the
 * first position of the filter's first tap, its last position counted from the last cell, and its step.
 */
export function im2colMap<V extends Value>(
  pointer: PointerParam<V, false>,
  options: Omit<TileMapOptions, "multicast">,
): TileMapParam<V, Im2colWalk> {
  checkCall("im2colMap", arguments, { pointer: ANY, options: ANY });
  return new TileMapParam(pointer, options, true);
}

const pendingCount = (pending: number) => [integer(checkInteger("pending", pending, 0))];

/** Orders and awaits the stores that a `TileMap` starts. */
export const tma = {
  /** Lets TMA and `wgmma`, which bypass the usual path to shared memory, see what this thread has stored there. */
  fence: (): void => trace().emit("fence.proxy.async.shared::cta", []),
  /** Closes the group of the stores that this thread has started since the last commit. */
  commit: (): void => trace().emit("cp.async.bulk.commit_group", []),
  /** Waits until at most `pending` of this thread's groups have yet to read their tiles, which are then free again. */
  waitUntilRead: (pending = 0): void => trace().emit("cp.async.bulk.wait_group.read", pendingCount(pending)),
  /** Waits until at most `pending` have yet to reach global memory. */
  wait: (pending = 0): void => trace().emit("cp.async.bulk.wait_group", pendingCount(pending)),
};

checkMethods("tma", tma, { fence: {}, commit: {}, waitUntilRead: { pending: ANY }, wait: { pending: ANY } });

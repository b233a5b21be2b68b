// `cp.async.bulk`, with and without a tensor map.

import type { Operand } from "../../../compiler/ptx/model.js";
import { show } from "../../../core/errors.js";
import { WINDOW_BYTES } from "../checks/spaces.js";
import type { Decoded } from "../decoder.js";
import type { Emitter } from "../emitter.js";
import { type Box, im2colBox, linearBox, tiledBox } from "../hopper/boxes.js";
import { Fault } from "../memory.js";
import type { Context } from "../sites.js";

/** Mailbox words. `global` is the address of the data or of its map, and `place` the size or the coordinates. */
const AT = { shared: 0, global: 2, barrier: 4, mask: 6, place: 8, offsets: 14 } as const;
const SPACES = ["global", "shared", "shared::cta", "shared::cluster"] as const;
/** More than any block's shared memory. */
const MAX_BYTES = 2 ** 20;

type BoxOf = (context: Context, box: number, thread: number) => Box;

function linear(emit: Emitter, address: Operand, size: Operand): BoxOf {
  emit.sendAddress(AT.global, address);
  emit.send(AT.place, size, "u32");
  return ({ views: { i32 } }, box, thread) => {
    const bytes = i32[box + AT.place] >>> 0;
    if (bytes > MAX_BYTES)
      throw new Fault("out-of-bounds", thread, `a bulk copy of ${bytes} bytes fits in no shared memory`);
    return linearBox(i32[box + AT.global + 1] * WINDOW_BYTES + (i32[box + AT.global] >>> 0), bytes, thread);
  };
}

/** `offsets` come with im2col mode. */
function tensor(op: Decoded, emit: Emitter, address: Operand, offsets: Operand | undefined, stores: boolean): BoxOf {
  const rank = Number(op.need(/^[1-5]d$/)[0]);
  if (address.kind !== "address" || address.rest?.length !== 1) return op.invalid("needs [map, coordinates]");
  if (offsets && rank < 3) op.invalid("needs 3 dims or more");
  emit.sendAddress(AT.global, { ...address, rest: undefined });
  emit.sendAll(AT.place, op.items(address.rest[0], rank), "s32");
  if (offsets) emit.sendAll(AT.offsets, op.items(offsets, rank - 2), "u16");
  const describe = (dims: number, im2col: unknown): string => `${dims} dims in ${im2col ? "im2col" : "tiled"} mode`;
  return ({ hopper, views: { i32 } }, box, thread) => {
    const map = hopper().copies.mapAt(i32[box + AT.global] >>> 0, i32[box + AT.global + 1], thread);
    if (map.dims.length !== rank || !map.im2col !== !offsets)
      throw new Fault(
        undefined,
        thread,
        `the copy has ${describe(rank, offsets)}, but its map has ${describe(map.dims.length, map.im2col)}`,
      );
    const words = (first: number, count: number): number[] => [...i32.subarray(box + first, box + first + count)];
    const start = words(AT.place, rank);
    if (stores && start.some((coordinate) => coordinate < 0))
      throw new Fault("out-of-bounds", thread, `a TMA store cannot start at a negative coordinate, got ${show(start)}`);
    return map.im2col
      ? im2colBox(map, map.im2col, start, words(AT.offsets, rank - 2), thread)
      : tiledBox(map, start, thread);
  };
}

function copy(op: Decoded, emit: Emitter): void {
  const isTensor = op.take("tensor");
  const im2col = isTensor && op.pick(["tile", "im2col"]) === "im2col";
  const toSpace = op.need(SPACES);
  const fromSpace = op.need(SPACES);
  const stores = toSpace === "global";
  if (stores === (fromSpace === "global") || (stores && im2col)) op.unsupported();
  op.need([stores ? "bulk_group" : "mbarrier::complete_tx::bytes"]);
  const multicasts = !stores && op.take("multicast::cluster");
  const optional = [!isTensor, !stores, im2col, multicasts, op.take("L2::cache_hint")];
  const [to, from, ...rest] = op.operands(2 + optional.filter(Boolean).length);
  const [size, barrier, offsets, mask] = optional.map((present) => (present ? rest.shift() : undefined));
  const [global, shared] = stores ? [to, from] : [from, to];
  const boxOf = size ? linear(emit, global, size) : tensor(op, emit, global, offsets, stores);
  emit.sendAddress(AT.shared, shared);
  if (barrier) emit.sendAddress(AT.barrier, barrier);
  if (mask) emit.send(AT.mask, mask, "u16");
  emit.perform((context, box, thread) => {
    const { copies } = context.hopper();
    const { i32 } = context.views;
    if (i32[box + AT.shared + 1] !== 0 || (barrier && i32[box + AT.barrier + 1] !== 0))
      throw new Fault("out-of-bounds", thread, "a bulk copy takes shared addresses, and got a generic one");
    const chunks = boxOf(context, box, thread);
    const address = i32[box + AT.shared] >>> 0;
    if (stores) copies.store(chunks, address, thread);
    else {
      const moves = !context.observer?.skips(op.instruction);
      copies.load(chunks, address, i32[box + AT.barrier] >>> 0, mask && i32[box + AT.mask], thread, moves);
    }
    context.observer?.bulkCopy(op.instruction, chunks, stores);
  });
}

export function copyBulk(op: Decoded, emit: Emitter): void {
  emit.needChecks();
  const step = op.pick(["commit_group", "wait_group", "prefetch"]);
  if (step === "prefetch") op.ignore(/./);
  else if (step === "commit_group") emit.perform(({ hopper }, _box, thread) => hopper().copies.commit(thread));
  else if (step === "wait_group") {
    const pending = op.constant(op.operands(1)[0]);
    const readsOnly = op.take("read");
    emit.perform(({ hopper }, _box, thread) => hopper().copies.wait(thread, pending, readsOnly));
  } else copy(op, emit);
}

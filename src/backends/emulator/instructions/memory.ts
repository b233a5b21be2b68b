// Loads, stores, atomics and asynchronous copies.

import type { Operand } from "../../../compiler/ptx/model.js";
import { BIT_TYPES, bits, type Decoded, INTEGER_TYPES } from "../decoder.js";
import type { Emitter, Handler } from "../emitter.js";
import { HEADER, LOCAL_MEMORY_OFFSET, MAILBOX } from "../frame.js";
import { Fault, PLAIN, resolveSpace, type Space, STRONG, UNUSED } from "../memory.js";
import { FRAME, kindOf, loadWord } from "../registers.js";
import { copyBulk } from "./bulk.js";
import { bigintCodec, type Codec, lanesOf, numberCodec } from "./evaluate.js";
import { fence } from "./fence.js";
import { flusher } from "./float.js";

const TYPES = [...BIT_TYPES, ...INTEGER_TYPES, "b8", "u8", "s8", "f32", "f64"];
const HINTS = /^(weak|nc|ca|cg|cs|lu|cv|wb|wt|cta|cluster|gpu|sys|L1::\w+|L2::(evict_\w+|\d+B))$/;
/** Mailbox words: the address takes 0 and 1. */
const SPARE_ADDRESS = 2;
const DATA = 4;
const ATOMIC_MAILBOX = { old: 2, first: 4, second: 6, updated: 8 } as const;

export function spaceOf(op: Decoded, emit: Emitter, address: Operand): Space {
  const symbol = address.kind === "address" && address.base.kind === "name" ? address.base.name : "";
  const space =
    op.pick(["global", "const", "shared", "shared::cta", "shared::cluster", "local"]) ??
    emit.unit.symbols.addresses.get(symbol)?.variable.space;
  if (space === "param") op.unsupported("generic access to a parameter");
  if (space === "shared::cluster") return emit.unit.checked ? "cluster" : "shared";
  return space === "const" ? "global" : space === "shared::cta" ? "shared" : (space ?? "generic");
}

/** Sends an address in the mailbox's first two words, and gives its space. */
export function sendLocation(op: Decoded, emit: Emitter, address: Operand): Space {
  const space = spaceOf(op, emit, address);
  emit.sendAddress(0, address);
  return space;
}

function shapeOf(op: Decoded): { type: string; count: number; size: number } {
  const type = op.type(TYPES);
  const count = Number(op.pick(["v2", "v4", "v8"])?.[1] ?? 1);
  op.ignore(HINTS);
  return count * bits(type) > 256 ? op.unsupported() : { type, count, size: bits(type) / 8 };
}

/** Operands up to the cache policy, which is only a hint. */
function operandsOf(op: Decoded, least: number, most: number = least): readonly Operand[] {
  return op.take("L2::cache_hint") ? op.operands(least + 1, most + 1).slice(0, -1) : op.operands(least, most);
}

/** A local with the Wasm address of an operand, where no check is made. */
function directAddress(emit: Emitter, space: Space, address: Operand): number {
  const code = emit.pushAddress(address).op("i32.wrap_i64");
  if (space === "shared" || space === "param")
    loadWord(code, space === "param" ? HEADER.params : HEADER.shared).op("i32.add");
  if (space === "local") code.get(FRAME).op("i32.add").opWith("i32.add", LOCAL_MEMORY_OFFSET);
  return code.keep("i32");
}

function checkParamAccess(op: Decoded, emit: Emitter, address: Operand, bytes: number): void {
  if (address.kind !== "address" || address.base.kind !== "name") return;
  const { symbols } = emit.unit;
  const start = (symbols.addresses.get(address.base.name)?.address ?? 0) + address.offset;
  if (start < 0 || start + bytes > symbols.paramBytes) op.unsupported("a read outside the parameters");
}

function load(op: Decoded, emit: Emitter): void {
  const { type, count, size } = shapeOf(op);
  const [result, address] = operandsOf(op, 2);
  const destinations = op.items(result, count);
  const space = op.pick(["param", "param::entry"]) ? "param" : spaceOf(op, emit, address);
  const strength = op.pick(["volatile", "relaxed", "acquire"]) ? STRONG : PLAIN;
  const bytes = count * size;
  let base = FRAME;
  let offset = 4 * (MAILBOX + DATA);
  if (space === "param") checkParamAccess(op, emit, address, bytes);
  if (space === "param" || (space !== "generic" && !emit.unit.checked))
    [base, offset] = [directAddress(emit, space, address), 0];
  else {
    // Compilers widen a load over padding that nothing wrote, and then ignore that part.
    const used = destinations.flatMap((it, i) => (it.kind === "register" && emit.unit.used.has(it) ? [i] : []));
    const partly = count > 1 && used.length < count;
    emit.sendAddress(0, address);
    emit.perform(({ memory, views: { i32 } }, box, thread) => {
      memory.load(space, box, bytes, box + DATA, thread, partly ? UNUSED : strength);
      if (!partly) return;
      for (const element of used) {
        i32[box + SPARE_ADDRESS] = i32[box] + element * size;
        i32[box + SPARE_ADDRESS + 1] = i32[box + 1];
        memory.load(space, box + SPARE_ADDRESS, size, box + DATA + 8, thread, strength);
      }
    });
  }
  destinations.forEach((destination, i) => {
    emit.code.get(base).access(size < 4 ? `i32.load${8 * size}_u` : `${kindOf(type)}.load`, offset + i * size);
    emit.assign(destination, type);
  });
}

function store(op: Decoded, emit: Emitter): void {
  const { type, count, size } = shapeOf(op);
  const [address, value] = operandsOf(op, 2);
  const space = spaceOf(op, emit, address);
  const semantics = op.pick(["volatile", "relaxed", "release"]);
  const direct = space !== "generic" && !emit.unit.checked;
  const [base, offset] = direct ? [directAddress(emit, space, address), 0] : [FRAME, 4 * (MAILBOX + DATA)];
  op.items(value, count).forEach((item, i) => {
    emit.code.get(base);
    emit.push(item, type).access(size < 4 ? `i32.store${8 * size}` : `${kindOf(type)}.store`, offset + i * size);
  });
  if (direct) return;
  emit.sendAddress(0, address);
  emit.perform(({ memory }, box, thread) => {
    if (semantics === "release") memory.ordering?.fence(thread);
    memory.store(space, box, count * size, box + DATA, thread, semantics ? STRONG : PLAIN);
  });
}

type Update<T> = (old: T, value: T, replacement: T) => T;

const INTEGER_UPDATES: Readonly<Record<string, Update<bigint>>> = {
  add: (old, value) => old + value,
  min: (old, value) => (value < old ? value : old),
  max: (old, value) => (value > old ? value : old),
  and: (old, value) => old & value,
  or: (old, value) => old | value,
  xor: (old, value) => old ^ value,
  inc: (old, limit) => (old >= limit ? 0n : old + 1n),
  dec: (old, limit) => (old === 0n || old > limit ? limit : old - 1n),
  exch: (_, value) => value,
  cas: (old, expected, replacement) => (old === expected ? replacement : old),
};

/** `atom`, and `red`, which has no result. */
function atomic(op: Decoded, emit: Emitter): void {
  const type = op.type([...TYPES, "f16", "f16x2", "bf16", "bf16x2"]);
  const isFloat = type.includes("f");
  const name = op.need(isFloat ? ["add"] : Object.keys(INTEGER_UPDATES));
  const releases = /rel$|release/.test(op.pick(["relaxed", "acquire", "release", "acq_rel"]) ?? "");
  op.ignore(HINTS);
  op.take("noftz");
  const hasResult = op.name === "atom";
  const operands = operandsOf(op, (hasResult ? 3 : 2) + (name === "cas" ? 1 : 0));
  const [address, ...values] = operands.slice(hasResult ? 1 : 0);
  const space = sendLocation(op, emit, address);
  const bytes = bits(type) / 8;
  const lanes = lanesOf(type);
  const { old, first, second, updated } = ATOMIC_MAILBOX;
  for (const [i, value] of values.entries()) emit.send(first + 2 * i, value, type);

  const perform = <T>(codec: Codec<T>, elsewhere: Update<T>, inGlobal = elsewhere): void =>
    emit.perform(({ memory, views }, box, thread) => {
      const update = resolveSpace(space, views.i32[box + 1]) === "global" ? inGlobal : elsewhere;
      if (releases) memory.ordering?.fence(thread);
      memory.load(space, box, bytes, box + old, thread, STRONG);
      for (let lane = 0; lane < lanes; lane++) {
        const read = (word: number): T => codec.read(views, box + word, lane);
        codec.write(views, box + updated, lane, update(read(old), read(first), read(second)));
      }
      memory.store(space, box, bytes, box + updated, thread, STRONG);
    });
  // The units that add f32 in global memory flush subnormals. Shared memory has a loop around an ordinary addition.
  const flush = type === "f32" ? flusher(type) : (value: number): number => value;
  const addFlushed: Update<number> = (a, b) => flush(flush(a) + flush(b));
  if (isFloat) perform(numberCodec(type), (a, b) => a + b, addFlushed);
  else perform(bigintCodec(type), INTEGER_UPDATES[name]);
  if (hasResult) emit.receive(old, operands[0], type);
}

function copyAsync(op: Decoded, emit: Emitter): void {
  op.need(["async"]);
  (op.take("bulk") ? copyBulk : copyPiece)(op, emit);
}

function copyPiece(op: Decoded, emit: Emitter): void {
  const step = op.need(["commit_group", "wait_group", "wait_all", "ca", "cg"]);
  if (step !== "ca" && step !== "cg") {
    const pending = op.operands(step === "wait_group" ? 1 : 0).map((operand) => op.constant(operand))[0] ?? 0;
    emit.perform(({ copies }, _, thread) => {
      if (step !== "wait_group") copies.commit(thread);
      if (step !== "commit_group") copies.wait(thread, pending);
    });
    return;
  }
  op.need(["shared", "shared::cta"]);
  op.need(["global"]);
  op.ignore(HINTS);
  const [to, from, size, extent = size] = operandsOf(op, 3, 4);
  const bytes = op.constant(size);
  if (!(step === "cg" ? [16] : [4, 8, 16]).includes(bytes)) op.invalid(`cannot copy ${bytes} bytes`);
  const isSwitch = extent.kind === "register" && extent.type === "pred";
  emit.sendAddress(0, to);
  emit.sendAddress(2, from);
  emit.send(DATA, extent, isSwitch ? "pred" : "u32");
  emit.perform(({ memory, copies, views }, box, thread) => {
    const given = views.i32[box + DATA] >>> 0;
    copies.add(thread, memory.startCopy(box, box + 2, bytes, isSwitch ? (1 - given) * bytes : given, thread));
  });
}

/** Instructions that only affect timing. */
function hint(op: Decoded): void {
  op.ignore(/./);
}

export const MEMORY: Readonly<Record<string, Handler>> = {
  ld: load,
  ldu: load,
  st: store,
  atom: atomic,
  red: atomic,
  cp: copyAsync,
  membar: fence,
  fence,
  prefetch: hint,
  prefetchu: hint,
  applypriority: hint,
  createpolicy: hint,
  nanosleep: hint,
  griddepcontrol: hint,
  trap: (_, emit) =>
    emit.perform((_context, _box, thread) => {
      throw new Fault(undefined, thread, "the kernel ran a trap instruction");
    }),
};

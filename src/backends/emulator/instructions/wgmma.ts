// Instructions of a warpgroup: `wgmma` and `setmaxnreg`.
import type { Operand } from "../../../compiler/ptx/model.js";
import type { Decoded } from "../decoder.js";
import type { Emitter, Handler } from "../emitter.js";
import { REGISTER_STEP } from "../hopper/register-pool.js";
import { Widener } from "../hopper/tile-product.js";
import { WGMMA_MAILBOX, type WgmmaForm } from "../hopper/wgmma-product.js";
import { shapeOf } from "./matrix.js";

/** The types that may be mixed, the K of their product, and their accumulators' types. */
const FAMILIES = [
  { types: ["f16"], depth: 16, accumulators: ["f32", "f16"] },
  { types: ["bf16"], depth: 16, accumulators: ["f32"] },
  { types: ["tf32"], depth: 8, accumulators: ["f32"] },
  { types: ["e4m3", "e5m2"], depth: 32, accumulators: ["f32", "f16"] },
  { types: ["s8", "u8"], depth: 32, accumulators: ["s32"] },
];

function decodeForm(op: Decoded, emit: Emitter): WgmmaForm {
  const [, columns, depth] = shapeOf(op.need(/^m64n\d+k\d+$/));
  const saturates = op.take("satfinite");
  op.ignore(/^e(4m3|5m2)$/);
  const [accumulatorType, typeA, typeB] = op.instruction.opcode.replace(".satfinite", "").split(".").slice(-3);
  const family = FAMILIES.find(({ types }) => types.includes(typeA) && types.includes(typeB)) ?? op.unsupported();
  const isInteger = accumulatorType === "s32";
  const fitsColumns = columns >= 8 && columns <= 256 && columns % (isInteger && columns > 24 ? 16 : 8) === 0;
  if (!fitsColumns || depth !== family.depth || !family.accumulators.includes(accumulatorType))
    op.invalid("has a shape or a type of sum that does not go with its operands' types");

  const aInRegisters = op.instruction.operands[1]?.kind === "vector";
  const transposable = depth === 16 ? (aInRegisters ? 1 : 2) : 0;
  const [d, , , , ...immediates] = op.operands(isInteger ? 4 : 6 + transposable);
  const [scaleA = 1, scaleB = 1, ...transposes] = immediates.map((operand) => op.constant(operand));
  if (Math.abs(scaleA * scaleB) !== 1 || transposes.some((flag) => flag !== 0 && flag !== 1))
    op.invalid("needs scales of 1 or -1, and transposes of 0 or 1");
  const wordOf = (item: Operand): number =>
    item.kind === "register" && /32|x2/.test(item.type)
      ? emit.unit.slots.of(item) / 4
      : op.invalid("needs 32-bit registers for its sums");
  return {
    columns,
    a: { widener: new Widener(typeA, depth / 8), transposed: transposes.at(-2) === 1 },
    b: { widener: new Widener(typeB, depth / 8), transposed: transposes.at(-1) === 1 },
    aInRegisters,
    accumulatorType,
    sign: scaleA * scaleB,
    saturates,
    accumulators: Int32Array.from(op.items(d, columns / (accumulatorType === "f16" ? 4 : 2)), wordOf),
  };
}

function multiply(op: Decoded, emit: Emitter): void {
  const form = decodeForm(op, emit);
  const [, a, b, accumulates] = op.instruction.operands;
  emit.send(WGMMA_MAILBOX.accumulates, accumulates, "pred");
  emit.send(WGMMA_MAILBOX.b, b, "b64");
  if (form.aInRegisters) emit.sendAll(WGMMA_MAILBOX.a, op.items(a, 4), "b32");
  else emit.send(WGMMA_MAILBOX.a, a, "b64");
  const { instruction } = op;
  const fragments = emit.unit.guard.fragmentsOf(instruction);
  emit.meet({
    kind: "warpgroup",
    run({ hopper, ownKernel, observer }, _box, warp) {
      if (!observer?.skips(instruction)) hopper().warpgroups.multiply(warp, form, fragments, ownKernel);
    },
  });
}

const wgmma: Handler = (op, emit) => {
  emit.needChecks();
  for (const modifier of ["sync", "aligned"]) op.need([modifier]);
  const step = op.need(["mma_async", "fence", "commit_group", "wait_group"]);
  if (step === "mma_async") return multiply(op, emit);
  const [pending] = op.operands(step === "wait_group" ? 1 : 0).map((operand) => op.constant(operand));
  const { fragments } = emit.unit.guard;
  return emit.meet({
    kind: "whole",
    run({ hopper }, _box, warp) {
      const { warpgroups } = hopper();
      if (step === "fence") warpgroups.fence(warp, fragments);
      else if (step === "commit_group") warpgroups.commit(warp);
      else warpgroups.wait(warp, pending);
    },
  });
};

const setMaxRegisters: Handler = (op, emit) => {
  emit.needChecks();
  op.type(["u32"]);
  for (const modifier of ["sync", "aligned"]) op.need([modifier]);
  const grows = op.need(["inc", "dec"]) === "inc";
  const count = op.constant(op.operands(1)[0]);
  if (count < 24 || count > 256 || count % REGISTER_STEP !== 0)
    op.invalid(`needs a multiple of 8 from 24 to 256, got ${count}`);
  emit.meet({
    kind: "whole",
    awaits: ({ hopper }, warp) => (grows ? hopper().registers().shortage(warp, count) : undefined),
    run: ({ hopper }, _box, warp) => hopper().registers().resize(warp, count, grows),
  });
};

export const WARPGROUP: Readonly<Record<string, Handler>> = { wgmma, setmaxnreg: setMaxRegisters };

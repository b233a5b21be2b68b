// `ldmatrix` and `stmatrix`, written from the fragment layouts in the PTX ISA.
import { WARP_SIZE } from "../../../compiler/ptx/targets.js";
import type { Decoded } from "../decoder.js";
import type { Handler } from "../emitter.js";
import { PLAIN } from "../memory.js";
import { sendLocation } from "./memory.js";

/** Mailbox words: after the address, a row and then a fragment of each matrix. */
const ROW = 4;
const FRAGMENTS = 8;

function decodeMove(op: Decoded): { count: number; transposes: boolean } {
  op.type(["b16"]);
  for (const modifier of ["sync", "aligned", "m8n8"]) op.need([modifier]);
  return { count: Number(op.need(["x1", "x2", "x4"])[1]), transposes: op.take("trans") };
}

const loadMatrix: Handler = (op, emit) => {
  const { count, transposes } = decodeMove(op);
  const [result, address] = op.operands(2);
  const space = sendLocation(op, emit, address);
  emit.meet({
    kind: "whole",
    run({ memory, views: { i32, u16 }, stride }, box, warp) {
      // Lane 8m + r names row r of matrix m.
      for (let lane = 0, own = box; lane < 8 * count; lane++, own += stride) {
        memory.load(space, own, 16, own + ROW, warp * WARP_SIZE + lane, PLAIN);
      }
      // Lane 4r + p gets elements 2p and 2p + 1 of row r, or of column r when transposing.
      for (let matrix = 0, rows = box + ROW; matrix < count; matrix++, rows += 8 * stride) {
        for (let lane = 0, to = box + FRAGMENTS + matrix; lane < WARP_SIZE; lane++, to += stride) {
          if (transposes) {
            const upper = 2 * (rows + 2 * (lane & 3) * stride) + (lane >> 2);
            i32[to] = u16[upper] | (u16[upper + 2 * stride] << 16);
          } else i32[to] = i32[rows + (lane >> 2) * stride + (lane & 3)];
        }
      }
    },
  });
  return (after) => after.receiveAll(FRAGMENTS, op.items(result, count), "b32");
};

const storeMatrix: Handler = (op, emit) => {
  const { count, transposes } = decodeMove(op);
  const [address, value] = op.operands(2);
  const space = sendLocation(op, emit, address);
  emit.sendAll(FRAGMENTS, op.items(value, count), "b32");
  emit.meet({
    kind: "whole",
    run({ memory, views: { u16 }, stride }, box, warp) {
      for (let lane = 0, own = box; lane < 8 * count; lane++, own += stride) {
        for (let i = 0; i < 8; i++) {
          const line = transposes ? i : lane & 7;
          const element = transposes ? lane & 7 : i;
          const holder = box + (4 * line + (element >> 1)) * stride;
          u16[2 * (own + ROW) + i] = u16[2 * (holder + FRAGMENTS + (lane >> 3)) + (element & 1)];
        }
        memory.store(space, own, 16, own + ROW, warp * WARP_SIZE + lane, PLAIN);
      }
    },
  });
};

export const MATRIX_MOVES: Readonly<Record<string, Handler>> = { ldmatrix: loadMatrix, stmatrix: storeMatrix };

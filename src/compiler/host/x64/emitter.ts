import type { Program } from "../program.js";
import { Assembler, Label } from "./assembler.js";
import { Avx2Emitter } from "./avx2.js";
import { Avx512Emitter } from "./avx512.js";
import { IntegerEmitter } from "./integers.js";
import { CALLEE_SAVED, CHUNK, MOV_STORE, Places } from "./places.js";

const VZEROUPPER = [0xc5, 0xf8, 0x77];
export const RET = 0xc3;
const PREFETCH = [0x0f, 0x18];
const TO_SECOND_LEVEL = 2;

/** Position-independent code for `void kernel(void *params, void *scratch, size_t chunk)`, System V convention. */
export function emitX64(program: Program): { code: Uint8Array; scratchBytes: number } {
  const asm = new Assembler();
  const places = new Places(asm, program);
  const integers = new IntegerEmitter(asm, places);
  const vectors = new (program.target.emitter === "avx512" ? Avx512Emitter : Avx2Emitter)(
    asm,
    places,
    program.precision,
  );
  /** For each open `if`, where to go when it is over; for each open loop, its top. */
  const labels: Label[] = [];
  const open = (): Label => labels[labels.push(new Label()) - 1];
  const close = (): Label => labels.pop() as Label;

  for (const register of CALLEE_SAVED) asm.push(register);
  for (const instruction of program.instructions) {
    switch (instruction.op) {
      case "chunk":
        asm.op(MOV_STORE, CHUNK, places.of(instruction.to));
        break;
      case "int":
        integers.operation(instruction);
        break;
      case "loadInt":
        integers.loadInt(instruction);
        break;
      case "storeInt":
        integers.storeInt(instruction);
        break;
      case "addressOf":
        integers.addressOf(instruction);
        break;
      case "copy":
        integers.copy(instruction);
        break;
      case "precision":
        vectors.precision = instruction.precision;
        break;
      case "fromInt":
        vectors.fromInt(instruction.to, integers.operand(instruction.sources[0]));
        break;
      case "toInt":
        integers.into(instruction.to, (result) => vectors.toInt(result, instruction.sources[0]));
        break;
      case "anyLane":
        integers.into(instruction.to, (result) => vectors.anyLane(result, instruction.sources[0]));
        break;
      case "vector":
        vectors.operation(instruction);
        break;
      case "load":
        if (instruction.lanes !== undefined) integers.maskLanes(instruction.lanes);
        vectors.load(instruction);
        break;
      case "loadBlocks":
        vectors.loadBlocks(instruction);
        break;
      case "store":
        if (instruction.lanes !== undefined) integers.maskLanes(instruction.lanes);
        vectors.store(instruction);
        break;
      case "prefetch":
        asm.op(PREFETCH, TO_SECOND_LEVEL, places.memory(instruction.at), false);
        break;
      case "if":
        asm.jump(open(), integers.compare(instruction) ^ 1);
        break;
      case "else": {
        const otherwise = close();
        asm.jump(open());
        asm.place(otherwise);
        break;
      }
      case "end":
        asm.place(close());
        break;
      case "do":
        asm.align(16);
        asm.place(open());
        break;
      case "while":
        asm.jump(close(), integers.compare(instruction));
    }
  }
  for (const register of CALLEE_SAVED.toReversed()) asm.pop(register);
  // Dirty upper halves would slow the SSE code that runs next.
  asm.bytes(...VZEROUPPER, RET);
  return { code: asm.finish(), scratchBytes: places.scratchBytes };
}

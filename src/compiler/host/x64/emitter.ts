import type { Instruction, Program } from "../program.js";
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
  const Emitter = program.target.emitter === "avx512" ? Avx512Emitter : Avx2Emitter;
  const vectors = new Emitter(asm, places, program.precision);
  /** For each open `if`, where to go when it is over; for each open loop, its top. */
  const labels: Label[] = [];
  const open = (): Label => labels[labels.push(new Label()) - 1];
  const close = (): Label => labels.pop() as Label;

  const translate = (instruction: Instruction) => {
    if ("lanes" in instruction && instruction.lanes !== undefined) integers.maskLanes(instruction.lanes);
    switch (instruction.op) {
      case "chunk":
        return asm.op(MOV_STORE, CHUNK, places.of(instruction.to));
      case "int":
        return integers.operation(instruction);
      case "loadInt":
        return integers.loadInt(instruction);
      case "storeInt":
        return integers.storeInt(instruction);
      case "addressOf":
        return integers.addressOf(instruction);
      case "copy":
        return integers.copy(instruction);
      case "precision":
        vectors.precision = instruction.precision;
        break;
      case "fromInt":
        return vectors.fromInt(instruction.to, integers.operand(instruction.sources[0]));
      case "toInt":
        return integers.into(instruction.to, (result) => vectors.toInt(result, instruction.sources[0]));
      case "anyLane":
        return integers.into(instruction.to, (result) => vectors.anyLane(result, instruction.sources[0]));
      case "vector":
        return vectors.operation(instruction);
      case "load":
        return vectors.load(instruction);
      case "loadBlocks":
        return vectors.loadBlocks(instruction);
      case "store":
        return vectors.store(instruction);
      case "prefetch":
        return asm.op(PREFETCH, TO_SECOND_LEVEL, places.memory(instruction.at), false);
      case "if":
        return asm.jump(open(), integers.compare(instruction) ^ 1);
      case "else": {
        const otherwise = close();
        asm.jump(open());
        return asm.place(otherwise);
      }
      case "end":
        return asm.place(close());
      case "do":
        asm.align(16);
        return asm.place(open());
      case "while":
        return asm.jump(close(), integers.compare(instruction));
    }
  };

  for (const register of CALLEE_SAVED) asm.push(register);
  for (const instruction of program.instructions) translate(instruction);
  for (const register of CALLEE_SAVED.toReversed()) asm.pop(register);
  // Dirty upper halves would slow the SSE code that runs next.
  asm.bytes(...VZEROUPPER, RET);
  return { code: asm.finish(), scratchBytes: places.scratchBytes };
}

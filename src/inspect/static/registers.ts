import { forEachRead, forEachWrite } from "../../compiler/ptx/analysis.js";
import { bitsOf, type Register } from "../../compiler/ptx/model.js";
import type { Block, Flow } from "../flow.js";

/** What ptxas keeps for itself: the stack pointer, and temporaries. */
const OVERHEAD = 4;

/** Predicates have registers of their own. */
const sizeOf = ({ type }: Register): number => (type === "pred" ? 0 : Math.ceil((bitsOf(type) ?? 32) / 32));

/** The peak register pressure, in 32-bit values. ptxas reorders instructions, so it may need more or fewer. */
export function estimateRegisters({ blocks }: Flow): number {
  const liveIn = blocks.map(() => new Set<Register>());
  // Parameters stay in constant memory, from where instructions read them.
  const free = new Set<Register>();
  for (const instruction of blocks.flatMap(({ instructions }) => instructions))
    if (instruction.opcode.startsWith("ld.param")) forEachWrite(instruction, (register) => free.add(register));

  let most = 0;
  const walkBack = ({ instructions, successors }: Block): Set<Register> => {
    const live = new Set<Register>();
    let size = 0;
    const add = (register: Register): void => {
      if (!live.has(register) && !free.has(register)) size += live.add(register) && sizeOf(register);
    };
    for (const { index } of successors) liveIn[index].forEach(add);
    for (const instruction of instructions.toReversed()) {
      most = Math.max(most, size);
      if (!instruction.guard) forEachWrite(instruction, (it) => (size -= live.delete(it) ? sizeOf(it) : 0));
      forEachRead(instruction, add);
    }
    return live;
  };
  for (let changed = true; changed; ) {
    changed = false;
    for (const block of blocks.toReversed()) {
      const live = walkBack(block);
      changed ||= live.size !== liveIn[block.index].size;
      liveIn[block.index] = live;
    }
  }
  return most + OVERHEAD;
}

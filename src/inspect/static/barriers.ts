// Finds the block-wide barriers that depend on a condition which may differ from thread to thread.
import { forEachRead, forEachWrite } from "../../compiler/ptx/analysis.js";
import { forEachLeafOf, type Instruction, type Register } from "../../compiler/ptx/model.js";
import { printOperand } from "../../compiler/ptx/printer.js";
import { type Block, endsBlock, type Flow } from "../flow.js";

const PER_THREAD = /^%(tid|laneid|warpid|lanemask|clock|globaltimer)/;
/** Instructions whose result differs among threads even if their operands do not. */
const VARYING = /^(atom|elect|activemask|ldmatrix|mma|wgmma|ld\.local)\b/;
const UNIFORM = /^(bar|barrier)\b.*\.red\b/;

/** With a thread count, a barrier is meant for only some warps. */
function isBlockWide({ opcode, operands }: Instruction): boolean {
  if (!/^(bar|barrier)\b/.test(opcode) || /\.(warp|arrive|cluster)\b/.test(opcode)) return false;
  return operands.length === (UNIFORM.test(opcode) ? 3 : 1);
}

export interface SkippedBarrier {
  readonly barrier: Instruction;
  /** The branch that leads some threads past it, or the barrier itself if it has a guard. */
  readonly cause: Instruction;
}

/** Without `.aligned`, threads may come to one barrier by different instructions, as specialised warps do. */
function hasTwin(barrier: Instruction, all: readonly Instruction[]): boolean {
  const nameOf = ({ opcode, operands }: Instruction): string => `${opcode} ${printOperand(operands[0])}`;
  const isAligned = /^bar\.|\.aligned/.test(barrier.opcode);
  return !isAligned && all.some((other) => other !== barrier && nameOf(other) === nameOf(barrier));
}

function varies(instruction: Instruction, varying: ReadonlySet<Register>): boolean {
  let found = VARYING.test(instruction.opcode);
  forEachRead(instruction, (register) => (found ||= varying.has(register)));
  forEachLeafOf("name", instruction.operands, ({ name }) => (found ||= PER_THREAD.test(name)));
  return found;
}

export function skippedBarriers(flow: Flow): SkippedBarrier[] {
  const barriers = flow.blocks.flatMap(({ instructions }) => instructions.filter(isBlockWide));
  if (barriers.length === 0) return [];
  const joins = flow.postDominators();
  /**
   * For each block, the registers that may differ among threads as it starts. It is per block, since compilers reuse
   * names.
   */
  const varyingAt = flow.blocks.map(() => new Set<Register>());
  /** The blocks that only some threads may run, each with a branch that makes it so. */
  const partial = new Map<Block, Instruction>();
  const causes = new Map<Instruction, Instruction>();
  const pending = new Set(flow.blocks);

  const split = (block: Block, branch: Instruction): void => {
    for (const it of flow.between(block, joins[block.index])) {
      if (!partial.has(it)) pending.add(it);
      partial.set(it, partial.get(it) ?? branch);
    }
  };
  for (const block of pending) {
    pending.delete(block);
    const varying = new Set(varyingAt[block.index]);
    for (const instruction of block.instructions) {
      const { guard, opcode } = instruction;
      const isGuarded = guard !== undefined && varying.has(guard.kind === "not" ? guard.register : guard);
      const cause = isGuarded ? instruction : partial.get(block);
      if (cause && isBlockWide(instruction)) causes.set(instruction, cause);
      if (isGuarded && endsBlock(instruction)) split(block, instruction);
      const differs = cause !== undefined || (varies(instruction, varying) && !UNIFORM.test(opcode));
      if (differs || !guard) forEachWrite(instruction, (it) => (differs ? varying.add(it) : varying.delete(it)));
    }
    for (const next of block.successors) {
      const known = varyingAt[next.index];
      const { size } = known;
      for (const register of varying) known.add(register);
      if (known.size > size) pending.add(next);
    }
  }
  return barriers.flatMap((barrier) => {
    const cause = causes.get(barrier);
    return cause && !hasTwin(barrier, barriers) ? [{ barrier, cause }] : [];
  });
}

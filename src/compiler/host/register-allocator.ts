// Register allocation. A value keeps one place for its whole life, and the values of the innermost loops choose first.
import { lastOf, remember } from "../../core/collections.js";
import { type Instruction, type Register, readsOf } from "./program.js";

interface Life {
  /** Instruction i reads at time 2i and writes at 2i + 1, so a result can take the place of a last use. */
  readonly start: number;
  end: number;
  /** How many loops enclose its innermost use. A use in a slow path counts only if the value was made there. */
  depth: number;
}

function livesOf(instructions: readonly Instruction[]): Map<Register, Life> {
  const lives = new Map<Register, Life>();
  const loops: number[] = [];
  /** For each open `if`, when the innermost slow path around its body starts, or zero. */
  const branches = [0];
  const touch = (register: Register, time: number): void => {
    const life = remember(lives, register, () => ({ start: time, end: time, depth: 0 }));
    life.end = Math.max(life.end, time);
    if (life.start >= lastOf(branches)) life.depth = Math.max(life.depth, loops.length);
  };
  instructions.forEach((instruction, index) => {
    for (const register of readsOf(instruction)) touch(register, 2 * index);
    if ("to" in instruction) touch(instruction.to, 2 * index + 1);
    if (instruction.op === "if") branches.push(instruction.isRare ? 2 * index + 1 : lastOf(branches));
    if (instruction.op === "end") branches.pop();
    if (instruction.op === "do") loops.push(2 * index);
    if (instruction.op !== "while") return;
    // What came into the loop is needed again by the next iteration.
    const top = loops.pop() ?? 0;
    for (const life of lives.values()) if (life.start < top && life.end > top) life.end = 2 * index + 1;
  });
  return lives;
}

/** The machine register of each value that gets one. The others live in memory. */
export function allocate(
  instructions: readonly Instruction[],
  available: Readonly<Record<Register["bank"], readonly number[]>>,
): Map<Register, number> {
  const assigned = new Map<Register, number>();
  const tenants = new Map<string, Life[]>();
  const byUrgency = [...livesOf(instructions)].sort(
    ([, a], [, b]) => b.depth - a.depth || a.end - a.start - (b.end - b.start),
  );
  for (const [register, life] of byUrgency) {
    for (const candidate of available[register.bank]) {
      const others = remember(tenants, register.bank + candidate, () => []);
      if (others.some((other) => other.start <= life.end && life.start <= other.end)) continue;
      others.push(life);
      assigned.set(register, candidate);
      break;
    }
  }
  return assigned;
}

// The registers that instructions read and write, dead-code elimination, and the variables that an entry uses.
import { remember } from "../../core/collections.js";
import {
  type Entry,
  forEachLeaf,
  forEachLeafOf,
  type Instruction,
  type Module,
  type Name,
  packVariables,
  type Register,
  type Statement,
  type Variable,
} from "./model.js";

/** Instructions whose first operand is a source register, not a destination. */
const WITHOUT_RESULT = /^(?:(?:bar|barrier)(?!.*\.red\.)|brx|nanosleep|call)\b/;

function hasResult({ opcode, operands }: Instruction): boolean {
  return operands.length > 0 && operands[0].kind !== "address" && !WITHOUT_RESULT.test(opcode);
}

export function forEachWrite(instruction: Instruction, visit: (register: Register) => void): void {
  if (hasResult(instruction)) forEachLeaf("register", instruction.operands[0], visit);
}

export function forEachRead(instruction: Instruction, visit: (register: Register) => void): void {
  if (instruction.guard) forEachLeaf("register", instruction.guard, visit);
  forEachLeafOf("register", instruction.operands, visit, hasResult(instruction) ? 1 : 0);
}

export function instructionsOf(body: readonly Statement[]): Instruction[] {
  return body.filter((statement) => statement.kind === "instruction");
}

/** Drops the instructions that are `pure` and whose results nothing else needs. */
export function removeDeadCode(body: readonly Statement[], pure: ReadonlySet<Statement>): Statement[] {
  const needed = new Set<Register>();
  const dead = new Set<Statement>();
  /** The writers of each register that seem dead so far. The pass runs backwards, so only a loop can revive one. */
  const writers = new Map<Register, Instruction[]>();
  const revived: Instruction[] = [];
  const need = (register: Register): void => {
    if (needed.has(register)) return;
    needed.add(register);
    const own = writers.get(register);
    if (own) revived.push(...own);
  };
  let isLive = false;
  const noteWrite = (register: Register): unknown => (isLive ||= needed.has(register));
  for (let i = body.length - 1; i >= 0; i--) {
    const statement = body[i];
    if (statement.kind !== "instruction") continue;
    isLive = !pure.has(statement);
    if (!isLive) forEachWrite(statement, noteWrite);
    if (isLive) forEachRead(statement, need);
    else {
      dead.add(statement);
      forEachWrite(statement, (register) => remember(writers, register, () => []).push(statement));
    }
  }
  for (const instruction of revived) if (dead.delete(instruction)) forEachRead(instruction, need);
  return body.filter((statement) => !dead.has(statement));
}

/** The variables that an entry refers to, among its own and the module's. */
export function variablesOf(module: Module, entry: Entry): Variable[] {
  const names = new Set<string>();
  for (const { operands } of instructionsOf(entry.body))
    forEachLeafOf("name", operands, ({ name }: Name) => names.add(name));
  const own = new Set([...entry.params, ...entry.variables].map(({ name }) => name));
  const visible = [...module.variables.filter(({ name }) => !own.has(name)), ...entry.variables];
  return visible.filter(({ name }) => names.has(name));
}

export function staticSharedBytes(module: Module, entry: Entry): number {
  return packVariables(variablesOf(module, entry).filter(({ space, count }) => space === "shared" && count !== 0))
    .bytes;
}

// What instructions read and write, and what follows from that.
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

/** Instructions whose first operand is a register, yet not a destination. */
const WITHOUT_RESULT = /^(?:(?:bar|barrier)(?!.*\.red\.)|brx|nanosleep|call)\b/;

export function hasResult({ opcode, operands }: Instruction): boolean {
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
  const need = (register: Register): unknown => needed.add(register);
  let isLive = false;
  const ask = (register: Register): unknown => (isLive ||= needed.has(register));
  const looksDead = (statement: Statement): boolean => {
    if (statement.kind !== "instruction") return false;
    isLive = !pure.has(statement);
    if (!isLive) forEachWrite(statement, ask);
    if (isLive) forEachRead(statement, need);
    return !isLive;
  };
  // One sweep backwards settles all but what goes round a loop.
  let dead = body.toReversed();
  for (let before = Infinity; dead.length < before; dead = dead.filter(looksDead)) before = dead.length;
  const dropped = new Set(dead);
  return body.filter((statement) => !dropped.has(statement));
}

/** The variables that an entry can see and names: its own, and the module's. */
export function variablesOf(module: Module, entry: Entry): Variable[] {
  const names = new Set<string>();
  for (const { operands } of instructionsOf(entry.body))
    forEachLeafOf("name", operands, ({ name }: Name) => names.add(name));
  return [...module.variables, ...entry.variables].filter(({ name }) => names.has(name));
}

export function staticSharedBytes(module: Module, entry: Entry): number {
  return packVariables(variablesOf(module, entry).filter(({ space, count }) => space === "shared" && count !== 0))
    .bytes;
}

import { remember } from "../../core/collections.js";
import {
  bitsOf,
  type Entry,
  forEachLeaf,
  forEachLeafOf,
  type Instruction,
  type Module,
  type Operand,
  type Register,
  type Statement,
  type Variable,
} from "./model.js";

function displacement(offset = 0): string {
  return offset === 0 ? "" : `+${offset}`;
}

// A kernel is mostly printed before V8 has optimised anything, and plain loops cost the least then.
function printList(operands: readonly Operand[], separator = ", "): string {
  let text = "";
  for (let i = 0; i < operands.length; i++) text += (i > 0 ? separator : "") + printOperand(operands[i]);
  return text;
}

export function printOperand(operand: Operand): string {
  switch (operand.kind) {
    case "register":
      return operand.name;
    case "name":
      return operand.name + displacement(operand.offset);
    case "integer":
      return operand.value.toString();
    case "float": {
      const digits = operand.bits.toString(16).toUpperCase();
      return `${operand.width === 32 ? "0f" : "0d"}${digits.padStart(operand.width / 4, "0")}`;
    }
    case "address": {
      const base = printOperand(operand.base) + displacement(operand.offset);
      return operand.rest?.length ? `[${base}, ${printList(operand.rest)}]` : `[${base}]`;
    }
    case "vector":
      return `{${printList(operand.items)}}`;
    case "list":
      return `(${printList(operand.items)})`;
    case "pair":
      return printList(operand.items, "|");
    case "not":
      return `!${operand.register.name}`;
    case "part":
      return `${operand.negated ? "-" : ""}${operand.register.name}${operand.selector ? `.${operand.selector}` : ""}`;
  }
}

export function printInstruction({ guard, opcode, operands }: Instruction): string {
  const head = guard ? `@${printOperand(guard)} ${opcode}` : opcode;
  return operands.length > 0 ? `${head.padEnd(15)} ${printList(operands)};` : `${head};`;
}

function printStatement(statement: Statement): string {
  if (statement.kind === "label")
    return `${statement.name}:${statement.targets ? ` .branchtargets ${statement.targets.join(", ")};` : ""}`;
  if (statement.kind === "comment") return `  // ${statement.text}`;
  return `  ${statement.pragma ? `.pragma "${statement.pragma}"; ` : ""}${printInstruction(statement)}`;
}

function printVariable({ name, space, type, align, count, initial }: Variable): string {
  const values = initial && printList(initial);
  const alignment = 8 * align === bitsOf(type) ? "" : `.align ${align} `;
  if (count === undefined) return `.${space} ${alignment}.${type} ${name}${values ? ` = ${values}` : ""}`;
  const array = `.${space} .align ${align} .${type} ${name}[${count || ""}]${values ? ` = {${values}}` : ""}`;
  return count === 0 ? `.extern ${array}` : array;
}

const isDigitAt = (text: string, index: number): boolean => text[index] >= "0" && text[index] <= "9";

/** Where the number at the end of a name starts. A leading zero is not part of it. */
function numberStart(name: string): number {
  let start = name.length;
  while (isDigitAt(name, start - 1)) start--;
  while (name[start] === "0" && start < name.length - 1) start++;
  return start;
}

interface Family {
  readonly members: Register[];
  highest: number;
  /** Whether all the registers with this prefix have a number, and the same type. */
  isRange: boolean;
}

const newFamily = (): Family => ({ members: [], highest: 0, isRange: true });

/** Declares numbered registers as ranges, `%r<12>`, where all that share a prefix share a type. */
function declareRegisters({ body }: Entry): string[] {
  const used = new Set<Register>();
  const use = (register: Register): unknown => used.add(register);
  body.forEach((statement) => {
    if (statement.kind !== "instruction") return;
    if (statement.guard) forEachLeaf("register", statement.guard, use);
    forEachLeafOf("register", statement.operands, use);
  });
  const families = new Map<string, Family>();
  used.forEach((register) => {
    const { name, type } = register;
    const start = numberStart(name);
    const family = remember(families, name.slice(0, start), newFamily);
    family.members.push(register);
    family.highest = Math.max(family.highest, Number(name.slice(start)));
    family.isRange &&= start < name.length && type === family.members[0].type;
  });
  return [...families].flatMap(([prefix, { members, highest, isRange }]) =>
    isRange
      ? [`  .reg .${members[0].type} ${prefix}<${highest + 1}>;`]
      : [...new Set(members.map(({ name, type }) => `  .reg .${type} ${name};`))],
  );
}

/** The text of a module, and the line on which each body starts. A statement takes one line. */
export function printModule(module: Module): { text: string; firstLines: Map<Entry, number> } {
  const text = [`.version ${(module.isa / 10).toFixed(1)}`, `.target ${module.target}`, ".address_size 64", ""];
  const firstLines = new Map<Entry, number>();
  for (const variable of module.variables) text.push(`${printVariable(variable)};`, "");
  const functions = (module.functions ?? []).map(
    (it) => [`.func${it.results.map((result) => ` (${printVariable(result)})`).join("")}`, it] as const,
  );
  for (const [head, entry] of [...functions, ...module.entries.map((it) => [".visible .entry", it] as const)]) {
    const params = entry.params.map((param, i) => `  ${printVariable(param)}${i < entry.params.length - 1 ? "," : ""}`);
    const directives = Object.entries(entry.directives).map(([name, values]) => `.${name} ${values.join(", ")}`);
    const variables = entry.variables.map((variable) => `  ${printVariable(variable)};`);
    text.push(`${head} ${entry.name}(`, ...params, ")", ...directives, "{");
    text.push(...declareRegisters(entry), ...variables, "");
    firstLines.set(entry, text.length + 1);
    entry.body.forEach((statement) => void text.push(printStatement(statement)));
    text.push("}", "");
  }
  return { text: text.join("\n"), firstLines };
}

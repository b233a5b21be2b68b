// Puts the body of each device function in place of its calls. What they pass in `.param` space goes to local memory.

import {
  bitsOf,
  byteSize,
  type Entry,
  type Instruction,
  type Module,
  moveOpcode,
  named,
  negate,
  type Operand,
  type Statement,
  type Variable,
} from "../../compiler/ptx/model.js";
import { fail } from "../../core/errors.js";

/** Calls that nest can multiply the size of a kernel without bound. */
const MAX_STATEMENTS = 1_000_000;

type Names = ReadonlyMap<string, string>;

function renamed(operand: Operand, names: Names): Operand {
  if (operand.kind === "name") return { ...operand, name: names.get(operand.name) ?? operand.name };
  if (operand.kind === "address") return { ...operand, base: renamed(operand.base, names) as typeof operand.base };
  return operand.kind === "list" ? { ...operand, items: operand.items.map((item) => renamed(item, names)) } : operand;
}

export function inlineCalls(module: Module, entry: Entry): Entry {
  const variables = new Map<string, Variable>();
  const body: Statement[] = [];
  const entryParams = new Set(entry.params.map(({ name }) => name));
  const moduleVariables = new Set(module.variables.map(({ name }) => name));

  const declare = (variable: Variable, name: string): void => {
    // Compilers reuse a name such as `param0` from call to call, with different sizes.
    const earlier = variables.get(name);
    if (earlier && byteSize(earlier) >= byteSize(variable)) return;
    const placement = variable.space === "param" ? ({ space: "local", align: 16 } as const) : {};
    variables.set(name, { ...variable, name, ...placement });
  };

  const call = ({ operands, guard, line }: Instruction, callers: readonly Entry[]): void => {
    const at = operands.findIndex(({ kind }) => kind !== "list");
    const target = operands[at];
    const callee = module.functions?.find(({ name }) => target?.kind === "name" && name === target.name);
    const given = [operands[at - 1], operands[at + 1]].flatMap((list) => (list?.kind === "list" ? list.items : []));
    const formal = callee ? [...callee.results, ...callee.params] : [];
    if (!callee || callers.includes(callee) || given.length !== formal.length || body.length > MAX_STATEMENTS) {
      const what = target?.kind === "name" ? `this call of ${target.name}` : "indirect calls";
      fail(
        "UNSUPPORTED",
        `line ${line}: the emulator does not implement ${what}, only direct ones of functions in the module that do not recurse`,
      );
    }
    const end = `return ${body.length}`;
    if (guard) body.push({ kind: "instruction", opcode: "bra", operands: [named(end)], guard: negate(guard), line });
    const passed = new Map<string, string>();
    const resultLoads: Instruction[] = [];
    for (const [i, param] of formal.entries()) {
      const actual = given[i];
      const isVariable = actual.kind === "name" && variables.has(actual.name);
      const name = isVariable ? actual.name : `${param.name} of ${callee.name}`;
      passed.set(param.name, name);
      if (isVariable) continue;
      // A register or a constant travels through memory of the callee's own.
      declare(param, name);
      const address: Operand = { kind: "address", base: named(name), offset: 0 };
      const type = actual.kind === "float" && bitsOf(param.type) === 32 ? "f32" : param.type;
      const isResult = i < callee.results.length;
      const opcode = moveOpcode(isResult ? "ld.local" : "st.local", { ...param, type });
      if (isResult) resultLoads.push({ kind: "instruction", opcode, operands: [actual, address], line });
      else body.push({ kind: "instruction", opcode, operands: [address, actual], line });
    }
    const returned = `${end} with results`;
    expand(callee, passed, [...callers, callee], returned);
    body.push({ kind: "label", name: returned }, ...resultLoads);
    body.push({ kind: "label", name: end });
  };

  // No function is active twice, so every copy can use the same registers and variables. Labels must differ.
  const expand = (source: Entry, passed: Names, callers: readonly Entry[], end?: string): void => {
    const names = new Map(passed);
    for (const variable of source.variables) {
      const mayClash = end !== undefined || moduleVariables.has(variable.name);
      names.set(variable.name, mayClash ? `${variable.name} of ${source.name}` : variable.name);
      declare(variable, names.get(variable.name) as string);
    }
    for (const it of source.body) if (it.kind === "label" && end) names.set(it.name, `${it.name} before ${end}`);
    const rename = (name: string): string => names.get(name) ?? name;
    for (const statement of source.body) {
      if (statement.kind === "label")
        body.push({ ...statement, name: rename(statement.name), targets: statement.targets?.map(rename) });
      if (statement.kind !== "instruction") continue;
      const { opcode } = statement;
      const operands = statement.operands.map((operand) => renamed(operand, names));
      const passes = operands.some(
        (it) => it.kind === "address" && it.base.kind === "name" && !entryParams.has(it.base.name),
      );
      if (/^call\b/.test(opcode)) call({ ...statement, operands }, callers);
      else if (end && /^ret\b/.test(opcode)) body.push({ ...statement, opcode: "bra", operands: [named(end)] });
      else
        body.push({ ...statement, operands, opcode: passes ? opcode.replace(/\.param(::func)?\b/, ".local") : opcode });
    }
  };

  expand(entry, new Map(), []);
  return { ...entry, variables: [...variables.values()], body };
}

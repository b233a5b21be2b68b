import { fail, messageOf } from "../../core/errors.js";
import { type Code, pushUnsigned, TYPE_CODES, type ValueType } from "./code.js";

export const PAGE_BYTES = 65536;
export const MAX_PAGES = 65536;

interface Signature {
  readonly params: readonly ValueType[];
  readonly results: readonly ValueType[];
}

export interface ModuleSpec {
  /** Functions from the `env` module. They take the first function indices. */
  readonly imports?: Readonly<Record<string, Signature>>;
  /** Imports `env.memory`. A shared one must have been made with `MAX_PAGES` as its maximum. */
  readonly memory?: "shared" | "private";
  /** Exported as `main`. It takes the index after the imports. */
  readonly main: Code;
  /** What `call_indirect` reaches. All have one signature, whose type index is 0. */
  readonly table?: readonly Code[];
}

const SECTIONS = { type: 1, import: 2, function: 3, table: 4, export: 7, element: 9, code: 10 } as const;
const FUNCTION = 0x00;
const MEMORY = 0x02;
const FUNCTION_TYPE = 0x60;
const FUNCTION_REFERENCE = 0x70;
const AT_ZERO = [0x41, 0x00, 0x0b];

function unsigned(value: number): number[] {
  const bytes: number[] = [];
  pushUnsigned(bytes, value);
  return bytes;
}

const sized = (bytes: readonly number[]): number[] => unsigned(bytes.length).concat(bytes);
const text = (name: string): number[] => sized([...Buffer.from(name)]);

function list(items: readonly (readonly number[])[]): number[] {
  const bytes = unsigned(items.length);
  for (const item of items) for (const byte of item) bytes.push(byte);
  return bytes;
}

function functionType({ params, results }: Signature): number[] {
  return [FUNCTION_TYPE, ...[params, results].flatMap((types) => sized(types.map((type) => TYPE_CODES[type])))];
}

export function compileModule({ imports = {}, memory, main, table = [] }: ModuleSpec): WebAssembly.Module {
  const imported = Object.entries(imports);
  const signatures = [table[0] ?? main, main, ...imported.map(([, signature]) => signature)];
  const importEntries = imported.map(([name], i) => [...text("env"), ...text(name), FUNCTION, 2 + i]);
  if (memory) {
    const limits = memory === "shared" ? [3, 0, ...unsigned(MAX_PAGES)] : [0, 0];
    importEntries.push([...text("env"), ...text("memory"), MEMORY, ...limits]);
  }
  const sections: [number, number[][]][] = [
    [SECTIONS.type, signatures.map(functionType)],
    [SECTIONS.import, importEntries],
    [SECTIONS.function, [[1], ...table.map(() => [0])]],
    [SECTIONS.table, [[FUNCTION_REFERENCE, 0, ...unsigned(table.length)]]],
    [SECTIONS.export, [[...text("main"), FUNCTION, imported.length]]],
    [SECTIONS.element, [[0, ...AT_ZERO].concat(list(table.map((_, i) => unsigned(imported.length + 1 + i))))]],
    [SECTIONS.code, [main, ...table].map((code) => sized(code.encode()))],
  ];
  const header = [0x00, 0x61, 0x73, 0x6d, 1, 0, 0, 0];
  const bytes = header.concat(...sections.map(([id, entries]) => [id].concat(sized(list(entries)))));
  try {
    return new WebAssembly.Module(Uint8Array.from(bytes));
  } catch (error) {
    return fail("UNSUPPORTED", `the WebAssembly engine refuses this kernel: ${messageOf(error)}`);
  }
}

import { byteSize, type Module, numberOf, type Operand, type Variable } from "../../compiler/ptx/model.js";
import { printOperand } from "../../compiler/ptx/printer.js";
import { remember } from "../../core/collections.js";
import { fail } from "../../core/errors.js";
import { f32ToBits, f64ToBits } from "../../core/floats.js";
import type { Allocation, Backend, Launcher, SourceLookup } from "../backend.js";
import { compileEntry } from "./compiler.js";
import { bits } from "./decoder.js";
import { inlineCalls } from "./inline-calls.js";
import { type Environment, Machine } from "./machine.js";
import { Symbols } from "./symbols.js";

type AddressOf = (name: string) => number | undefined;

function patternOf(value: Operand, { name, type }: Variable, addressOf: AddressOf): bigint {
  if (value.kind !== "integer" && value.kind !== "float") {
    const address = value.kind === "name" && bits(type) === 64 ? addressOf(value.name) : undefined;
    if (value.kind === "name" && address !== undefined) return BigInt(address + (value.offset ?? 0));
    return fail(
      "UNSUPPORTED",
      `the emulator does not implement ${printOperand(value)} in the initial value of ${name}`,
    );
  }
  const isNarrowed = value.kind === "float" && value.width > bits(type);
  if (isNarrowed && bits(type) < 32)
    fail("UNSUPPORTED", `the emulator does not implement a float in the .${type} ${name}`);
  if (type !== "f32" && type !== "f64" && !isNarrowed) return value.kind === "integer" ? value.value : value.bits;
  const real = numberOf(value);
  return bits(type) === 32 ? BigInt(f32ToBits(real)) : f64ToBits(real);
}

function initialBytes(variable: Variable, addressOf: AddressOf): Uint8Array {
  const size = bits(variable.type) / 8;
  const { initial = [], count = 1, name } = variable;
  if (initial.length > count) fail("INVALID_PTX", `${name} has ${count} elements but ${initial.length} initial values`);
  const patterns = initial.map((value) => patternOf(value, variable, addressOf));
  return Uint8Array.from({ length: size * patterns.length }, (_, i) =>
    Number((patterns[Math.floor(i / size)] >> BigInt(8 * (i % size))) & 0xffn),
  );
}

/** Compiles every entry of a module. Its global variables are allocated on `backend`, and live as long as that. */
export function loadModule(
  module: Module,
  backend: Pick<Backend, "allocate" | "write">,
  environment: Environment,
  sourceOf?: SourceLookup,
): (entry: string) => Launcher {
  const globals = new Map<Variable, Allocation>();
  const addressOf = (variable: Variable): number =>
    remember(globals, variable, () => backend.allocate(byteSize(variable))).address;
  const machines = new Map(
    module.entries.map((declared) => {
      const inlined = inlineCalls(module, declared);
      const entry = environment.observer?.instrument(inlined) ?? inlined;
      const symbols = new Symbols(module, entry, addressOf);
      const program = compileEntry(module, entry, symbols, environment.checker !== undefined);
      return [entry.name, new Machine(program, environment, sourceOf)];
    }),
  );
  const byName = new Map(module.variables.map((variable) => [variable.name, variable]));
  const addressByName = (name: string): number | undefined => {
    const variable = byName.get(name);
    return variable?.space === "global" || variable?.space === "const" ? addressOf(variable) : undefined;
  };
  // A variable that only an initial value names joins the map during this loop.
  for (const [variable, allocation] of globals) {
    const bytes = new Uint8Array(allocation.bytes);
    bytes.set(initialBytes(variable, addressByName));
    backend.write(allocation, 0, bytes);
  }
  return (name) => {
    const machine = machines.get(name) ?? fail("INVALID_ARGUMENT", `the module has no entry named ${name}`);
    return (shape, params) => machine.launch(shape, params);
  };
}

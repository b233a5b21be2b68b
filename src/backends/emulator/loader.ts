import { remember } from "../../core/collections.js";
import { fail } from "../../core/errors.js";
import { bitsToF32, bitsToF64, f32ToBits, f64ToBits } from "../../core/floats.js";
import { byteSize, type Module, type Operand, type Variable } from "../../ptx/model.js";
import type { Backend, Launcher, SourceLookup } from "../backend.js";
import { compileEntry } from "./compiler.js";
import { bits } from "./decoder.js";
import { inlineCalls } from "./inline-calls.js";
import { type Environment, Machine } from "./machine.js";
import { Symbols } from "./symbols.js";

function patternOf(value: Operand, { name, type }: Variable): bigint {
  if (value.kind !== "integer" && value.kind !== "float") {
    return fail("UNSUPPORTED", `the emulator does not implement addresses in the initial value of ${name}`);
  }
  if (type !== "f32" && type !== "f64") return value.kind === "integer" ? value.value : value.bits;
  const real =
    value.kind === "integer"
      ? Number(value.value)
      : value.width === 32
        ? bitsToF32(Number(value.bits))
        : bitsToF64(value.bits);
  return type === "f32" ? BigInt(f32ToBits(real)) : f64ToBits(real);
}

function initialBytes(variable: Variable): Uint8Array {
  const size = bits(variable.type) / 8;
  const { initial = [], count = 1, name } = variable;
  if (initial.length > count) fail("INVALID_PTX", `${name} has ${count} elements but ${initial.length} initial values`);
  const patterns = initial.map((value) => patternOf(value, variable));
  return Uint8Array.from({ length: size * patterns.length }, (_, i) =>
    Number((patterns[Math.floor(i / size)] >> BigInt(8 * (i % size))) & 0xffn),
  );
}

/** Compiles every entry of a module. Its global variables are allocated on `backend`, and live as long as that. */
export function loadModule(
  module: Module,
  backend: Pick<Backend, "allocate" | "zero" | "write">,
  environment: Environment,
  sourceOf?: SourceLookup,
): (entry: string) => Launcher {
  const globals = new Map<Variable, number>();
  const addressOf = (variable: Variable): number =>
    remember(globals, variable, () => {
      const allocation = backend.allocate(byteSize(variable));
      backend.zero(allocation);
      backend.write(allocation, 0, initialBytes(variable));
      return allocation.address;
    });
  const machines = new Map(
    module.entries.map((declared) => {
      const inlined = inlineCalls(module, declared);
      const entry = environment.observer?.instrument(inlined) ?? inlined;
      const program = compileEntry(
        module,
        entry,
        new Symbols(module, entry, addressOf),
        environment.checker !== undefined,
      );
      return [entry.name, new Machine(program, environment, sourceOf)];
    }),
  );
  return (name) => {
    const machine = machines.get(name) ?? fail("INVALID_ARGUMENT", `the module has no entry named ${name}`);
    return (shape, params) => machine.launch(shape, params);
  };
}

// The arguments of a kernel that is inspected on its own: those that the command line gives, and guesses for the rest.
import type { DType } from "../../core/dtypes.js";
import { fail, show } from "../../core/errors.js";
import { formatBytes } from "../../core/integers.js";
import type { Device } from "../../index.js";
import type { Subject } from "../../inspect/index.js";
import type { Resource } from "../../runtime/memory/resource.js";
import { realize } from "../problems/tensors.js";
import { type Argument, TensorWord } from "../problems/words.js";
import { FILL_UP_TO } from "./call.js";

/** The size of a guessed buffer. It can be large, since pages that are never touched cost nothing. */
const BUFFER_BYTES = 2 ** 28;

export interface LaunchFlags {
  readonly kernel?: string;
  readonly grid?: readonly number[];
  readonly block?: readonly number[];
  readonly shared?: number;
}

/** The items named `wanted`, or all if that is undefined. */
export function chooseKernels<T extends { readonly name: string }>(all: readonly T[], wanted?: string): readonly T[] {
  const chosen = all.filter(({ name }) => wanted === undefined || name === wanted);
  if (chosen.length > 0) return chosen;
  const names = all.map(({ name }) => name).join(", ");
  return fail("INVALID_ARGUMENT", `there is no kernel ${show(wanted)} in the file; it has ${names}`);
}

export class Guesses {
  private readonly guessed: string[] = [];
  private readonly buffers: string[] = [];

  constructor(
    readonly device: Device,
    /** Receives the memory that is made, under its parameter's name. */
    private readonly operands: Map<string, Resource>,
  ) {}

  guess<T>(name: string, value: T): T {
    this.guessed.push(`${name} ${value}`);
    return value;
  }

  /** The tensor that the command line names for a pointer, or else a buffer of zeros. */
  memory(name: string, given: Argument | undefined, dtype: DType): Resource {
    if (given !== undefined && !(given instanceof TensorWord))
      fail("INVALID_ARGUMENT", `${name} is a pointer, so it takes a tensor such as @4096x4096, got ${show(given)}`);
    if (!given) this.buffers.push(name);
    const made = given
      ? (realize(this.device, given, name, { dtype, fillUpTo: FILL_UP_TO }, new Map()) as Resource)
      : this.device.alloc(BUFFER_BYTES);
    this.operands.set(this.operands.has(name) ? `${name} (${this.operands.size + 1})` : name, made);
    return made;
  }

  /** Says what was guessed, since the counters depend on it. */
  report(kernel: string, note: (text: string) => void): void {
    const zeros =
      this.buffers.length > 0 ? [`${formatBytes(BUFFER_BYTES)} of zeros for ${this.buffers.join(", ")}`] : [];
    const all = [...this.guessed, ...zeros];
    if (all.length > 0) note(`Guessed for ${kernel}, on which its counters depend: ${all.join("; ")}.`);
  }
}

/** The `run` of a subject that launches each of a file's kernels once. */
export function launchingEach<T extends { readonly name: string }>(
  kernels: readonly T[],
  launch: (kernel: T, guesses: Guesses) => void,
): Subject["run"] {
  return (device, note) => {
    const operands = new Map<string, Resource>();
    for (const kernel of kernels) {
      const guesses = new Guesses(device, operands);
      launch(kernel, guesses);
      guesses.report(kernel.name, note);
    }
    return operands;
  };
}

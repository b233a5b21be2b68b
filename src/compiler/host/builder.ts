import type { Precision } from "../../core/dtypes.js";
import { roundUp } from "../../core/integers.js";
import type { Instruction, Location, Register } from "./program.js";
import { CACHE_LINE_BYTES, type HostTarget, lanesOf } from "./targets.js";

/** Collects the instructions of the host kernel being traced. */
export class Builder {
  readonly instructions: Instruction[] = [];
  scratchBytes = 0;

  constructor(
    readonly target: HostTarget,
    public precision: Precision,
    readonly storesCodes: boolean,
  ) {}

  get lanes(): number {
    return lanesOf(this.target, this.precision);
  }

  emit(instruction: Instruction): void {
    this.instructions.push(instruction);
  }

  /** Emits an instruction that writes a new register. */
  define(bank: Register["bank"], instruction: (to: Register) => Instruction): Register {
    const to: Register = { bank };
    this.emit(instruction(to));
    return to;
  }

  reserve(bytes: number): Location {
    const offset = this.scratchBytes;
    this.scratchBytes += roundUp(bytes, CACHE_LINE_BYTES);
    return { base: "scratch", offset };
  }
}

let active: Builder | undefined;

export function builder(): Builder {
  if (!active) throw new RangeError("host values can be used only while a host kernel is traced");
  return active;
}

/** Traces `body` with lanes of another width. Vectors pass in and out with their bits unchanged. */
export function inPrecision<T>(precision: Precision, body: () => T): T {
  const current = builder();
  const outer = current.precision;
  const switchTo = (next: Precision): void => {
    current.precision = next;
    current.emit({ op: "precision", precision: next });
  };
  switchTo(precision);
  const result = body();
  switchTo(outer);
  return result;
}

export function build(next: Builder, body: () => void): void {
  const outer = active;
  active = next;
  try {
    body();
  } finally {
    active = outer;
  }
}

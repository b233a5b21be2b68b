import type { Precision } from "../../core/dtypes.js";
import { roundUp } from "../../core/integers.js";
import type { Instruction, Location, Register } from "./program.js";
import { CACHE_LINE_BYTES, type HostTarget, lanesOf } from "./targets.js";

/** Collects the instructions of the host kernel being traced. */
export class Builder {
  readonly instructions: Instruction[] = [];
  readonly lanes: number;
  scratchBytes = 0;

  constructor(
    readonly target: HostTarget,
    readonly precision: Precision,
  ) {
    this.lanes = lanesOf(target, precision);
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

export function build(next: Builder, body: () => void): void {
  const outer = active;
  active = next;
  try {
    body();
  } finally {
    active = outer;
  }
}

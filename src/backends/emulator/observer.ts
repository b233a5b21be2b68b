// How the inspector watches a launch. Without an observer none of this is compiled into a kernel.
import type { Entry, Instruction } from "../../compiler/ptx/model.js";
import type { Handler } from "./emitter.js";
import type { Box } from "./hopper/boxes.js";

export interface Observer {
  /** The entry to compile in place of `entry`: the same, with probes among its instructions. */
  instrument(entry: Entry): Entry;
  /** Which of a launch's `count` blocks (or clusters) to run. Each has ended when the next is asked for. */
  select(count: number): Iterable<number>;
  /** Told of the global bytes of each TMA copy. */
  bulkCopy(instruction: Instruction, box: Box, stores: boolean): void;
  /** Whether a `wgmma` or a TMA load may leave its data as it is, this time. It still signals that it is done. */
  skips(instruction: Instruction): boolean;
}

/** An instruction that no PTX text can hold, since it brings its own handler. */
export interface Probe extends Instruction {
  readonly opcode: "probe";
  readonly compile: Handler;
}

export const probe: Handler = (op, emit) =>
  "compile" in op.instruction ? (op.instruction as Probe).compile(op, emit) : op.unsupported();

/** The indices of the blocks (or clusters) that a launch runs. */
export function* selection(count: number, observer: Observer | undefined): Iterable<number> {
  if (observer) yield* observer.select(count);
  else for (let index = 0; index < count; index++) yield index;
}

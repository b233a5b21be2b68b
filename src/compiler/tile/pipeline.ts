import { checkInteger } from "../../core/check.js";
import { range } from "../../core/integers.js";
import { block } from "../dsl/block.js";
import { comment, loop, variable } from "../dsl/control.js";
import { type U32, u32 } from "../dsl/int.js";
import { BOOLEAN, COUNT, checkCall, checkKind, FUNCTION, listOf, optional, record } from "../dsl/signature.js";
import { trace } from "../dsl/trace.js";
import { coerce, INTEGER, OPERAND, VALUE, type Value } from "../dsl/value.js";
import { asyncCopy } from "./async-copy.js";
import type { Deposit } from "./tile-copy.js";

export interface PipelineOptions<R extends Value, S extends Value> {
  /** How many tiles of shared memory the data cycles through: two or more. */
  readonly stages: number;
  readonly steps: U32 | number;
  /** How many parts a stage is consumed in. */
  readonly slices: number;
  /** Whether to hold the next slice in registers while this one is used. It hides shared memory's latency. */
  readonly readAhead: boolean;
  readonly initial: readonly S[];
  /** Starts to fill a stage. It is also called for a few steps past the last, where it must mask its reads. */
  fill(stage: U32, step: U32): Deposit | readonly Deposit[];
  /** Moves one slice of a stage into registers. */
  read(stage: U32, slice: number): readonly R[];
  /** Accumulates one slice into the state. */
  use(registers: readonly R[], state: readonly S[]): readonly S[];
}

const OPTIONS = record({
  stages: COUNT,
  steps: INTEGER,
  slices: COUNT,
  readAhead: optional(BOOLEAN),
  initial: listOf(VALUE),
  fill: FUNCTION,
  read: FUNCTION,
  use: FUNCTION,
});

/**
 * Streams `steps` tiles from global memory through a ring of stages, with one barrier a step, and returns the
 * final state. Afterwards the stages are free for other uses.
 */
export function pipeline<R extends Value, S extends Value>(options: PipelineOptions<R, S>): S[] {
  checkCall("pipeline", arguments, { options: OPTIONS });
  const { slices, readAhead, fill, use } = options;
  const read = (stage: U32, slice: number): readonly R[] => {
    const registers = options.read(stage, slice);
    // Only what is read ahead passes through variables.
    return readAhead ? checkKind("pipeline: what read returns", registers, listOf(VALUE)) : registers;
  };
  const stages = checkInteger("stages", options.stages, 2);
  const isAsync = trace().target.hasAsyncCopy;
  const commit = (deposits: Deposit | readonly Deposit[]): void => {
    for (const deposit of checkKind("pipeline: what fill returns", [deposits].flat(), listOf(FUNCTION))) deposit();
    if (isAsync) asyncCopy.commit();
  };
  const awaitStages = (pending: number): void => {
    if (isAsync) asyncCopy.wait(pending);
    block.sync();
  };

  comment("Fill all stages but one.");
  for (const stage of range(stages - 1)) commit(fill(u32.of(stage), u32.of(stage)));
  awaitStages(stages - 2);

  const state = options.initial.map(variable);
  const ahead = readAhead ? read(u32.of(0), 0).map(variable) : [];
  const reading = variable(u32.of(0));
  const filling = variable(u32.of(stages - 1));
  comment("Main loop.");
  loop(coerce(u32, options.steps), (step) => {
    const stage = reading.get();
    const next = stage.eq(stages - 1).select(u32.of(0), stage.add(1));
    // Every thread finished reading this stage before the barrier that ended the previous step.
    const deposits = fill(filling.get(), step.add(stages - 1));
    const finishStep = (): void => {
      commit(deposits);
      awaitStages(stages - 2);
    };

    let accumulators: readonly S[] = state.map((cell) => cell.get());
    let held: readonly R[] = ahead.map((cell) => cell.get());
    for (const slice of range(slices)) {
      const current = readAhead ? held : read(stage, slice);
      if (readAhead && slice === slices - 1) finishStep();
      if (readAhead) held = slice === slices - 1 ? read(next, 0) : read(stage, slice + 1);
      accumulators = checkKind("pipeline: what use returns", use(current, accumulators), listOf(OPERAND, state.length));
    }
    if (!readAhead) finishStep();

    for (const [i, cell] of state.entries()) cell.set(accumulators[i]);
    for (const [i, cell] of ahead.entries()) cell.set(held[i]);
    filling.set(stage);
    reading.set(next);
  });
  awaitStages(0);
  return state.map((cell) => cell.get());
}

// The ring of stages through which a block's rows come, copied some turns before they are used.
import {
  asyncCopy,
  block,
  elementType,
  type Float,
  type Int,
  loop,
  type Pointer,
  range,
  type U32,
  u32,
  when,
} from "../../../../kernel.js";
import { fetchRows, type Stage } from "./input-rows.js";
import type { StripParams, StripSpec } from "./spec.js";
import { type Share, type Turn, walkOf } from "./walk.js";

export interface Ring {
  /** The stage that stays free until the first turn. */
  readonly spare: Pointer<Float, "shared">;
  /** When `body` starts, the turn's rows have come, and every thread has finished the turn before. */
  forEachTurn(body: (turn: Turn, stage: Stage) => void): void;
}

/** Starts to fill all stages but one. Copies that were started before are complete by the first turn. */
export function startRing(
  spec: StripSpec,
  p: StripParams,
  share: Share,
  memory: Pointer<Int<"u8">, "shared">,
  stageBytes: number,
): Ring {
  const { window, rows, stages } = spec;
  const stageOf = (index: U32): Stage => memory.at(index.rem(stages).mul(stageBytes)).as(elementType(spec.element));
  const { turns, turnAt } = walkOf(p, share, rows);
  const fetch = (index: U32): void => {
    when(index.lt(turns), () => fetchRows(spec, p, share, turnAt(index), stageOf(index)));
    asyncCopy.commit();
  };
  for (const index of range(stages - 1)) fetch(u32.of(index));
  return {
    spare: stageOf(u32.of(stages - 1)).as(elementType(window.precision)),
    forEachTurn: (body) =>
      loop(turns, (index) => {
        const turn = turnAt(index);
        const stage = stageOf(index);
        asyncCopy.wait(stages - 2);
        block.sync();
        fetch(index.add(stages - 1));
        body(turn, stage);
      }),
  };
}

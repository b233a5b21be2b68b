// A block's way down the strips. All their steps are counted in one line, and each block takes an equal stretch of it.
import { type I32, i32, type Pred, type U32, u32, unravel } from "../../../../kernel.js";
import type { StripParams } from "./spec.js";

/**
 * A step, or the lead-in before one. A lead-in stands in the place of the step above, gives no results, and reads
 * only the rows that the next step's windows reach up into. Each strip starts with one, and so does each block.
 */
export interface Turn {
  readonly isLeadIn: Pred;
  readonly image: U32;
  /** Of the output. */
  readonly firstRow: I32;
  readonly firstColumn: U32;
}

/** Where a step's row and column lie in the image. They exist if both the strip and the output reach that far. */
export function pixelOf(p: StripParams, turn: Turn, row: U32, column: U32): { y: U32; x: U32; exists: Pred } {
  const [height, width] = p.depthwise.axes.map(({ output }) => output);
  const y = turn.firstRow.to(u32).add(row);
  const x = turn.firstColumn.add(column);
  return { y, x, exists: column.lt(p.stripColumns).and(x.lt(width)).and(y.lt(height)) };
}

/** What one block takes. */
export interface Share {
  readonly stretch: U32;
  readonly firstChannel: U32;
}

export interface Walk {
  readonly turns: U32;
  turnAt(index: U32): Turn;
}

export function walkOf(p: StripParams, { stretch }: Share, rows: number): Walk {
  const firstStepOf = (index: U32): U32 => index.mul(p.stretchSteps).add(index.min(p.longStretches));
  const turnBefore = (step: U32): U32 => step.add(step.div(p.stripSteps));
  const first = turnBefore(firstStepOf(stretch));
  const last = turnBefore(firstStepOf(stretch.add(1)).sub(1)).add(1);
  return {
    turns: last.sub(first).add(1),
    turnAt(index) {
      const [image, strip, inStrip] = unravel(first.add(index), [p.strips, p.stripTurns]);
      return {
        isLeadIn: index.min(inStrip).eq(0),
        image,
        firstRow: inStrip.to(i32).sub(1).mul(rows),
        firstColumn: strip.mul(p.stripColumns),
      };
    },
  };
}

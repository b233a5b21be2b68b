// A block's walk down the strips. The steps of all strips form one sequence, cut into equal stretches.
import { type I32, i32, type Pred, type U32, u32, unravel } from "../../../../kernel.js";
import type { StripParams } from "./spec.js";

/**
 * A step, or the lead-in before one. A lead-in stands in the place of the step above, gives no results, and reads
 * only the rows that the next step's windows reach up into. Each strip starts with one, and so does each block.
 */
export interface Iteration {
  readonly isLeadIn: Pred;
  readonly image: U32;
  /** In the coordinates of the output. */
  readonly firstRow: I32;
  readonly firstColumn: U32;
}

/** Where a step's row and column lie in the image. They exist if both the strip and the output reach that far. */
export function pixelOf(p: StripParams, iteration: Iteration, row: U32, column: U32): { y: U32; x: U32; exists: Pred } {
  const [height, width] = p.depthwise.axes.map(({ output }) => output);
  const y = iteration.firstRow.to(u32).add(row);
  const x = iteration.firstColumn.add(column);
  return { y, x, exists: column.lt(p.stripColumns).and(x.lt(width)).and(y.lt(height)) };
}

/** One block's stretch of steps and slab of channels. */
export interface BlockWork {
  readonly stretch: U32;
  readonly firstChannel: U32;
}

export function walkOf(p: StripParams, { stretch }: BlockWork, rows: number) {
  const firstStepOf = (index: U32): U32 => index.mul(p.stretchSteps).add(index.min(p.longStretches));
  const iterationBefore = (step: U32): U32 => step.add(step.div(p.stripSteps));
  const first = iterationBefore(firstStepOf(stretch));
  const last = iterationBefore(firstStepOf(stretch.add(1)).sub(1)).add(1);
  return {
    iterations: last.sub(first).add(1),
    iterationAt(index: U32): Iteration {
      const [image, strip, inStrip] = unravel(first.add(index), [p.strips, p.stripIterations]);
      return {
        isLeadIn: index.min(inStrip).eq(0),
        image,
        firstRow: inStrip.to(i32).sub(1).mul(rows),
        firstColumn: strip.mul(p.stripColumns),
      };
    },
  };
}

import { chunked } from "../../../../core/collections.js";
import { type Float, Mma, range, type Type, type U32, u32, type Vec, warp } from "../../../../kernel.js";
import { QUAD_LANES } from "./stage.js";

/** How a warp multiplies. Each lane has two lines, eight apart. */
export interface Core {
  /** The rows of activations that this lane reads. */
  readonly reads: readonly U32[];
  /** How many accumulators a lane has. */
  readonly accumulators: number;
  multiply(weights: readonly Vec<Float>[], x: readonly Vec<Float>[], accumulators: readonly Float[]): readonly Float[];
  /** Each finished sum, with its row and which of the lane's two lines it belongs to. */
  finish(accumulators: readonly Float[]): { readonly row: U32; readonly half: number; readonly sum: Float }[];
}

/** The weights are the 16-row operand of `mma.sync`, so that eight rows of activations are enough to fill the other. */
export function tensorCore(type: Type<Float>, vectors: number): Core {
  const mma = new Mma(type);
  const [group, firstRow] = mma.position;
  const tiles = range(Math.ceil(vectors / Mma.COLUMNS));
  return {
    reads: tiles.map((tile) => group.add(tile * Mma.COLUMNS).rem(vectors)),
    accumulators: 4 * tiles.length,
    multiply(weights, x, accumulators) {
      const [upper, lower] = weights.map((line) => line.to(type).words());
      return chunked(accumulators, 4).flatMap((four, tile) =>
        [0, 2].reduce(
          (sum, i) =>
            mma.multiply([upper[i], lower[i], upper[i + 1], lower[i + 1]], x[tile].words().slice(i, i + 2), sum),
          four,
        ),
      );
    },
    finish: (accumulators) =>
      accumulators.map((sum, i) => ({ row: firstRow.add((i >> 2) * Mma.COLUMNS + (i & 1)), half: (i >> 1) & 1, sum })),
  };
}

export function fmaCore(real: Type<Float>, vectors: number): Core {
  return {
    reads: range(vectors).map((row) => u32.of(row)),
    accumulators: 2 * vectors,
    multiply: (weights, x, accumulators) =>
      accumulators.map((sum, i) => {
        const [line, row] = [weights[i & 1], x[i >> 1]].map((values) => values.to(real).lanes);
        return line.reduce((total, weight, j) => weight.fma(row[j], total), sum);
      }),
    finish: (accumulators) =>
      accumulators.map((sum, i) => ({ row: u32.of(i >> 1), half: i & 1, sum: warp.sum(sum, QUAD_LANES) })),
  };
}

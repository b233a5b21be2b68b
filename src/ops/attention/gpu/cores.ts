// Attention's two warp-level products, A Bᵀ and C += A B, on tensor cores and with FMAs.

import { type RealDType, sizeOf } from "../../../core/dtypes.js";
import {
  elementType,
  type F32,
  type Float,
  type Fragment,
  f32,
  loop,
  type Major,
  Mma,
  range,
  type SharedTile,
  type Type,
  thread,
  Vec,
  warp,
} from "../../../kernel.js";
import {
  columnOf,
  ownRows,
  QUAD,
  quadLane,
  type RegisterTile,
  ROW_STEP,
  SCORE_RUN,
  TileVariable,
  zeros,
} from "./register-tile.js";

type Tile = SharedTile<Float>;

interface Core {
  /** How many neighbouring columns of `accumulate`'s accumulator one lane holds. */
  readonly run: number;
  /**
   * Gives a function from a tile B to A Bᵀ, as in Q Kᵀ. A is the warp's rows of `resident`, and both have `depth`
   * columns. With `inRegisters`, A is loaded once, now, and stays in registers.
   */
  timesTransposed(resident: Tile, depth: number, inRegisters: boolean): (other: Tile) => RegisterTile;
  /** accumulator += weights × tile, as in O += P V. */
  accumulate(accumulator: TileVariable, weights: RegisterTile, tile: Tile): void;
}

/** An accumulator is already laid out as the A operand of the next product, so P only needs converting. */
export function fragmentOf(values: RegisterTile, pair: number, step: number, type: Type<Float>): Fragment {
  return range(4).flatMap((i) => {
    const first = 4 * step + (i & 2);
    return Vec.of(values[2 * pair + (i & 1)].slice(first, first + 2))
      .to(type)
      .words();
  });
}

function tensorCore(type: Type<Float>, rows: number): Core {
  const mma = new Mma(type);
  const product = (initial: RegisterTile, depth: number, a: (step: number) => Fragment[], tile: Tile, major: Major) => {
    const accumulator = initial.map((row) => [...row] as F32[]);
    for (const step of range(depth / mma.depth)) {
      const left = a(step);
      const rights = mma.loadB({ tile, major, start: 0, k: step * mma.depth }, QUAD * accumulator[0].length);
      for (const [j, right] of rights.entries()) {
        for (const [pair, fragment] of left.entries()) {
          const [upper, lower] = accumulator.slice(2 * pair);
          const n = 2 * j;
          const sums = mma.multiply(fragment, right, [upper[n], upper[n + 1], lower[n], lower[n + 1]]);
          [upper[n], upper[n + 1], lower[n], lower[n + 1]] = sums;
        }
      }
    }
    return accumulator;
  };
  return {
    run: SCORE_RUN,
    timesTransposed(resident, depth, inRegisters) {
      const count = ROW_STEP * rows;
      const load = (step: number): Fragment[] =>
        mma.loadA({ tile: resident, major: "k", start: thread.warp.mul(count), k: step * mma.depth }, count);
      const held = inRegisters ? range(depth / mma.depth).map(load) : undefined;
      return (other) => product(zeros(f32, rows, other.rows), depth, (step) => held?.[step] ?? load(step), other, "k");
    },
    accumulate(accumulator, weights, tile) {
      const left = (step: number): Fragment[] => range(rows / 2).map((pair) => fragmentOf(weights, pair, step, type));
      accumulator.set(product(accumulator.get(), tile.rows, left, tile, "mn"));
    },
  };
}

function fmaCore(type: Type<Float>, rows: number): Core {
  const width = 128 / type.bits;
  return {
    run: width,
    timesTransposed: (resident, depth) => (other) => {
      const scores = new TileVariable(zeros(type, rows, other.rows));
      // The swizzle is the same in every panel, so an iteration takes one chunk of each, and works out few addresses.
      loop({ to: resident.panelColumns, step: width }, (k) => {
        const accumulator = scores.get().map((row) => [...row]);
        for (let across = 0; across < depth; across += resident.panelColumns) {
          const left = range(rows).map((r) =>
            resident.at([ownRows(rows)[0], k], [ROW_STEP * r, across]).load(0, { width }),
          );
          for (const n of range(other.rows / QUAD)) {
            const right = other.at([quadLane().mul(SCORE_RUN), k], [columnOf(n), across]).load(0, { width });
            for (const [r, row] of accumulator.entries())
              row[n] = left[r].lanes.reduce((sum, a, i) => a.fma(right.lanes[i], sum), row[n]);
          }
        }
        scores.set(accumulator);
      });
      return scores.get();
    },
    accumulate(result, weights, tile) {
      // In each iteration one lane of the quad broadcasts its weights to the others.
      loop(QUAD, (sourceLane) => {
        const accumulator = result.get().map((row) => [...row]);
        for (const n of range(tile.rows / QUAD)) {
          const factors = weights.map((row) => warp.shuffle(row[n], sourceLane, QUAD));
          for (let first = 0; first < accumulator[0].length; first += width) {
            const place = tile.at([sourceLane.mul(SCORE_RUN), quadLane().mul(width)], [columnOf(n), QUAD * first]);
            for (const [i, value] of place.load(0, { width }).lanes.entries())
              for (const [r, row] of accumulator.entries()) row[first + i] = factors[r].fma(value, row[first + i]);
          }
        }
        result.set(accumulator);
      });
    },
  };
}

/** The core for tiles of `dtype`, where each lane holds `rows` rows. */
export function coreOf(dtype: RealDType, rows: number): Core {
  return (sizeOf(dtype) === 2 ? tensorCore : fmaCore)(elementType(dtype), rows);
}

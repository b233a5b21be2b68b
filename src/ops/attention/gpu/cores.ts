// The two products that attention and its gradients are made of, on tensor cores and with FMAs.
import { type RealDType, sizeOf } from "../../../core/dtypes.js";
import { ceilDiv } from "../../../core/integers.js";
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
import { columnOf, ownRows, QUAD, quadLane, ROW_STEP, SCORE_RUN, type Sheet, SheetVariable, zeros } from "./sheet.js";

export interface Core {
  /** How many neighbouring columns a lane holds of the sums that `accumulate` makes. */
  readonly run: number;
  /**
   * A function that multiplies the warp's rows of `own` by every row of another tile, over `depth` columns. With
   * `holds`, `own` is read once, now, and stays in registers.
   */
  scorer(own: SharedTile<Float>, depth: number, holds: boolean): (other: SharedTile<Float>) => Sheet;
  /** sums += weights × tile. */
  accumulate(sums: SheetVariable, weights: Sheet, tile: SharedTile<Float>): void;
}

/** The sums of two rows of a sheet are already laid out as the A operand of the next product. */
export function fragmentOf(sheet: Sheet, pair: number, step: number, type: Type<Float>): Fragment {
  return range(4).flatMap((i) => {
    const first = 4 * step + (i & 2);
    return Vec.of(sheet[2 * pair + (i & 1)].slice(first, first + 2))
      .to(type)
      .words();
  });
}

function tensorCore(type: Type<Float>, rows: number): Core {
  const mma = new Mma(type);
  const product = (
    initial: Sheet,
    depth: number,
    a: (step: number) => Fragment[],
    tile: SharedTile<Float>,
    major: Major,
  ): Sheet => {
    const sums = initial.map((row) => [...row] as F32[]);
    for (const step of range(depth / mma.depth)) {
      const left = a(step);
      for (const [j, right] of mma
        .loadB({ tile, major, start: 0, k: step * mma.depth }, QUAD * sums[0].length)
        .entries()) {
        for (const [pair, fragment] of left.entries()) {
          const upper = sums[2 * pair];
          const lower = sums[2 * pair + 1];
          const n = 2 * j;
          [upper[n], upper[n + 1], lower[n], lower[n + 1]] = mma.multiply(fragment, right, [
            upper[n],
            upper[n + 1],
            lower[n],
            lower[n + 1],
          ]);
        }
      }
    }
    return sums;
  };
  return {
    run: SCORE_RUN,
    scorer(own, depth, holds) {
      const count = ROW_STEP * rows;
      const load = (step: number): Fragment[] =>
        mma.loadA({ tile: own, major: "k", start: thread.warp.mul(count), k: step * mma.depth }, count);
      const held = holds ? range(depth / mma.depth).map(load) : undefined;
      return (other) => product(zeros(f32, rows, other.rows), depth, (step) => held?.[step] ?? load(step), other, "k");
    },
    accumulate(sums, weights, tile) {
      const left = (step: number): Fragment[] => range(rows / 2).map((pair) => fragmentOf(weights, pair, step, type));
      sums.set(product(sums.get(), tile.rows, left, tile, "mn"));
    },
  };
}

function fmaCore(type: Type<Float>, rows: number): Core {
  const width = 128 / type.bits;
  return {
    run: width,
    scorer: (own, depth) => (other) => {
      const scores = new SheetVariable(zeros(type, rows, other.rows));
      // The swizzle is the same in every panel, so an iteration takes one chunk of each, and works out few addresses.
      loop({ to: own.panelColumns, step: width }, (k) => {
        const sums = scores.get().map((row) => [...row]);
        for (const across of range(ceilDiv(depth, own.panelColumns)).map((panel) => panel * own.panelColumns)) {
          const left = range(rows).map((r) => own.at([ownRows(rows)[0], k], [ROW_STEP * r, across]).load(0, { width }));
          for (const n of range(other.rows / QUAD)) {
            const right = other.at([quadLane().mul(SCORE_RUN), k], [columnOf(n), across]).load(0, { width });
            for (const [r, row] of sums.entries())
              row[n] = left[r].lanes.reduce((sum, a, i) => a.fma(right.lanes[i], sum), row[n]);
          }
        }
        scores.set(sums);
      });
      return scores.get();
    },
    accumulate(result, weights, tile) {
      // Each lane of a quad in turn hands its weights to the others.
      loop(QUAD, (giver) => {
        const sums = result.get().map((row) => [...row]);
        for (const n of range(tile.rows / QUAD)) {
          const factors = weights.map((row) => warp.shuffle(row[n], giver, QUAD));
          for (const first of range(sums[0].length / width).map((i) => i * width)) {
            const place = tile.at([giver.mul(SCORE_RUN), quadLane().mul(width)], [columnOf(n), QUAD * first]);
            for (const [i, value] of place.load(0, { width }).lanes.entries())
              for (const [r, row] of sums.entries()) row[first + i] = factors[r].fma(value, row[first + i]);
          }
        }
        result.set(sums);
      });
    },
  };
}

/** The core for tiles of `dtype`, where each lane holds `rows` rows. */
export function coreOf(dtype: RealDType, rows: number): Core {
  return (sizeOf(dtype) === 2 ? tensorCore : fmaCore)(elementType(dtype), rows);
}

import {
  type HostInt,
  HostPointer,
  type HostTarget,
  IntVariable,
  lanesOf,
  loop,
  VectorVariable,
  when,
} from "../../../compiler/host/index.js";
import { type Precision, sizeOf } from "../../../core/dtypes.js";
import { range } from "../../../core/integers.js";
import { MAX_BLOCK } from "./blocking.js";

/**
 * Elements from row to row. The extra cache line leaves room to overshoot, and keeps rows out of each other's cache
 * sets.
 */
export const PITCH = { strip: MAX_BLOCK.depth + 16, accumulators: MAX_BLOCK.columns + 16 } as const;

/** Up to a register tile's worth of A's rows. */
export interface Strip {
  readonly start: HostPointer;
  /** Elements from one row to the next, and from one depth to the next. */
  readonly rowPitch: number;
  readonly depthPitch: number;
}

export interface StripProduct {
  readonly target: HostTarget;
  readonly precision: Precision;
  readonly strip: Strip;
  readonly rows: HostInt;
  /** A packed block of B. */
  readonly panels: HostPointer;
  readonly columns: HostInt;
  readonly depth: HostInt;
  /** In memory, with rows `PITCH.accumulators` apart. They start from zero where `firstDepth` is zero. */
  readonly accumulators: HostPointer;
  readonly firstDepth: HostInt;
  /** An address to prefetch, and how many bytes it moves on in each iteration. */
  readonly ahead?: { readonly address: IntVariable; readonly step: HostInt };
}

/** The microkernel: a tile of accumulators stays in registers, and each k adds an outer product to it. */
function multiplyRows(product: StripProduct, rows: number): void {
  const { target, precision, strip, panels, columns, depth, accumulators, firstDepth, ahead } = product;
  const lanes = lanesOf(target, precision);
  const size = sizeOf(precision);
  const { vectors } = target.tile;
  const panel = vectors * lanes;
  const depthBytes = strip.depthPitch * size;
  const right = new IntVariable(panels.address);
  const pointerTo = (address: HostInt): HostPointer => HostPointer.from(precision, address);
  loop({ to: columns, step: panel }, (column) => {
    const origin = accumulators.at(column);
    const tile = range(rows * vectors).map((i) => {
      const row = Math.floor(i / vectors);
      const vector = i % vectors;
      return { row, vector, sum: new VectorVariable(0), slot: origin.at(row * PITCH.accumulators + vector * lanes) };
    });
    when(firstDepth.ne(0), () => {
      for (const { sum, slot } of tile) sum.set(slot.load());
    });

    const advance = (from: HostInt, to: HostInt, steps: number): HostInt =>
      loop({ from, to, step: steps * depthBytes }, (left) => {
        for (const k of range(steps)) {
          const b = range(vectors).map((vector) => pointerTo(right).at(k * panel + vector * lanes));
          const loaded = b.map((place) => place.load());
          for (const row of range(rows)) {
            const a = pointerTo(left)
              .at(row * strip.rowPitch + k * strip.depthPitch)
              .splat();
            for (const { sum, vector } of tile.filter((it) => it.row === row)) sum.set(a.fma(loaded[vector], sum));
          }
        }
        right.set(right.add(steps * panel * size));
        if (!ahead || steps === 1) return;
        pointerTo(ahead.address).prefetch();
        ahead.address.set(ahead.address.add(ahead.step));
      });
    const end = strip.start.at(depth.mul(strip.depthPitch)).address;
    advance(advance(strip.start.address, end.sub((target.unroll - 1) * depthBytes), target.unroll), end, 1);
    for (const { sum, slot } of tile) slot.store(sum);
  });
}

export function multiplyStrip(product: StripProduct): void {
  const dispatch = (rows: number): void =>
    rows === 1
      ? multiplyRows(product, 1)
      : when(
          product.rows.eq(rows),
          () => multiplyRows(product, rows),
          () => dispatch(rows - 1),
        );
  dispatch(product.target.tile.rows);
}

// The depthwise stage. A thread keeps a few channels of a run of columns, and slides down them. It reads each row
// once, and carries in its registers what that row adds to the rows of the output below.
import { chunked } from "../../../core/collections.js";
import {
  elementType,
  type Float,
  loop,
  type Pointer,
  range,
  type SharedTile,
  thread,
  u32,
  unravel,
  Vec,
  variable,
} from "../../../kernel.js";
import { applyActivation } from "../../activation.js";
import { stageFilters } from "../../conv/direct/gpu/filters.js";
import { pixelIn, type Stage } from "./input-rows.js";
import { carriedRows, type StripParams, type StripSpec, stripLayout, THREADS } from "./spec.js";
import type { Turn } from "./walk.js";

/** A thread's sums for one row of the output: each channel of its first pixel, then of its second. */
type Sums = readonly Float[];

/**
 * Loads the thread's filters through `staging`, and gives the function that does a turn. The intermediate takes
 * the pixels of one row of the image after another: the first of every run, then the second of each.
 */
export function depthwiseStage(
  spec: StripSpec,
  { depthwise: p }: StripParams,
  staging: Pointer<Float, "shared">,
  intermediate: SharedTile<Float>,
): (turn: Turn, stage: Stage) => void {
  const { window, down, across, rows } = spec;
  const { channels, runs, columns, span, slots } = stripLayout(spec);
  const [{ width }, real, zero] = [window, elementType(window.precision), u32.of(0)];
  const [run, lane] = unravel(thread.x, [window.lanes]);
  const filters = stageFilters(window, p, { memory: staging, threads: THREADS, first: zero, lane });
  // The batch norm's scale goes into the weights, and each sum starts from its shift.
  const affines = filters.affines();
  const weights = range(down.taps).map((row) =>
    range(across.taps).map((column) =>
      filters.weights([zero, u32.of(row), u32.of(column)]).map((weight, i) => affines[i].scale?.mul(weight) ?? weight),
    ),
  );
  const fresh = range(window.run).flatMap(() => affines.map(({ shift }) => shift ?? real.of(0)));
  const carried = range(carriedRows(down)).map(() => fresh.map(variable));

  const readRow = (row: Stage): (readonly Float[])[] =>
    range(span + across.taps - across.stride).map((column) => {
      const pixel = pixelIn(row, spec, run, u32.of(column % span)).at(Math.floor(column / span) * channels);
      return pixel.load(filters.first, { width }).to(real).lanes;
    });
  const addRow = (sums: Sums, pixels: readonly (readonly Float[])[], tap: number): Sums =>
    chunked(sums, width).flatMap((ofPixel, pixel) =>
      ofPixel.map((first, i) =>
        weights[tap].reduce(
          (sum, ofTap, column) => pixels[pixel * across.stride + column][i].fma(ofTap[i], sum),
          first,
        ),
      ),
    );
  const finish = (sum: Float): Float => {
    const value = applyActivation(window.activation, sum);
    // Spare channels meet pointwise weights of zero, which would not cancel an infinity.
    return spec.hasSpareChannels ? filters.first.lt(p.filters).select(value, 0) : value;
  };

  return (turn, stage) =>
    loop({ from: turn.isLeadIn.select(u32.of(rows - carried.length), 0), to: rows }, (row) => {
      let open: Sums[] = [...carried.map((cells) => cells.map((cell) => cell.get())), fresh];
      for (const inner of range(down.stride)) {
        const pixels = readRow(stage.at(row.mul(down.stride * slots * channels)).at(inner * slots * channels));
        open = open.map((sums, below) => {
          const tap = down.taps - (below + 1) * down.stride + inner;
          return tap < 0 ? sums : addRow(sums, pixels, tap);
        });
      }
      const [complete, ...rest] = open;
      for (const [below, cells] of carried.entries()) for (const [i, cell] of cells.entries()) cell.set(rest[below][i]);
      for (const [pixel, values] of chunked(complete.map(finish), width).entries()) {
        const place = intermediate.at([row.mul(columns).add(run), filters.first], [pixel * runs, 0]);
        place.store(0, Vec.of(values).to(intermediate.type));
      }
    });
}

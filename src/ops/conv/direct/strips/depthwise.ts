// The depthwise stage. A thread keeps a few channels of a run of columns, and slides down them. It reads each row
// once, and carries in its registers what that row adds to the rows of the output below.
import { chunked } from "../../../../core/collections.js";
import { finish } from "../../../../engines/epilogue.js";
import {
  elementType,
  type Float,
  loop,
  type Pointer,
  range,
  thread,
  type U32,
  u32,
  unravel,
  variable,
} from "../../../../kernel.js";
import { stageFilters } from "../gpu/filters.js";
import { pixelIn, type Stage } from "./ring.js";
import { carriedRows, type StripParams, type StripSpec, stripShape } from "./spec.js";
import type { BlockWork, Iteration } from "./walk.js";

/** A thread's sums for one row of the output: each channel of its first pixel, then of its second. */
type Accumulators = readonly Float[];

/** Where a thread's values lie in a step's results. `channel` is the first of them. */
export interface Place {
  readonly row: U32;
  readonly run: U32;
  readonly inRun: number;
  readonly channel: U32;
}

/** Receives results. It must ignore places outside the output, and the unfinished rows of a lead-in. */
type Take = (place: Place, values: readonly Float[]) => void;

/** Loads the thread's filters through `staging`, and returns the function that does one iteration. */
export function depthwiseStage(
  spec: StripSpec,
  { depthwise: p }: StripParams,
  { firstChannel }: BlockWork,
  staging: Pointer<Float, "shared">,
): (iteration: Iteration, stage: Stage, take: Take) => void {
  const { window, down, across, threads, rows } = spec;
  const { channels, span, slots } = stripShape(spec);
  const { width } = window;
  const real = elementType(window.precision);
  const zero = u32.of(0);
  const [run, lane] = unravel(thread.x, [window.lanes]);
  const filters = stageFilters(window, p, { memory: staging, threads, first: firstChannel, lane });
  const affines = filters.affines();
  const weights = range(down.taps).map((row) =>
    range(across.taps).map((column) => filters.weights([zero, u32.of(row), u32.of(column)])),
  );
  const fresh = range(window.run * width).map(() => real.of(0));
  const carried = range(carriedRows(down)).map(() => fresh.map(variable));

  const readRow = (row: Stage): (readonly Float[])[] =>
    range(span + across.taps - across.stride).map((column) => {
      const pixel = pixelIn(row, spec, run, u32.of(column % span)).at(Math.floor(column / span) * channels);
      return pixel.load(lane.mul(width), { width }).to(real).lanes;
    });
  const addRow = (sums: Accumulators, pixels: readonly (readonly Float[])[], tap: number): Accumulators =>
    chunked(sums, width).flatMap((ofPixel, pixel) =>
      ofPixel.map((first, i) =>
        weights[tap].reduce(
          (sum, ofTap, column) => pixels[pixel * across.stride + column][i].fma(ofTap[i], sum),
          first,
        ),
      ),
    );

  return (iteration, stage, take) =>
    loop({ from: iteration.isLeadIn.select(u32.of(rows - carried.length), 0), to: rows }, (row) => {
      let open: Accumulators[] = [...carried.map((cells) => cells.map((cell) => cell.get())), fresh];
      for (const inner of range(down.stride)) {
        const pixels = readRow(stage.at(row.mul(down.stride * slots * channels)).at(inner * slots * channels));
        open = open.map((sums, below) => {
          const tap = down.taps - (below + 1) * down.stride + inner;
          return tap < 0 ? sums : addRow(sums, pixels, tap);
        });
      }
      const [complete, ...rest] = open;
      for (const [below, cells] of carried.entries()) for (const [i, cell] of cells.entries()) cell.set(rest[below][i]);
      const results = complete.map((sum, i) => finish(sum, affines[i % width], window.activation));
      for (const [inRun, values] of chunked(results, width).entries())
        take({ row, run, inRun, channel: filters.first }, values);
    });
}

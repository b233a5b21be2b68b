// A pass transforms many lines along one axis. The first also cuts out the tiles, and the last puts them together.

import type { Integer } from "../../../core/arithmetic.js";
import { lastOf } from "../../../core/collections.js";
import type { Precision } from "../../../core/dtypes.js";
import { sizeArguments, sizeParams, spacingOf, strideParams } from "../../../engines/axes.js";
import { type Epilogue, NO_EPILOGUE } from "../../../engines/epilogue.js";
import type { Window } from "../../../engines/gemm/operand.js";
import { elementType, i32, i64, input, output, u32 } from "../../../kernel.js";
import type { View } from "../../../runtime/plan/view.js";
import { epilogueArguments, epilogueParams, epilogueSpec, hasContiguousChannels } from "../epilogue.js";
import { marginOf } from "../loops.js";

export interface Loop {
  readonly size: number;
  /** The loop's strides in the spectrum, the signal and the epilogue's addend. */
  readonly spectrum: number;
  readonly signal?: number;
  readonly addend?: number;
  /** From this coordinate on, the signal has no cells. Default: `size`. */
  readonly limit?: number;
  /** The window that the loop moves, and by how much per iteration. */
  readonly window?: number;
  readonly step?: number;
}

export interface Pass {
  /** From the signal to the spectrum, from the spectrum to itself, or from the spectrum to the signal. */
  readonly kind: "real" | "complex" | "inverse";
  /** This view starts at the real parts. */
  readonly spectrum: View;
  /** How far on the imaginary parts lie. */
  readonly imaginary: number;
  /** The axis that is transformed. It moves the last window. */
  readonly line: Loop;
  /** The other axes. Threads, or lanes, run along the last, which is contiguous in the spectrum and moves no window. */
  readonly loops: readonly Loop[];
  /** `[outer, channels, ...spatial]`. Outside the windows it reads as zero, and is not written. */
  readonly signal?: View;
  readonly windows?: readonly Window[];
  /** What a real pass multiplies the signal by. */
  readonly gain?: number;
  /** Only an inverse pass has an epilogue. Its channels run along the last loop. */
  readonly epilogue?: Epilogue;
}

export type PassSpec = ReturnType<typeof passSpec>;

/** What a kernel is specialised on. A tensor's spacing is along the last loop. */
export function passSpec(pass: Pass) {
  const { kind, spectrum, line, loops, signal, windows = [], epilogue = NO_EPILOGUE } = pass;
  const { addend } = epilogue;
  const lanes = lastOf(loops);
  const describe = ({ dtype }: View, stride = 0) => ({ dtype, spacing: spacingOf(stride) });
  return {
    kind,
    points: line.size,
    precision: spectrum.dtype as Precision,
    /** For each loop, the window that it moves, or −1. */
    moves: loops.map(({ window = -1 }) => window),
    windows: windows.length,
    signal: signal && describe(signal, lanes.signal),
    addend: addend && describe(addend, lanes.addend),
    ...epilogueSpec(epilogue),
    hasDenseChannels: hasContiguousChannels(epilogue),
  };
}

export function passParams(spec: PassSpec) {
  const { moves, signal, addend } = spec;
  const real = elementType(spec.precision);
  const strides = { loops: strideParams(moves.length), line: i64 };
  const bounds = { limit: i32, step: i32 };
  return {
    sizes: sizeParams(moves.length),
    items: u32,
    spectrum: { data: output(real), imaginary: i64, ...strides },
    signal: signal && { data: output(elementType(signal.dtype)), ...strides },
    /** Elements from the signal's address to where every coordinate is zero. Negative in the padding. */
    origin: i64,
    addend: addend && { data: input(elementType(addend.dtype)), ...strides },
    epilogue: epilogueParams(spec, spec.precision),
    windows: Array.from({ length: spec.windows }, () => ({ start: i32, size: i32 })),
    bounds: moves.map((window) => (window < 0 ? undefined : bounds)),
    line: bounds,
    gain: real,
  };
}

export function passArguments(pass: Pass) {
  const { spectrum, imaginary, line, loops, signal, windows = [], gain = 1, epilogue = NO_EPILOGUE } = pass;
  const { addend } = epilogue;
  const strides = (of: "spectrum" | "signal" | "addend") => ({
    loops: loops.map((loop) => loop[of] ?? 0),
    line: line[of] ?? 0,
  });
  const boundsOf = ({ size, limit = size, step = 0 }: Loop) => ({ limit, step });
  return {
    sizes: sizeArguments(loops),
    spectrum: { data: spectrum, imaginary, ...strides("spectrum") },
    signal: signal && { data: signal, ...strides("signal") },
    origin: signal ? windows.reduce((sum, { start }, i) => sum + start * signal.strides[i + 2], 0) : 0,
    addend: addend && { data: addend, ...strides("addend") },
    epilogue: epilogueArguments(epilogue),
    windows,
    bounds: loops.map((loop) => (loop.window === undefined ? undefined : boundsOf(loop))),
    line: boundsOf(line),
    gain,
  };
}

/** How many numbers a line has in the spectrum. */
export function spectrumCells(kind: Pass["kind"], points: number): number {
  return kind === "complex" ? 2 * points : points + 2;
}

interface Placement<I> {
  readonly windows: readonly { readonly start: I; readonly size: I }[];
  readonly bounds: readonly ({ readonly limit: I; readonly step: I } | undefined)[];
  readonly line: { readonly limit: I; readonly step: I };
}

/** Gives for each cell of a line its least distance to the signal's limits, which is negative if it does not exist. */
export function marginsOf<I extends Integer<I>>(
  { moves }: PassSpec,
  { windows, bounds, line }: Placement<I>,
  coordinates: readonly I[],
): (cell: I) => I {
  const positions = windows.map(({ start }) => start);
  let shared = line.limit;
  for (const [i, loop] of bounds.entries()) {
    if (!loop) continue;
    positions[moves[i]] = positions[moves[i]].add(coordinates[i].mul(loop.step));
    shared = shared.min(loop.limit.sub(1).sub(coordinates[i]));
  }
  const last = windows.length - 1;
  for (let i = 0; i < last; i++) shared = shared.min(marginOf(positions[i], windows[i].size));
  const lastCell = line.limit.sub(1);
  return (cell) =>
    marginOf(positions[last].add(cell.mul(line.step)), windows[last].size)
      .min(lastCell.sub(cell))
      .min(shared);
}

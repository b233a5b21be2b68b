import type { Hardware } from "../../../backends/backend.js";
import {
  CACHE_LINE_BYTES,
  type HostInt,
  type HostParamsOf,
  type HostPointer,
  type HostTarget,
  HostVector,
  hostKernel,
  lanesOf,
  loop,
  scratch,
  sweep,
  unravel,
  when,
} from "../../../compiler/host/index.js";
import { lastOf, memoize } from "../../../core/collections.js";
import { sizeOf } from "../../../core/dtypes.js";
import { ceilDiv, range } from "../../../core/integers.js";
import { dot, type Spacing } from "../../../engines/axes.js";
import { finish } from "../../../engines/epilogue.js";
import { sizeOfAxes } from "../../../engines/gemm/operand.js";
import { CPU, forEachItem, hostOf, type Line, launchItems, lineAt } from "../../../engines/host.js";
import { KeptAffine } from "../../../engines/kept-affine.js";
import { u32 } from "../../../kernel.js";
import { type Algorithm, defineAlgorithm } from "../../../runtime/plan/algorithm.js";
import { foldOnHost } from "../epilogue.js";
import { type Complex, complexFft, inverseRealFft, realFft } from "./butterflies.js";
import { marginsOf, type Pass, type PassSpec, passArguments, passParams, passSpec, spectrumCells } from "./pass.js";

/**
 * An item is this many neighbouring lines. They are copied to a block in the first-level cache, a row for each real
 * or imaginary part, so that the butterflies have constant addresses and never meet a bound or a partial vector.
 */
const WIDTH = 32;

type Params = HostParamsOf<ReturnType<typeof passParams>>;

interface Item {
  readonly spec: PassSpec;
  readonly p: Params;
  /** The coordinates of the item's first line. */
  readonly coordinates: readonly HostInt[];
  readonly width: HostInt;
  readonly block: HostPointer;
}

/** Transforms the lines that start at `column`, in place. */
function butterflies({ kind, points }: PassSpec, column: HostPointer): void {
  const row = (index: number): HostPointer => column.at(index * WIDTH);
  const read = (k: number): Complex<HostVector> => ({ re: row(2 * k).load(), im: row(2 * k + 1).load() });
  const write = (k: number, { re, im }: Complex<HostVector>): void => {
    row(2 * k).store(re);
    row(2 * k + 1).store(im);
  };
  if (kind === "complex") complexFft(points, read, write);
  else if (kind === "real") realFft(points, (n) => row(n).load(), write);
  else inverseRealFft(points, read, (n, value) => row(n).store(value));
}

function moveSpectrum({ spec, p, coordinates, width, block }: Item, way: "in" | "out", lanes: number): void {
  const { spectrum } = p;
  const start = spectrum.data.at(dot(coordinates, spectrum.loops));
  const eachRow = (copy: (far: HostPointer, near: HostPointer) => void): void =>
    void loop(spectrumCells(spec.kind, spec.points) / 2, (k) => {
      const re = start.at(k.mul(spectrum.line));
      const rows = block.at(k.mul(2 * WIDTH));
      copy(re, rows);
      copy(re.at(spectrum.imaginary), rows.at(WIDTH));
    });
  const move = (far: HostPointer, near: HostPointer, count?: HostInt): void =>
    way === "in" ? near.store(far.load({ count })) : far.store(near.load(), { count });
  when(
    width.eq(WIDTH),
    () =>
      eachRow((far, near) => {
        for (const vector of range(WIDTH / lanes)) move(far.at(vector * lanes), near.at(vector * lanes));
        // The rows are too many streams for the hardware's prefetcher.
        const line = CACHE_LINE_BYTES / sizeOf(far.dtype);
        for (let ahead = 0; ahead < WIDTH; ahead += line) far.at(WIDTH + ahead).prefetch();
      }),
    () => eachRow((far, near) => sweep(width, (index, count) => move(far.at(index), near.at(index), count))),
  );
}

/** Returns a function that gives the nth cell of all the item's lines. */
function cellsOf(
  tensor: NonNullable<Params["signal"]>,
  { spacing }: { spacing: Spacing },
  coordinates: readonly HostInt[],
): (n: HostInt) => Line {
  const start = tensor.data.at(dot(coordinates, tensor.loops));
  return (n) => lineAt(start.at(n.mul(tensor.line)), spacing, lastOf(tensor.loops));
}

function gather({ spec, p, coordinates, width, block }: Item, cells: (n: HostInt) => Line, lanes: number): void {
  const margin = marginsOf(spec, p, coordinates);
  loop(spec.points, (n) => {
    const row = block.at(n.mul(WIDTH));
    when(
      margin(n).lt(0),
      () => {
        for (const vector of range(WIDTH / lanes)) row.at(vector * lanes).store(HostVector.of(0));
      },
      () => {
        const line = cells(n);
        sweep(width, (index, count) => row.at(index).store(line.load(index, count).mul(p.gain)));
      },
    );
  });
}

function scatter({ spec, p, coordinates, width, block }: Item, cells: (n: HostInt) => Line): void {
  const margin = marginsOf(spec, p, coordinates);
  const folded = new KeptAffine(spec.precision, WIDTH);
  const step = spec.hasDenseChannels ? undefined : 1;
  sweep(width, (index, count) =>
    folded.store(index, foldOnHost(p.epilogue, lastOf(coordinates).add(index), count, step)),
  );
  const addends = p.addend && spec.addend && cellsOf(p.addend, spec.addend, coordinates);
  loop(p.line.limit, (n) => {
    when(margin(n).min(0).eq(0), () => {
      const row = block.at(n.mul(WIDTH));
      const line = cells(n);
      const addend = addends?.(n);
      sweep(width, (index, count) => {
        const sum = row.at(index).load();
        line.store(index, finish(sum, folded.load(index), spec.activation, addend?.load(index, count)), count);
      });
    });
  });
}

const passKernel = memoize((spec: PassSpec, target: HostTarget) => {
  const { kind, points, precision } = spec;
  const lanes = lanesOf(target, precision);
  const params = { ...passParams(spec), length: u32, perChunk: u32 };
  return hostKernel({ name: `fft_${kind}_${points}`, target, precision, params }, (p, chunk) => {
    const block = scratch(precision, spectrumCells(kind, points) * WIDTH);
    forEachItem(chunk, p, (index) => {
      const place = unravel(index, p.sizes);
      const first = lastOf(place).mul(WIDTH);
      const item = { spec, p, block, coordinates: place.with(-1, first), width: p.length.sub(first).min(WIDTH) };
      const cells =
        p.signal &&
        spec.signal &&
        cellsOf({ ...p.signal, data: p.signal.data.at(p.origin) }, spec.signal, item.coordinates);
      if (cells && kind === "real") gather(item, cells, lanes);
      else moveSpectrum(item, "in", lanes);
      loop({ to: item.width, step: lanes }, (column) => butterflies(spec, block.at(column)));
      if (cells && kind === "inverse") scatter(item, cells);
      else moveSpectrum(item, "out", lanes);
    });
  });
});

/** Rough costs in cycles. A launch includes waking the threads; the last three are for one vector. */
const CYCLES = { launch: 10000, item: 150, butterfly: 0.7, move: 4, moveByLane: 20 } as const;

function passCost(pass: Pass, hardware: Hardware): number {
  const { kind, points, precision, signal } = passSpec(pass);
  const { target, threads } = hostOf(hardware);
  const lanes = lanesOf(target, precision);
  const length = lastOf(pass.loops).size;
  const cells = spectrumCells(kind, points);
  const vectors = ceilDiv(length, lanes);
  const moving = (byLane: number): number => vectors * CYCLES.move + byLane * CYCLES.moveByLane;
  const partial = length % lanes === 0 ? 0 : 1;
  const perCell =
    vectors * Math.log2(points) * CYCLES.butterfly +
    moving(partial) +
    moving(signal?.spacing === "strided" ? vectors : partial);
  const cycles = sizeOfAxes(pass.loops.slice(0, -1)) * (cells * perCell + ceilDiv(length, WIDTH) * CYCLES.item);
  return (CYCLES.launch + cycles / threads) / CPU.cyclesPerSecond;
}

export const hostPass: Algorithm<Pass> = defineAlgorithm("fft/host-pass", "cpu", {
  name: "host-fft-pass",
  cost: passCost,
  plan(pass, planner) {
    const lanes = lastOf(pass.loops);
    const loops = pass.loops.with(-1, { ...lanes, size: ceilDiv(lanes.size, WIDTH) });
    const args = { ...passArguments({ ...pass, loops }), length: lanes.size, items: sizeOfAxes(loops) };
    launchItems(planner, passKernel(passSpec(pass), hostOf(planner.hardware).target), 4 * pass.line.size * WIDTH, args);
  },
});

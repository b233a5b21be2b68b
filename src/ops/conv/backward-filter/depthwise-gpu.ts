import { WARP_SIZE } from "../../../compiler/ptx/targets.js";
import { memoize } from "../../../core/collections.js";
import { sizeOf } from "../../../core/dtypes.js";
import { ceilDiv, ceilPowerOfTwo } from "../../../core/integers.js";
import { LAUNCH_SECONDS, offsetOf } from "../../../engines/gpu.js";
import {
  allOf,
  block,
  comment,
  divisor,
  elementType,
  i32,
  i64,
  kernel,
  loop,
  range,
  shared,
  thread,
  u32,
  unravel,
  variable,
  warp,
} from "../../../kernel.js";
import { tapCount } from "../geometry.js";
import type { FilterGradientProblem } from "../problem.js";
import { DEPTHWISE, type DepthwiseSpec, depthwiseParams, describe, hasAdjacentChannels } from "./depthwise.js";
import type { PartialSums } from "./partials.js";

const THREADS = 256;
const WARPS = THREADS / WARP_SIZE;
/** The sums of this many taps fit in a thread's registers. A larger filter takes several blocks. */
const MAX_TAPS = 9;
/** With 16 bytes a lane, this many lanes read a whole cache line. */
const MAX_ACROSS = 8;

interface Mapping {
  /** Filters that one thread takes. */
  readonly width: number;
  /** Neighbouring lanes that take different filters. The rest of a block takes different pixels. */
  readonly across: number;
  readonly taps: number;
}

/** A block sums one part of the pixels, for a few filters and taps. */
const depthwiseKernel = memoize((spec: DepthwiseSpec, { width, across, taps }: Mapping) => {
  const real = elementType(spec.precision);
  const params = { ...depthwiseParams(spec), filterBlocks: divisor, tapBlocks: divisor };
  return kernel({ name: "depthwise_filter_gradient", threads: THREADS, params, minBlocks: 1 }, (p) => {
    const [part, filterBlock, tapBlock] = unravel(block.x, [p.filterBlocks, p.tapBlocks]);
    const firstFilter = filterBlock.mul(across * width);
    const firstTap = tapBlock.mul(taps);
    const column = thread.x.rem(across).mul(width);
    // Filters and taps past the last repeat it. Their sums are never stored.
    const filter = firstFilter.add(column).min(p.filters.sub(width));
    const [xStrides, gradientStrides] = [p.x, p.gradOutput].map(({ strides }) => strides.toSpliced(1, 1));
    const x = p.x.data.at(filter.div(p.multiplier).to(i64).mul(p.x.strides[1]));
    const gradients = p.gradOutput.data.at(filter.to(i64).mul(p.gradOutput.strides[1]));
    const held = range(taps).map((tap) => {
      const coordinates = unravel(firstTap.add(tap).min(p.taps.sub(1)), p.tapSizes);
      const shifts = p.axes.map(({ dilation, before }, i) => coordinates[i].to(i32).mul(dilation).sub(before));
      const offset = shifts.map((shift, i) => shift.to(i64).mul(xStrides[i + 1])).reduce((a, b) => a.add(b));
      return { shifts, offset, sums: range(width).map(() => variable(real.of(0))) };
    });

    const start = part.mul(p.partPixels);
    const end = start.add(p.pixels.sub(start).min(p.partPixels));
    loop({ from: start.add(thread.x.div(across)), to: end, step: THREADS / across }, (pixel) => {
      const [image, ...place] = unravel(pixel, p.pixelSizes);
      const gradient = gradients.load(offsetOf([image, ...place], gradientStrides), { width }).to(real);
      const origin = p.axes.map(({ stride }, i) => place[i].mul(stride.to(u32)));
      const window = x.at(offsetOf([image, ...origin], xStrides));
      for (const { shifts, offset, sums } of held) {
        const mask = allOf(p.axes.map(({ input }, i) => origin[i].add(shifts[i].to(u32)).lt(input)));
        const { lanes } = window.load(offset, { width, mask }).to(real);
        for (const [lane, sum] of sums.entries()) sum.update((it) => lanes[lane].fma(gradient.lanes[lane], it));
      }
    });

    comment("Add up the lanes of each warp, then the warps.");
    const columns = across * width;
    const entries = taps * columns;
    const ofWarps = shared(real, WARPS * entries);
    const own = ofWarps.at(thread.warp.mul(entries).add(column));
    for (const [tap, { sums }] of held.entries()) {
      for (const [lane, sum] of sums.entries()) {
        let total = sum.get();
        for (let distance = across; distance < WARP_SIZE; distance *= 2)
          total = total.add(warp.shuffleXor(total, distance));
        own.store(tap * columns + lane, total, { mask: thread.lane.lt(across) });
      }
    }
    block.sync();
    loop({ from: thread.x, to: entries, step: THREADS }, (entry) => {
      const total = range(WARPS)
        .map((i) => ofWarps.load(entry.add(i * entries)))
        .reduce((a, b) => a.add(b));
      const tap = firstTap.add(entry.div(columns));
      const at = firstFilter.add(entry.rem(columns));
      const offset = offsetOf([part, ...unravel(tap, p.tapSizes), at], p.into.strides);
      p.into.data.store(offset, total.to(p.into.data.type), { mask: tap.lt(p.taps).and(at.lt(p.filters)) });
    });
  });
});

function mappingFor(problem: FilterGradientProblem): Mapping & { filterBlocks: number; tapBlocks: number } {
  const { x, gradOutput } = problem;
  const width = hasAdjacentChannels(problem) ? Math.min(x.widthAlong(1), gradOutput.widthAlong(1)) : 1;
  const vectors = gradOutput.shape[1] / width;
  const across =
    gradOutput.strides[1] === 1 ? Math.min(ceilPowerOfTwo(vectors), width > 1 ? MAX_ACROSS : WARP_SIZE) : 1;
  const tapBlocks = ceilDiv(tapCount(problem.geometry), MAX_TAPS);
  const taps = ceilDiv(tapCount(problem.geometry), tapBlocks);
  return { width, across, taps, filterBlocks: ceilDiv(vectors, across), tapBlocks };
}

/** The final reduction takes about as long as this many more pixels for each thread. */
const REDUCTION_PIXELS = 4;

export const gpuDepthwise: PartialSums = {
  ...DEPTHWISE,
  cost(problem, hardware, into, partPixels) {
    const { width, across, filterBlocks, tapBlocks } = mappingFor(problem);
    const waves = ceilDiv(into.shape[0] * filterBlocks * tapBlocks, hardware.target.multiprocessors);
    // A narrow access takes as many instructions as a wide one.
    const accessBytes = Math.max(width * sizeOf(problem.x.dtype), 8);
    const accesses = 2 * (partPixels * across + REDUCTION_PIXELS * THREADS);
    return LAUNCH_SECONDS + (waves * accesses * accessBytes) / hardware.target.rates.bytes;
  },
  plan(problem, planner, into, partPixels) {
    const { filterBlocks, tapBlocks, ...mapping } = mappingFor(problem);
    const { spec, args } = describe(problem, into, partPixels);
    const blocks = into.shape[0] * filterBlocks * tapBlocks;
    planner.launch(depthwiseKernel(spec, mapping), blocks, { ...args, filterBlocks, tapBlocks });
  },
};

import { WARP_SIZE } from "../../../compiler/ptx/targets.js";
import { memoize } from "../../../core/collections.js";
import { sizeOf } from "../../../core/dtypes.js";
import { ceilDiv, ceilPowerOfTwo, commonAlignment } from "../../../core/integers.js";
import { offsetOf, threadItem } from "../../../engines/gpu.js";
import {
  block,
  elementType,
  exit,
  type Float,
  i32,
  i64,
  input,
  kernel,
  loop,
  loopWhile,
  range,
  thread,
  type U32,
  u32,
  unravel,
  Vec,
  variable,
  warp,
} from "../../../kernel.js";
import type { View } from "../../../runtime/plan/view.js";
import { type Blend, type Blender, type BlendSpec, blendParams, CORNERS, specOf } from "./blend.js";
import { END, planLists } from "./lists.js";
import { cornersOf, describeTable, type TableSpec, tableParams } from "./samples.js";

const THREADS = 256;
const TABLE_THREADS = 128;

/** A thread takes one sample. */
const tableKernel = memoize((spec: TableSpec) =>
  kernel({ name: "deformTable", threads: TABLE_THREADS, params: tableParams(spec) }, (p) => {
    const sample = threadItem(TABLE_THREADS, p.items);
    const entries = cornersOf(
      p,
      unravel(sample, p.sizes).map((it) => it.to(i32)),
      ({ data, strides }, coordinates): Float => data.load(offsetOf(coordinates, strides)).to(p.weights.type),
      (value) => value.to(i32),
    );
    p.corners.store(sample.mul(CORNERS), Vec.of(entries.map(({ corner }) => corner.to(u32))));
    p.neighbours?.store(sample.mul(CORNERS), Vec.of(entries.map(({ neighbour }) => neighbour.to(u32))));
    p.weights.store(sample.mul(CORNERS), Vec.of(entries.map(({ weight }) => weight)));
  }),
);

/** A team of neighbouring threads shares one row. */
interface Team {
  readonly size: number;
  /** Channels in one access. */
  readonly width: number;
}

/** One team for each of `items` rows, whose accesses suit the dtype of `rows`. */
function teamsFor({ channels }: Blend, rows: View, items: number) {
  const width = commonAlignment(16 / sizeOf(rows.dtype), [channels]);
  const size = Math.min(ceilPowerOfTwo(channels / width), WARP_SIZE);
  return { team: { width, size }, items, blocks: ceilDiv(items, THREADS / size) };
}

/** This thread's row, the bounds of its loop over the channels, and a function that finds a row in a dense tensor. */
function shareOf({ size, width }: Team, channels: U32) {
  return {
    item: block.x.mul(THREADS / size).add(thread.x.div(size)),
    own: { from: thread.x.rem(size).mul(width), to: channels, step: size * width },
    startOf: (row: U32) => row.to(i64).mul(channels.to(i64)),
  };
}

const sampleKernel = memoize((spec: BlendSpec, team: Team) =>
  kernel({ name: "deformSample", threads: THREADS, params: blendParams(spec).sample }, (p) => {
    const { item, own, startOf } = shareOf(team, p.channels);
    exit(item.ge(p.items));
    const rows = p.corners.load(item.mul(CORNERS), { width: CORNERS }).lanes.map((row) => p.source.at(startOf(row)));
    const weights = p.weights.load(item.mul(CORNERS), { width: CORNERS });
    loop(own, (channel) => {
      const values = rows.map((row) => row.load(channel, { width: team.width }).to(weights.type));
      const blended = values[0].map((_, lane) => weights.dot(Vec.of(values.map(({ lanes }) => lanes[lane]))));
      p.columns.at(startOf(item)).store(channel, blended.to(p.columns.type));
    });
  }),
);

const weightKernel = memoize((spec: BlendSpec, team: Team) =>
  kernel({ name: "deformWeightsBackward", threads: THREADS, params: blendParams(spec).weightGradients }, (p) => {
    const { item, own, startOf } = shareOf(team, p.channels);
    const real = elementType(spec.precision);
    const { width } = team;
    // Threads past the last sample repeat it, since the reduction needs whole warps.
    const sample = item.min(p.items.sub(1));
    const rows = p.corners.load(sample.mul(CORNERS), { width: CORNERS }).lanes.map((row) => p.source.at(startOf(row)));
    const sums = rows.map(() => variable(real.of(0)));
    loop(own, (channel) => {
      const gradient = p.gradColumns.at(startOf(sample)).load(channel, { width });
      for (const [i, row] of rows.entries())
        sums[i].update((sum) => sum.add(gradient.dot(row.load(channel, { width }).to(real))));
    });
    const totals = sums.map((total) => warp.reduce<Float>(total.get(), (a, b) => a.add(b), team.size));
    p.gradWeights.store(item.mul(CORNERS), Vec.of(totals), { mask: item.lt(p.items).and(own.from.eq(0)) });
  }),
);

const sourceKernel = memoize((spec: BlendSpec, team: Team) => {
  const params = { ...blendParams(spec).sourceGradients, heads: input(u32), next: input(u32) };
  return kernel({ name: "deformSourceBackward", threads: THREADS, params }, (p) => {
    const { item, own, startOf } = shareOf(team, p.channels);
    const { width } = team;
    exit(item.ge(p.items));
    loop(own, (channel) => {
      const entry = variable(p.heads.load(item));
      const sums = range(width).map(() => variable(elementType(spec.precision).of(0)));
      loopWhile(
        () => entry.get().ne(END),
        () => {
          const at = entry.get();
          const weight = p.weights.load(at);
          const { lanes } = p.gradColumns.at(startOf(at.div(CORNERS))).load(channel, { width });
          entry.set(p.next.load(at));
          for (const [lane, total] of sums.entries()) total.update((sum) => lanes[lane].fma(weight, sum));
        },
      );
      p.gradSource.at(startOf(item)).store(channel, Vec.of(sums.map((total) => total.get())));
    });
  });
});

export const gpuBlender: Blender = {
  table(planner, sampling, blend, neighbours) {
    const { spec, args } = describeTable(sampling, blend, neighbours);
    planner.launch(tableKernel(spec), ceilDiv(blend.samples, TABLE_THREADS), { ...args, items: blend.samples });
  },
  sample(planner, blend, columns) {
    const { team, items, blocks } = teamsFor(blend, columns, blend.samples);
    planner.launch(sampleKernel(specOf(blend), team), blocks, { ...blend, columns, items });
  },
  weightGradients(planner, blend, gradColumns, gradWeights) {
    const { team, items, blocks } = teamsFor(blend, blend.source, blend.samples);
    planner.launch(weightKernel(specOf(blend), team), blocks, { ...blend, gradColumns, gradWeights, items });
  },
  sourceGradients(planner, blend, gradColumns, gradSource) {
    const { team, items, blocks } = teamsFor(blend, gradSource, blend.pixels);
    const args = { ...blend, ...planLists(planner, blend), gradColumns, gradSource, items };
    planner.launch(sourceKernel(specOf(blend), team), blocks, args);
  },
};

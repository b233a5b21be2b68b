import {
  firstLanes,
  type HostInt,
  type HostPointer,
  type HostTarget,
  hostKernel,
  IntVariable,
  loop,
  sweep,
  unravel,
  VectorVariable,
  when,
} from "../../../compiler/host/index.js";
import { memoize } from "../../../core/collections.js";
import { ceilDiv, range } from "../../../core/integers.js";
import { dot } from "../../../engines/axes.js";
import { forEachItem, hostOf, launchItems, narrowTarget, sumLanes } from "../../../engines/host.js";
import { COPY, planMap } from "../../../engines/map/index.js";
import { u32 } from "../../../kernel.js";
import { nested } from "../loops.js";
import { type Blender, type BlendSpec, blendParams, CORNERS, specOf } from "./blend.js";
import { cornersOf, describeTable, type TableSpec, tableParams } from "./samples.js";

/** A thread owns this many channels of an image's gradient. */
const SEGMENT = 64;
/** A sample of the table takes about as long as streaming this many elements. */
const TABLE_WEIGHT = 64;

const entriesOf = (table: HostPointer, sample: HostInt): HostPointer[] => {
  const first = table.at(sample.mul(CORNERS));
  return range(CORNERS).map((corner) => first.at(corner));
};

const rowsOf = (p: { source: HostPointer; corners: HostPointer; channels: HostInt }, sample: HostInt): HostPointer[] =>
  entriesOf(p.corners, sample).map((corner) => p.source.at(corner.loadInt().mul(p.channels)));

/** An item is a row of the output. Nested loops over its samples spare each sample five divisions. */
const tableKernel = memoize((spec: TableSpec, target: HostTarget) => {
  const params = { ...tableParams(spec), perChunk: u32 };
  return hostKernel({ name: "deformTable", target, precision: spec.precision, params }, (p, chunk) =>
    forEachItem(chunk, p, (item) => {
      const [height, ...inner] = p.sizes;
      const outer = unravel(item, [height]);
      const next = new IntVariable(inner.reduce((count, size) => count.mul(size), item.mul(CORNERS)));
      nested(loop, inner, (rest: HostInt[]) => {
        const entries = cornersOf(
          p,
          [...outer, ...rest],
          ({ data, strides }, coordinates) => data.at(dot(coordinates, strides)).splat(),
          (value) => value.toInt(),
        );
        const [corners, neighbours, weights] = [p.corners, p.neighbours, p.weights].map((table) => table?.at(next));
        for (const [i, { corner, neighbour, weight }] of entries.entries()) {
          corners?.at(i).storeInt(corner);
          neighbours?.at(i).storeInt(neighbour);
          weights?.at(i).store(weight, { count: 1 });
        }
        next.set(next.add(CORNERS));
      });
    }),
  );
});

const sampleKernel = memoize((spec: BlendSpec, target: HostTarget) => {
  const params = { ...blendParams(spec).sample, perChunk: u32 };
  return hostKernel({ name: "deformSample", target, precision: spec.precision, params }, (p, chunk) =>
    forEachItem(chunk, p, (sample) => {
      const rows = rowsOf(p, sample);
      const weights = entriesOf(p.weights, sample).map((weight) => weight.splat());
      const result = p.columns.at(sample.mul(p.channels));
      sweep(p.channels, (channel, count) => {
        const [first, ...rest] = rows.map((row) => row.at(channel).load({ count }));
        const blended = rest.reduce((sum, value, i) => value.fma(weights[i + 1], sum), first.mul(weights[0]));
        result.at(channel).store(blended, { count });
      });
    }),
  );
});

const weightKernel = memoize((spec: BlendSpec, target: HostTarget) => {
  const params = { ...blendParams(spec).weightGradients, perChunk: u32 };
  return hostKernel({ name: "deformWeightsBackward", target, precision: spec.precision, params }, (p, chunk) =>
    forEachItem(chunk, p, (sample) => {
      const rows = rowsOf(p, sample);
      const gradients = p.gradColumns.at(sample.mul(p.channels));
      const totals = rows.map(() => new VectorVariable(0));
      sweep(p.channels, (channel, count) => {
        const gradient = gradients.at(channel).load({ count });
        const mask = count && firstLanes(count);
        for (const [i, total] of totals.entries()) {
          const sum = rows[i].at(channel).load({ count }).fma(gradient, total);
          total.set(mask?.select(sum, total) ?? sum);
        }
      });
      for (const [i, entry] of entriesOf(p.gradWeights, sample).entries())
        entry.store(sumLanes(totals[i]), { count: 1 });
    }),
  );
});

/** One thread adds all the samples of its channels, in order. */
const sourceKernel = memoize((spec: BlendSpec, target: HostTarget) => {
  const params = { ...blendParams(spec).sourceGradients, perChunk: u32, perImage: u32, segments: u32, pixels: u32 };
  return hostKernel({ name: "deformSourceBackward", target, precision: spec.precision, params }, (p, chunk) =>
    forEachItem(chunk, p, (item) => {
      const [image, segment] = unravel(item, [p.segments]);
      const first = segment.mul(SEGMENT);
      const length = p.channels.sub(first).min(SEGMENT);
      loop({ from: image.mul(p.perImage), to: image.add(1).mul(p.perImage) }, (sample) => {
        const gradients = p.gradColumns.at(sample.mul(p.channels).add(first));
        const weights = entriesOf(p.weights, sample);
        for (const [i, corner] of entriesOf(p.corners, sample).entries()) {
          const row = corner.loadInt();
          when(row.lt(p.pixels), () => {
            const sums = p.gradSource.at(row.mul(p.channels).add(first));
            const weight = weights[i].splat();
            sweep(length, (channel, count) => {
              const at = sums.at(channel);
              at.store(gradients.at(channel).load({ count }).fma(weight, at.load({ count })), { count });
            });
          });
        }
      });
    }),
  );
});

export const hostBlender: Blender = {
  table(planner, sampling, blend, neighbours) {
    const { spec, args } = describeTable(sampling, blend, neighbours);
    const items = blend.images * sampling.axes[0].output;
    const weight = (TABLE_WEIGHT * blend.samples) / Math.max(items, 1);
    launchItems(planner, tableKernel(spec, narrowTarget(planner.hardware)), weight, { ...args, items });
  },
  sample(planner, blend, columns) {
    const kernel = sampleKernel(specOf(blend), hostOf(planner.hardware).target);
    launchItems(planner, kernel, CORNERS * blend.channels, { ...blend, columns, items: blend.samples });
  },
  weightGradients(planner, blend, gradColumns, gradWeights) {
    const kernel = weightKernel(specOf(blend), hostOf(planner.hardware).target);
    const args = { ...blend, gradColumns, gradWeights, items: blend.samples };
    launchItems(planner, kernel, CORNERS * blend.channels, args);
  },
  sourceGradients(planner, blend, gradColumns, gradSource) {
    const segments = ceilDiv(blend.channels, SEGMENT);
    const perImage = blend.samples / Math.max(blend.images, 1);
    const args = { ...blend, gradColumns, gradSource, perImage, segments, items: blend.images * segments };
    planMap(planner, COPY, gradSource, [0]);
    launchItems(planner, sourceKernel(specOf(blend), hostOf(planner.hardware).target), perImage * SEGMENT, args);
  },
};

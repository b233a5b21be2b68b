import {
  firstLanes,
  type HostInt,
  type HostPointer,
  type HostTarget,
  hostKernel,
  loop,
  reduceLanes,
  sweep,
  unravel,
  VectorVariable,
  when,
} from "../../../compiler/host/index.js";
import { memoize } from "../../../core/collections.js";
import { ceilDiv, range } from "../../../core/integers.js";
import { forEachItem, hostOf, share } from "../../../engines/host.js";
import { COPY, planMap } from "../../../engines/map/index.js";
import { u32 } from "../../../kernel.js";
import { type Blender, type BlendSpec, blendParams, CORNERS, specOf } from "./blend.js";

/** A thread owns so many channels of an image's gradient. */
const SEGMENT = 64;

const entriesOf = (table: HostPointer, sample: HostInt): HostPointer[] => {
  const first = table.at(sample.mul(CORNERS));
  return range(CORNERS).map((corner) => first.at(corner));
};

const rowsOf = (p: { source: HostPointer; corners: HostPointer; channels: HostInt }, sample: HostInt): HostPointer[] =>
  entriesOf(p.corners, sample).map((corner) => p.source.at(corner.loadInt().mul(p.channels)));

const sampleKernel = memoize((spec: BlendSpec, target: HostTarget) => {
  const params = { ...blendParams(spec).sample, perChunk: u32 };
  return hostKernel({ name: "deformSample", target, precision: spec.precision, params }, (p, chunk) =>
    forEachItem(chunk, p, (sample) => {
      const rows = rowsOf(p, sample);
      const weights = entriesOf(p.weights, sample).map((weight) => weight.splat());
      const result = p.columns.at(sample.mul(p.channels));
      sweep(p.channels, (channel, count) => {
        const [first, ...rest] = rows.map((row) => row.at(channel).load({ count }));
        result.at(channel).store(
          rest.reduce((sum, value, i) => value.fma(weights[i + 1], sum), first.mul(weights[0])),
          { count },
        );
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
        entry.store(
          reduceLanes(totals[i], (a, b) => a.add(b)),
          { count: 1 },
        );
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
  sample(planner, blend, columns) {
    const { hardware } = planner;
    const items = blend.samples;
    const { chunks, perChunk } = share(hardware, items, CORNERS * blend.channels);
    planner.launchHost(sampleKernel(specOf(blend), hostOf(hardware).target), chunks, {
      ...blend,
      columns,
      items,
      perChunk,
    });
  },
  weightGradients(planner, blend, gradColumns, gradWeights) {
    const { hardware } = planner;
    const items = blend.samples;
    const { chunks, perChunk } = share(hardware, items, CORNERS * blend.channels);
    const args = { ...blend, gradColumns, gradWeights, items, perChunk };
    planner.launchHost(weightKernel(specOf(blend), hostOf(hardware).target), chunks, args);
  },
  sourceGradients(planner, blend, gradColumns, gradSource) {
    const segments = ceilDiv(blend.channels, SEGMENT);
    const perImage = blend.samples / blend.images;
    const items = blend.images * segments;
    const { chunks, perChunk } = share(planner.hardware, items, perImage * SEGMENT);
    const args = { ...blend, gradColumns, gradSource, items, perChunk, perImage, segments };
    planMap(planner, COPY, gradSource, [0]);
    if (items > 0) planner.launchHost(sourceKernel(specOf(blend), hostOf(planner.hardware).target), chunks, args);
  },
};

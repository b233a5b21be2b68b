import { HostInt, lanesOf, sweep } from "../../../../compiler/host/index.js";
import { MAX_BLOCK } from "../../../../engines/gemm/host/blocking.js";
import { forEachRun } from "../../../../engines/gemm/host/runs.js";
import { KeptAffine } from "../../../../engines/kept-affine.js";
import { foldOnHost } from "../../epilogue.js";
import { filterAlongChannels } from "./along-channels.js";
import { bandPitch, filterAlongPixels } from "./along-pixels.js";
import { type Band, countNonFinite, type Destination, forEachBand } from "./band.js";
import { BAND, type HostParams, type HostSpec } from "./spec.js";

/** A separable convolution uses a block of filters as one K block of its product, so the two have the same size. */
export const MAX_FILTERS = MAX_BLOCK.depth;

/** Says where results go. `filter` is the run's first, as the caller counts; `done` is its place in the block. */
export type Locate = (band: Band, run: { readonly filter: HostInt; readonly done: HostInt }) => Destination;

/** Convolves `count` pixels from `first` on, counting through images. */
type FilterBlock = (first: HostInt, count: HostInt, locate: Locate) => void;

/** Readies up to `MAX_FILTERS` filters, numbered as they are packed, by folding their batch norm. */
export function filterBlock(spec: HostSpec, p: HostParams, firstFilter: HostInt, filters: HostInt): FilterBlock {
  const forEachFilterRun = (body: (filter: HostInt, group: HostInt, done: HostInt, length: HostInt) => void): void =>
    forEachRun({ sizes: [p.groups], run: p.groups }, firstFilter, filters, ({ coordinates, done, length }) => {
      const [member, group] = coordinates;
      body(group.mul(p.outputChannels).add(member), group, done, length);
    });

  const folded = new KeptAffine(spec.precision, MAX_FILTERS + lanesOf(spec.target, spec.precision));
  const step = spec.hasDenseChannels ? undefined : p.outputChannels;
  forEachFilterRun((filter, _group, done, length) =>
    sweep(length, (index, count) =>
      folded.store(done.add(index), foldOnHost(p.epilogue, index.mul(p.outputChannels).add(filter), count, step)),
    ),
  );

  const nonFinite = countNonFinite(p);
  const alongPixels = spec.along === "pixels";
  const rowPitch = bandPitch(spec, p, p.axes[spec.spatialRank - 1].output);
  const mostRows = alongPixels ? HostInt.of(BAND.elements).div(rowPitch) : undefined;
  return (first, count, locate) =>
    forEachFilterRun((filter, group, done, length) => {
      const run = { group, length, affine: folded.at(done), weights: p.packed.at(firstFilter.add(done)), nonFinite };
      forEachBand(p, { first, count, mostRows }, (band) =>
        (alongPixels ? filterAlongPixels : filterAlongChannels)(spec, p, band, run, locate(band, { filter, done })),
      );
    });
}

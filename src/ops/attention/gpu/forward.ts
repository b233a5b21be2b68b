// Flash attention. A block keeps a tile of rows, and the keys and values stream past it. Each warp has rows of its
// own, so the warps never exchange anything. With one warp and the keys split, this is the decoding kernel too.
import { memoize } from "../../../core/collections.js";
import { elementType, i32, kernel, u32 } from "../../../kernel.js";
import { attentionParams, type ResultSpec } from "../problem.js";
import { resultParams } from "../results.js";
import { coreOf } from "./cores.js";
import { GRID_PARAMS, RowTile } from "./row-tile.js";
import { elementAt, type GpuSpec } from "./sequence.js";
import { mapSheet, ownRows, SheetVariable, zeros } from "./sheet.js";
import { OnlineSoftmax, Scoring } from "./softmax.js";
import { depthOf, streamTiles, TileRing } from "./tiles.js";
import { heightOf, ringsOf, type Tiling, threadsOf } from "./tilings.js";

export const forwardKernel = memoize((spec: GpuSpec & ResultSpec, tiling: Tiling) => {
  const params = { ...attentionParams(spec), ...resultParams(spec), ...GRID_PARAMS };
  return kernel({ name: "attention_forward", threads: threadsOf(tiling), params, minBlocks: 1 }, (p, target) => {
    const tile = new RowTile(p, spec, [heightOf(tiling), tiling.streamed]);
    const { sequence } = tile;
    const core = coreOf(tiling.dtype, tiling.rows);
    const rings = ringsOf(tiling, target);
    const queries = new TileRing(rings.own, spec.q, p.q.strides[3]);
    const [keys, values] = (["k", "v"] as const).map((of) => new TileRing(rings.streamed, spec[of], p[of].strides[3]));

    queries.fill(u32.of(0), (index) => {
      const row = tile.first.add(index);
      return { pointer: elementAt(p.q, sequence.locate(row)), mask: row.lt(p.rows) };
    });
    const forEachTile = streamTiles(rings.streamed, tile.walk, (stage, start) => {
      keys.fill(stage, (row) => sequence.keyRow("k", start.add(row.to(i32)), tile.keys));
      values.fill(stage, (row) => sequence.keyRow("v", start.add(row.to(i32)), tile.keys));
    });

    tile.checkRanges();

    const rows = ownRows(tiling.rows);
    const scoring = new Scoring(spec, p.scale, true);
    const multiplyQueries = core.scorer(queries.at(), depthOf(spec.q), tiling.holds);
    const softmax = new OnlineSoftmax(scoring, spec, tiling.rows);
    const sums = new SheetVariable(zeros(elementType(spec.precision), tiling.rows, depthOf(spec.v)));
    forEachTile((stage, start) => {
      const { weights, factors } = softmax.step(tile.scores(scoring, multiplyQueries(keys.at(stage)), rows, start));
      sums.set(mapSheet(sums.get(), (sum, r) => sum.mul(factors[r])));
      core.accumulate(sums, weights, values.at(stage));
    });
    tile.afresh().finish(p, spec, softmax, { sums: sums.get(), run: core.run, rows });
  });
});

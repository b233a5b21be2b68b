// FlashAttention-2. A block keeps a tile of queries, and the keys and values stream past it. Each warp has rows of its
// own, so the warps never exchange anything. With one warp and split keys, this is the flash decoding kernel too.

import { memoize } from "../../../core/collections.js";
import { elementType, kernel, u32 } from "../../../kernel.js";
import { attentionParams } from "../problem.js";
import { type ResultSpec, resultParams } from "../results.js";
import { coreOf } from "./cores.js";
import { GRID_PARAMS, QueryTile } from "./query-tile.js";
import { mapTile, ownRows, TileVariable, zeros } from "./register-tile.js";
import { elementAt, type GpuSpec } from "./sequence.js";
import { depthOf, TileRing } from "./shared-tiles.js";
import { OnlineSoftmax, Scoring } from "./softmax.js";
import { heightOf, ringsOf, type Tiling, threadsOf } from "./tilings.js";

export const forwardKernel = memoize((spec: GpuSpec & ResultSpec, tiling: Tiling) => {
  const params = { ...attentionParams(spec), ...resultParams(spec), ...GRID_PARAMS };
  return kernel({ name: "attention_forward", threads: threadsOf(tiling), params, minBlocks: 1 }, (p, target) => {
    const tile = new QueryTile(p, spec, [heightOf(tiling), tiling.streamed]);
    const { sequence } = tile;
    const core = coreOf(tiling.dtype, tiling.rows);
    const rings = ringsOf(tiling, target);
    const queries = new TileRing(rings.resident, spec.q, p.q.strides[3]);
    const { keys, values, start: startTiles } = tile.keyStream(rings.streamed);

    queries.fill(u32.of(0), (index) => {
      const row = tile.first.add(index);
      return { pointer: elementAt(p.q, sequence.locate(row)), mask: row.lt(p.rows) };
    });
    const forEachTile = startTiles();
    tile.checkRanges();

    const rows = ownRows(tiling.rows);
    const scoring = new Scoring(spec, p, true);
    const multiplyQueries = core.timesTransposed(queries.at(), depthOf(spec.q), tiling.holds);
    const softmax = new OnlineSoftmax(scoring, spec, tiling.rows);
    const output = new TileVariable(zeros(elementType(spec.precision), tiling.rows, depthOf(spec.v)));
    forEachTile((stage, start) => {
      // S = scale · Q Kᵀ, masked
      const scores = tile.scores(scoring, multiplyQueries(keys.at(stage)), rows, start);
      const { weights, corrections } = softmax.step(scores);
      // O = e^(m_old − m) O + P V
      output.set(mapTile(output.get(), (sum, r) => sum.mul(corrections[r])));
      core.accumulate(output, weights, values.at(stage));
    });
    tile.recomputed().epilogue(p, spec, softmax, { accumulator: output.get(), run: core.run, rows });
  });
});

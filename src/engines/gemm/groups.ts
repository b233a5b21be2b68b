// In a grouped product only the device knows where each group's rows end. So a first launch lists the tiles' rows, and
// the product is launched for the most tiles that there could be.

import * as host from "../../compiler/host/index.js";
import { lazy, memoize } from "../../core/collections.js";
import { ceilDiv } from "../../core/integers.js";
import {
  type ConstPointer,
  divisor,
  i32,
  i64,
  input,
  kernel,
  loop,
  output,
  range,
  type U32,
  u32,
  Vec,
  variable,
} from "../../kernel.js";
import type { Planner } from "../../runtime/plan/planner.js";
import type { View } from "../../runtime/plan/view.js";
import { offsetOf, threadItem } from "../gpu.js";
import { narrowTarget } from "../host.js";
import type { GemmProblem } from "./problem.js";

type Rows = Pick<GemmProblem, "m" | "groups">;

const THREADS = 128;
/** An entry of the list holds a group, its tile's first row and the group's end. Padding lets one access load it. */
const ROW_TILE_WORDS = 4;

/** The most tiles of `rows` rows that one batch may need along M. */
export function rowTileCount({ m, groups }: Rows, rows: number): number {
  if (!groups) return ceilDiv(m, rows);
  // At worst each group starts with a tile of one row.
  const busy = Math.min(groups.count, m);
  return busy + Math.floor((m - busy) / rows);
}

/** The most tiles of this size that all the batches and parts of a product may need. */
export function tileCount(problem: GemmProblem, { rows, columns }: { rows: number; columns: number }): number {
  return problem.parts * problem.batches * rowTileCount(problem, rows) * ceilDiv(problem.n, columns);
}

const PARAMS = { ends: input(i32), endStride: i64, groups: u32, m: i32, rows: divisor, tiles: u32, list: output(u32) };

const listKernel = lazy(() =>
  kernel({ name: "listRowTiles", threads: THREADS, params: PARAMS }, (p) => {
    const tile = threadItem(THREADS, p.tiles);
    const start = variable(u32.of(0));
    const before = variable(u32.of(0));
    const entry = range(ROW_TILE_WORDS).map(() => variable(u32.of(0)));
    loop(p.groups, (group) => {
      // An end that goes backwards makes an empty group, and none may lie past the last row.
      const end = p.ends
        .load(offsetOf([group], [p.endStride]))
        .min(p.m)
        .max(0)
        .to(u32)
        .max(start.get());
      const tiles = end.sub(start.get()).add(p.rows.value).sub(1).div(p.rows);
      const place = tile.sub(before.get());
      for (const [i, word] of [group, place.mul(p.rows.value).add(start.get()), end].entries())
        entry[i].update((known) => place.lt(tiles).select(word, known));
      start.set(end);
      before.update((count) => count.add(tiles));
    });
    p.list.store(offsetOf([tile], [ROW_TILE_WORDS]), Vec.of(entry.map((word) => word.get())));
  }),
);

const hostListKernel = memoize((target: host.HostTarget) =>
  host.hostKernel({ name: "listRowTiles", target, precision: "f32", params: PARAMS }, (p) => {
    const next = new host.IntVariable(0);
    const start = new host.IntVariable(0);
    host.loop(p.groups, (group) => {
      const end = p.ends.at(group.mul(p.endStride)).loadInt().min(p.m).max(start);
      host.loop({ from: start, to: end, step: p.rows }, (first) => {
        for (const [i, word] of [group, first, end].entries()) p.list.at(next.add(i)).storeInt(word);
        next.set(next.add(ROW_TILE_WORDS));
      });
      start.set(end);
    });
    host.loop({ from: next, to: p.tiles.mul(ROW_TILE_WORDS) }, (word) => p.list.at(word).storeInt(0));
  }),
);

/** Plans the list of row tiles, if the product is grouped. Spare entries have no rows. */
export function planRowTiles(problem: Rows, rows: number, planner: Planner): View | undefined {
  const { groups: ends, m } = problem;
  const tiles = rowTileCount(problem, rows);
  if (!ends) return undefined;
  const list = planner.scratch({ shape: [tiles, ROW_TILE_WORDS], dtype: "u32" });
  const args = { ends, endStride: ends.strides[0], groups: ends.count, m, rows, tiles, list };
  if (planner.hardware.host)
    planner.launchHost(hostListKernel(narrowTarget(planner.hardware)), Math.min(tiles, 1), args);
  else planner.launch(listKernel(), ceilDiv(tiles, THREADS), args);
  return list;
}

export function rowTileAt(list: ConstPointer<U32>, tile: U32): { group: U32; firstRow: U32; endRow: U32 } {
  const [group, firstRow, endRow] = list.load(offsetOf([tile], [ROW_TILE_WORDS]), { width: ROW_TILE_WORDS }).lanes;
  return { group, firstRow, endRow };
}

export function hostRowTileAt(list: host.HostPointer, tile: host.HostInt) {
  const [group, firstRow, endRow] = range(3).map((word) => list.at(tile.mul(ROW_TILE_WORDS).add(word)).loadInt());
  return { group, firstRow, endRow };
}

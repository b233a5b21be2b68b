import {
  firstLanes,
  type HostInt,
  type HostParamsOf,
  type HostTarget,
  HostVector,
  hostKernel,
  lanesOf,
  unravel,
  when,
} from "../../compiler/host/index.js";
import { lastOf, memoize } from "../../core/collections.js";
import { ceilDiv } from "../../core/integers.js";
import { u32 } from "../../kernel.js";
import { type Algorithm, defineAlgorithm } from "../../runtime/plan/algorithm.js";
import { dot } from "../axes.js";
import { forEachItem, hostOf, launchItems, suitedTo } from "../host.js";
import { precisionOfAll } from "../views.js";
import { walkRow } from "./formula.js";
import { HostWalker, KEPT_ELEMENTS, type Track } from "./host-walker.js";
import { type RowProblem, type RowSpec, rowArguments, rowParams, rowsAreAdjacent, specOf, viewsOf } from "./problem.js";

/** `width` is the size of the innermost axis of the rows. */
const hostParams = (spec: RowSpec) => ({ ...rowParams(spec), perChunk: u32, width: u32 });
type Params = HostParamsOf<ReturnType<typeof hostParams>>;

/** The tracks from the row at `coordinates`. `count` is given if only the first lanes have a row. */
function tracksOf(spec: RowSpec, across: boolean, p: Params, coordinates: HostInt[], count?: HostInt): Track[] {
  return [...p.outputs, ...p.inputs].map((pointer, i) => {
    const { spacing } = spec.tensors[i];
    const stride = spacing === "contiguous" ? undefined : across ? p.strides[i].at(-1) : p.steps[i];
    const start = pointer.at(dot(coordinates, p.strides[i]));
    return {
      start,
      next: across || stride ? undefined : start.at(p.strides[i][spec.rowAxes - 1]),
      step: across || stride ? p.steps[i] : 1,
      load: (at) => (spacing === "repeated" ? at.splat() : at.load({ count, stride })),
      store: (at, value) => at.store(value, { count, stride }),
    };
  });
}

/** One row at a time. It has at least a vector's worth of elements. */
function walkAlong(spec: RowSpec, canKeep: boolean, lanes: number, p: Params, chunk: HostInt): void {
  const end = p.length.sub(1).div(lanes).mul(lanes);
  const column = p.length.sub(lanes);
  const tail = { column, fresh: firstLanes(end.sub(column)).bitwise("xor", HostVector.bits(0xffffffff)) };
  forEachItem(chunk, p, (row) => {
    const tracks = tracksOf(spec, false, p, unravel(row, p.sizes));
    walkRow(spec, p.scalars, new HostWalker(spec, { tracks, lanes, canKeep, end, tail }));
  });
}

/** One row in each lane. */
function walkAcross(spec: RowSpec, canKeep: boolean, lanes: number, p: Params, chunk: HostInt): void {
  const groups = p.width.ceilDiv(lanes);
  forEachItem(chunk, p, (item) => {
    const coordinates = unravel(item, p.sizes.length > 0 ? p.sizes.with(-1, groups) : []);
    const first = lastOf(coordinates).mul(lanes);
    const walk = (count?: HostInt): void => {
      const tracks = tracksOf(spec, true, p, coordinates.with(-1, first), count);
      walkRow(spec, p.scalars, new HostWalker(spec, { tracks, lanes, canKeep, end: p.length, rows: count }));
    };
    const left = p.width.sub(first);
    when(left.lt(lanes), () => walk(left), walk);
  });
}

/** With `across`, a vector's lanes are neighbouring rows, and not neighbouring elements of one. */
const rowKernel = memoize((spec: RowSpec, across: boolean, canKeep: boolean, target: HostTarget) => {
  const { formula, precision } = spec;
  return hostKernel(
    { name: formula.name, target, precision, storesCodes: true, params: hostParams(spec) },
    (p, chunk) => (across ? walkAcross : walkAlong)(spec, canKeep, lanesOf(target, precision), p, chunk),
  );
});

export const hostRows: Algorithm<RowProblem> = defineAlgorithm("row/host-row", "cpu", {
  name: "host-row",
  plan(problem, planner) {
    const args = rowArguments(problem);
    const innermostRows = lastOf(problem.rows);
    const width = innermostRows.size;
    const { target } = hostOf(suitedTo(rowsAreAdjacent(problem, 2) ? width : args.length, planner.hardware));
    const lanes = lanesOf(target, precisionOfAll(viewsOf(problem)));
    const across = args.length < lanes || rowsAreAdjacent(problem, lanes);
    const items = across ? (args.items / width) * ceilDiv(width, lanes) : args.items;
    const elements = args.length * (across ? lanes : 1);
    const spec = specOf(problem, across ? innermostRows : problem.along);
    const kernel = rowKernel(spec, across, elements <= KEPT_ELEMENTS, target);
    launchItems(planner, kernel, 2 * elements, { ...args, items, width });
  },
});

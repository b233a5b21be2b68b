import type { Hardware } from "../../backends/backend.js";
import { WARP_SIZE } from "../../compiler/ptx/targets.js";
import { chunked, lastOf, memoize } from "../../core/collections.js";
import { sizeOf } from "../../core/dtypes.js";
import { ceilDiv, clamp } from "../../core/integers.js";
import {
  block,
  exit,
  type Float,
  i64,
  kernel,
  loopWhile,
  type ParamsOf,
  range,
  shared,
  thread,
  type U32,
  unravel,
  Vec,
  variable,
  warp,
  when,
} from "../../kernel.js";
import { type Algorithm, defineAlgorithm } from "../../runtime/plan/algorithm.js";
import { widen } from "../cast.js";
import { commonWidth, offsetOf } from "../gpu.js";
import {
  identityOf,
  lastRowAxis,
  type Stage,
  type StageSpec,
  specOf,
  stageArguments,
  stageParams,
  stateType,
} from "./problem.js";
import { cellsOf, mergePassed, reduceInRange, stateOf } from "./rescaling.js";

const THREADS = 256;
/** How many accesses to each tensor a thread has in flight, to hide the memory's latency. */
const IN_FLIGHT = 4;
/** Shorter parts would spend more on merging their threads' states than on reading. */
const MIN_PART = { along: 2048, across: 512 };
/** An axis as short as this has too little work to share among threads. */
const MAX_UNSHARED = 16;
/** Several waves of blocks, so that the last, partial one costs little. */
const ROWS_PER_MULTIPROCESSOR = { along: 128, across: 512 };

type Params = ParamsOf<ReturnType<typeof stageParams>>;

interface Mapping {
  /** The elements in one access. */
  readonly width: number;
  /** The items of one block. */
  readonly items: number;
}

type State = readonly Float[];

export function gpuPartLength(length: number, rows: number, across: boolean, { target }: Hardware): number {
  const way = across ? "across" : "along";
  const parts = ceilDiv(ROWS_PER_MULTIPROCESSOR[way] * target.multiprocessors, rows);
  return Math.min(Math.ceil(length / clamp(Math.floor(length / MIN_PART[way]), 1, parts)), 2 ** 30);
}

/** When reducing along memory, a warp takes one item. Across it, neighbouring threads take neighbouring items. */
function mappingFor(stage: Stage): Mapping {
  if (!stage.across) return { width: accessWidth(stage), items: THREADS / WARP_SIZE };
  if (stage.along.size <= MAX_UNSHARED) return { width: 1, items: THREADS };
  const width = accessWidth(stage);
  return { width, items: width < 4 ? WARP_SIZE : 8 };
}

/** Reduces every `stride`th position of an item, from `first` on. Gives a state for each row that the item has. */
function reduceShare(
  spec: StageSpec,
  width: number,
  p: Params,
  item: U32,
  first: U32,
  stride: number,
  factors?: readonly Float[],
): State[] {
  const { formula, across } = spec;
  const real = stateType(spec);
  const coordinates = coordinatesOf(p, item, across ? width : 1);
  const inside = item.lt(p.items);
  const length = inside.select(coordinates[0].eq(p.lastPart).select(p.rest, p.length), 0);
  const readers = p.sources.map(({ data, strides, step }, i) => {
    const { dtype, spacing, isFixed } = spec.sources[i];
    const start = data.at(offsetOf(coordinates, strides));
    const read = (at: typeof start, mask?: typeof inside): State =>
      spacing === "repeated"
        ? new Array<Float>(width).fill(widen(Vec.of([at.load(0, { mask })]), dtype, real).lanes[0])
        : widen(at.load(0, { width, mask }), dtype, real).lanes;
    const fixed = isFixed ? read(start, length.gt(0)) : undefined;
    const distance = !across && spacing === "contiguous" ? i64.of(1) : step;
    return (position: U32, ahead: number) =>
      fixed ?? read(start.at(position.to(i64).mul(distance)).at(distance.mul(ahead)));
  });

  const states = range(across ? width : 1).map(() => identityOf(spec).map((value) => variable(real.of(value))));
  const position = variable(first);
  // The slow path must not take more registers than the usual one.
  for (const count of factors ? [1] : [IN_FLIGHT, 1]) {
    loopWhile(
      () =>
        position
          .get()
          .add((count - 1) * stride)
          .lt(length),
      () => {
        const at = position.get();
        const loaded = range(count).map((i) => readers.map((read) => read(at, i * stride)));
        for (const [row, state] of states.entries()) {
          const lanes = across ? [row] : range(width);
          const elements = loaded.flatMap((sources) => lanes.map((lane) => sources.map((values) => values[lane])));
          const merged = formula.merge(
            state.map((cell) => cell.get()),
            stateOf(spec, elements, factors?.[row]),
          );
          for (const [i, cell] of state.entries()) cell.set(merged[i]);
        }
        position.set(at.add(count * stride));
      },
    );
  }
  return states.map((state) => state.map((cell) => cell.get()));
}

function coordinatesOf(p: Params, item: U32, run: number, lane: U32 | number = 0): U32[] {
  const coordinates = unravel(item, p.sizes);
  return coordinates.with(-1, lastOf(coordinates).mul(run).add(lane));
}

function write(spec: StageSpec, p: Params, coordinates: readonly U32[], state: State): void {
  const real = stateType(spec);
  const extras = p.extras.map(({ data, strides }) => data.load(offsetOf(coordinates, strides)).to(real));
  const values = spec.isLast ? spec.formula.finish<Float>(state, extras, p.scalars) : state;
  for (const [i, { data, strides }] of p.outputs.entries())
    data.store(offsetOf(coordinates, strides), values[i].to(data.type));
}

function reduceAlong(spec: StageSpec, { width, items }: Mapping, p: Params): void {
  const item = block.x.mul(items).add(thread.warp);
  const reduceWarp = (factors?: readonly Float[]): State[] => {
    let [state] = reduceShare(spec, width, p, item, thread.lane.mul(width), WARP_SIZE * width, factors);
    for (let distance = WARP_SIZE / 2; distance >= 1; distance /= 2)
      state = spec.formula.merge(
        state,
        state.map((value) => warp.shuffleXor(value, distance)),
      );
    return [state];
  };
  const [state] = reduceInRange(spec.formula, reduceWarp, (value) => warp.shuffle(value, 0));
  when(item.lt(p.items).and(thread.lane.eq(0)), () => write(spec, p, coordinatesOf(p, item, 1), state));
}

function reduceAcross(spec: StageSpec, { width, items }: Mapping, p: Params): void {
  const depth = THREADS / items;
  const firstItem = block.x.mul(items);
  const states = reduceInRange<Float>(spec.formula, (factors) =>
    reduceShare(spec, width, p, firstItem.add(thread.x.rem(items)), thread.x.div(items), depth, factors),
  );
  // From here on a thread has one row.
  const own = thread.x.div(width);
  const lane = thread.x.rem(width);
  // Each 16 bytes of a thread's rows go to a separate plane. Planes are offset by half the banks, to avoid conflicts.
  const run = Math.min(width, 4);
  const pitch = THREADS * run + WARP_SIZE / 2;
  const partials = range(cellsOf(spec.formula)).map((i) => {
    const cells = shared(stateType(spec), (pitch * width) / run, { align: 16 });
    for (const [plane, rows] of chunked(states, run).entries())
      cells.at(plane * pitch).store(thread.x.mul(run), Vec.of(rows.map((state) => state[i])));
    return cells.at(lane.div(run).mul(pitch).add(own.mul(run)).add(lane.rem(run)));
  });
  block.sync();
  const item = firstItem.add(own);
  when(thread.x.lt(items * width).and(item.lt(p.items)), () => {
    const shareAt = (index: number): State => partials.map((cells) => cells.load(index * items * run));
    const [state] =
      depth === 1
        ? [shareAt(0)]
        : reduceInRange<Float>(spec.formula, (factors) => [
            mergePassed(spec.formula, range(depth).map(shareAt), factors?.[0]),
          ]);
    write(spec, p, coordinatesOf(p, item, width, lane), state);
  });
}

const reduceKernel = memoize((spec: StageSpec, mapping: Mapping) => {
  // Left to itself ptxas would rather spill such a kernel's slow path than give up a block.
  const minBlocks =
    spec.precision === "f64" || (spec.formula.rescaling && spec.across && mapping.width > 4) ? 1 : undefined;
  return kernel({ name: spec.formula.name, threads: THREADS, minBlocks, params: stageParams(spec) }, (p) => {
    if (p.gate) exit(p.gate.load(0).eq(0));
    (spec.across ? reduceAcross : reduceAlong)(spec, mapping, p);
  });
});

function accessWidth(stage: Stage): number {
  const { sources, rows, along, rest, across, precision } = stage;
  const vectorAxis = across ? lastRowAxis(stage) : along;
  const others = [...rows, along].filter((axis) => axis !== vectorAxis && axis.size > 1);
  const sizes = across ? [vectorAxis.size] : [along.size, rest];
  const width = commonWidth(
    sources.map((view, i) => ({
      view,
      stride: vectorAxis.strides[i],
      steps: [...sizes, ...others.map(({ strides }) => strides[i])],
    })),
  );
  return Math.min(width, sizeOf(precision) === 8 ? 2 : 8);
}

export const gpuReduce: Algorithm<Stage> = defineAlgorithm("reduce/reduce", "gpu", {
  name: "fold",
  plan(stage, planner) {
    const mapping = mappingFor(stage);
    const args = stageArguments(stage, stage.across ? mapping.width : 1);
    planner.launch(reduceKernel(specOf(stage), mapping), ceilDiv(args.items, mapping.items), args);
  },
});

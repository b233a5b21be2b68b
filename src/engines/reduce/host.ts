import {
  firstLanes,
  type HostInt,
  type HostParamsOf,
  type HostPointer,
  type HostTarget,
  HostVector,
  HostWords,
  hostKernel,
  IntVariable,
  lanesOf,
  loop,
  scratch,
  sweep,
  unravel,
  VectorVariable,
  when,
} from "../../compiler/host/index.js";
import { lastOf, memoize } from "../../core/collections.js";
import { range } from "../../core/integers.js";
import { u32 } from "../../kernel.js";
import { type Algorithm, defineAlgorithm } from "../../runtime/plan/algorithm.js";
import { dot } from "../axes.js";
import { forEachItem, type Line, laneTypeOf, launchItems, lineAt, narrowTarget } from "../host.js";
import { asVector, asVectors, asWords } from "../map/integers.js";
import { isHuge, reciprocalOf } from "../rescaling.js";
import {
  identityOf,
  lastRowAxis,
  type ReduceFormula,
  type Stage,
  type StageSpec,
  specOf,
  stageArguments,
  stageParams,
} from "./problem.js";
import { factorFor, mergeAll, reduceInRange, sizeOfState, stateOf } from "./rescaling.js";

/** This many vectors go into one state before it is merged, which shortens the chain of dependent merges. */
const BATCH = 4;
/** When reducing across memory, an item is this many rows. Their states stay in L1 while the sources stream past. */
const SEGMENT = 1024;

/** Short enough for rounding errors not to pile up, and for threads to share. */
export const hostPartLength = (_length: number, _rows: number, across: boolean): number => (across ? 256 : 8192);

/** `width` is the size of the last axis of the rows. */
const hostParams = (spec: StageSpec) => ({ ...stageParams(spec), perChunk: u32, width: u32 });
type Params = HostParamsOf<ReturnType<typeof hostParams>>;
type State = readonly HostVector[];

/** Makes a formula on integers take the vectors that carry them, so that the loops below serve both kinds of lanes. */
function onIntegerLanes(formula: ReduceFormula): ReduceFormula {
  // The formula's types promise floats, but `Accumulator` limits it to the methods that integers have too.
  const enter = (state: unknown) => asWords(state as State) as never;
  const leave = (state: unknown) => asVectors(state as HostWords[]) as never;
  return {
    ...formula,
    start: (elements) => leave(formula.start(elements.map(enter))),
    merge: (a, b) => leave(formula.merge(enter(a), enter(b))),
    finish: (state, extras, scalars) => leave(formula.finish(enter(state), enter(extras), enter(scalars))),
  };
}

function identityState(spec: StageSpec): State {
  const isFloat = laneTypeOf(spec.precision).kind === "floats";
  return identityOf(spec).map((value) => (isFloat ? HostVector.of(Number(value)) : HostWords.of(value).vector));
}

/** Scratch memory that keeps the bits of `count` lanes. */
const cellsFor = (spec: StageSpec, count: number): HostPointer => scratch(laneTypeOf(spec.precision).precision, count);

/** Calls `visit` for batches of `BATCH` steps, then for single ones. Gives where it stopped. */
function inBatches(length: HostInt, step: number, visit: (position: HostInt, count: number) => void): HostInt {
  const next = new IntVariable(0);
  for (const count of [BATCH, 1])
    next.set(loop({ from: next, to: length.sub(count * step - 1), step: count * step }, (at) => visit(at, count)));
  return next;
}

/** The state of one item, in every lane. */
function reduceLines(
  spec: StageSpec,
  lanes: number,
  lines: readonly Line[],
  length: HostInt,
  factor?: HostVector,
): State {
  const { formula } = spec;
  const identity = identityState(spec);
  const state = identity.map((value) => new VectorVariable(value));
  const take = (more: State): void => {
    // A formula may hand back one of its arguments, which the first assignment must not change.
    const merged = formula.merge<HostVector>(state, more).map((value) => new VectorVariable(value));
    for (const [i, cell] of state.entries()) cell.set(merged[i]);
  };
  const end = inBatches(length, lanes, (position, count) =>
    take(
      stateOf(
        spec,
        range(count).map((i) => lines.map((line) => line.load(position.add(i * lanes)))),
        factor,
      ),
    ),
  );
  when(end.lt(length), () => {
    const count = length.sub(end);
    const tail = stateOf(spec, [lines.map((line) => line.load(end, count))], factor);
    const mask = firstLanes(count);
    take(tail.map((value, i) => mask.select(value, identity[i])));
  });

  const staged = state.map((value) => {
    const cells = cellsFor(spec, lanes);
    cells.store(value);
    return cells;
  });
  return mergeAll(
    formula,
    range(lanes).map((lane) => staged.map((cells) => cells.at(lane).splat())),
  );
}

function reduceAlong(spec: StageSpec, lanes: number, p: Params, coordinates: HostInt[], length: HostInt): void {
  const { formula } = spec;
  const lines = p.sources.map(({ data, strides, step }, i) =>
    lineAt(data.at(dot(coordinates, strides)), spec.sources[i].spacing, step),
  );
  const [total] = reduceInRange<HostVector>(formula, (factors) => [
    reduceLines(spec, lanes, lines, length, factors?.[0]),
  ]);
  const extras = p.extras.map(({ data, strides }) => data.at(dot(coordinates, strides)).splat());
  const values = spec.isLast ? formula.finish(total, extras, p.scalars) : total;
  for (const [i, { data, strides }] of p.outputs.entries())
    data.at(dot(coordinates, strides)).store(values[i], { count: 1 });
}

function reduceAcross(spec: StageSpec, p: Params, segment: HostInt[], length: HostInt): void {
  const { formula } = spec;
  const first = lastOf(segment).mul(SEGMENT);
  const coordinates = segment.with(-1, first);
  const rows = p.width.sub(first).min(SEGMENT);
  const startOf = ({ data, strides }: Params["outputs"][number]) => data.at(dot(coordinates, strides));
  const states = formula.identity.map(() => cellsFor(spec, SEGMENT));
  const stateAt = (row: HostInt): State => states.map((cells) => cells.at(row).load());
  const save = (row: HostInt, state: State): void => {
    for (const [i, cells] of states.entries()) cells.at(row).store(state[i]);
  };

  const starts = p.sources.map(startOf);
  const reduce = (factorAt?: (row: HostInt) => HostVector): void => {
    sweep(rows, (row) => save(row, identityState(spec)));
    inBatches(length, 1, (position, count) => {
      const lineOf = (source: number, ahead: number) => {
        const { step, strides } = p.sources[source];
        const { spacing, isFixed } = spec.sources[source];
        return lineAt(
          starts[source].at(isFixed ? 0 : position.add(ahead).mul(step)),
          spacing,
          strides[spec.rowAxes - 1],
        );
      };
      const lines = spec.sources.map(({ isFixed }, source) => range(isFixed ? 1 : count).map((i) => lineOf(source, i)));
      sweep(rows, (row, partial) => {
        const loaded = lines.map((each) => each.map((line) => line.load(row, partial)));
        const elements = range(count).map((i) => loaded.map((values) => values[i % values.length]));
        save(row, formula.merge(stateAt(row), stateOf(spec, elements, factorAt?.(row))));
      });
    });
  };

  const [extras, outputs] = (["extras", "outputs"] as const).map((kind) =>
    p[kind].map((tensor, i) => lineAt(startOf(tensor), spec[kind][i].spacing, tensor.strides[spec.rowAxes - 1])),
  );
  const write = (passedAt: (row: HostInt) => State): void =>
    sweep(rows, (row, partial) => {
      const given = extras.map((line) => line.load(row, partial));
      const values = spec.isLast ? formula.finish(passedAt(row), given, p.scalars) : passedAt(row);
      for (const [i, line] of outputs.entries()) line.store(row, values[i], partial);
    });

  reduce();
  const { rescaling } = formula;
  if (!rescaling) {
    write(stateAt);
    return;
  }
  // These states lie in memory, so `reduceInRange` cannot carry them.
  const sizes = new VectorVariable(0);
  sweep(rows, (row, partial) => {
    const size = sizeOfState(rescaling, stateAt(row));
    sizes.set(sizes.add(partial ? firstLanes(partial).select(size, 0) : size));
  });
  const again = (): void => {
    const factors = cellsFor(spec, SEGMENT);
    sweep(rows, (row) => factors.at(row).store(factorFor(rescaling, stateAt(row))));
    reduce((row) => factors.at(row).load());
    write((row) => [...stateAt(row), reciprocalOf(factors.at(row).load())]);
  };
  when((isHuge<HostVector>(sizes) as HostVector).any(), again, () =>
    write((row) => [...stateAt(row), HostVector.of(1)]),
  );
}

/** Gives each pointer its tensor's dtype and the kernel's kind of lanes, and makes vectors of integer scalars. */
function inLanes(spec: StageSpec, p: Params): Params {
  const { kind } = laneTypeOf(spec.precision);
  const typed = <T extends { data: HostPointer }>(tensors: readonly T[], specs: StageSpec["outputs"]): T[] =>
    tensors.map((tensor, i) => ({ ...tensor, data: tensor.data.as(specs[i].dtype, kind) }));
  return {
    ...p,
    sources: typed(p.sources, spec.sources),
    extras: typed(p.extras, spec.extras),
    outputs: typed(p.outputs, spec.outputs),
    scalars: p.scalars.map(asVector),
  };
}

const reduceKernel = memoize((given: StageSpec, target: HostTarget) => {
  const { precision, kind } = laneTypeOf(given.precision);
  const spec = kind === "floats" ? given : { ...given, formula: onIntegerLanes(given.formula) };
  return hostKernel({ name: spec.formula.name, target, precision, params: hostParams(spec) }, (params, chunk) => {
    const p = inLanes(spec, params);
    const reduceItems = (): void =>
      forEachItem(chunk, p, (item) => {
        const coordinates = unravel(item, p.sizes);
        const length = new IntVariable(p.length);
        when(coordinates[0].eq(p.lastPart), () => length.set(p.rest));
        if (spec.across) reduceAcross(spec, p, coordinates, length);
        else reduceAlong(spec, lanesOf(target, precision), p, coordinates, length);
      });
    if (p.gate) when(p.gate.splat().toInt().ne(0), reduceItems);
    else reduceItems();
  });
});

export const hostReduce: Algorithm<Stage> = defineAlgorithm("reduce/host-reduce", "cpu", {
  name: "host-fold",
  plan(stage, planner) {
    const width = lastRowAxis(stage).size;
    const run = stage.across ? SEGMENT : 1;
    const args = stageArguments(stage, run);
    const chosen = reduceKernel(specOf(stage), narrowTarget(planner.hardware));
    launchItems(planner, chosen, args.length * Math.min(width, run), { ...args, width });
  },
});

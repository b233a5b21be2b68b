import { WARP_SIZE } from "../../compiler/ptx/targets.js";
import { memoize, remember } from "../../core/collections.js";
import { sizeOf } from "../../core/dtypes.js";
import { ceilDiv, ceilPowerOfTwo, clamp } from "../../core/integers.js";
import {
  block,
  type Combine,
  elementType,
  type Float,
  type I64,
  i64,
  inlinePtx,
  kernel,
  loop,
  type Pred,
  range,
  shared,
  type Type,
  thread,
  type U32,
  u32,
  unravel,
  Vec,
  variable,
  warp,
} from "../../kernel.js";
import { type Algorithm, defineAlgorithm } from "../../runtime/plan/algorithm.js";
import { MAX_ALIGNMENT } from "../../runtime/plan/view.js";
import { commonWidth, offsetOf } from "../gpu.js";
import { type ExponentialSums, IDENTITIES, type Reduction, type Save, type Term, walkRow } from "./formula.js";
import { mergeSoftmaxStates, OnlineSoftmax } from "./online-softmax.js";
import { type RowProblem, type RowSpec, rowArguments, rowParams, rowsAreAdjacent, specOf, viewsOf } from "./problem.js";

const MAX_THREADS = 512;
/** Where few threads serve a row, a block takes several rows. */
const MIN_THREADS = 128;
/** At least this many neighbouring threads share a row, so that a warp's accesses fill their sectors. */
const MIN_NEIGHBOURS = 8;
/** How many accesses to each tensor a thread should have in flight, to hide the memory's latency. */
const IN_FLIGHT = 4;
/** How many elements of its row a thread may hold in registers. */
const MAX_HELD = 32;

interface Mapping {
  /** Elements in one access. */
  readonly width: number;
  readonly threadsPerRow: number;
  /** Whether a warp's lanes take neighbouring rows, and not neighbouring elements of one. */
  readonly across: boolean;
  /** How many accesses each thread makes, if the row stays in registers. Else each pass reads it again. */
  readonly held?: number;
}

/** The elements that one thread moves in one access. */
interface Piece {
  /** The piece's column is `start` + `ahead`. The pieces of one iteration share their `start`. */
  readonly start: U32;
  readonly ahead: number;
  readonly mask: Pred;
  /** What has been loaded or saved here, by slot. */
  readonly known: Map<number, Vec<Float>>;
}

interface Place {
  readonly piece: Piece;
  readonly lane: number;
}

const COMBINE: Readonly<Record<Reduction, Combine<Float>>> = { sum: (a, b) => a.add(b), max: (a, b) => a.max(b) };

function rowsPerBlock({ threadsPerRow, across }: Mapping): number {
  if (across) return Math.max(MIN_THREADS / threadsPerRow, WARP_SIZE);
  return threadsPerRow > WARP_SIZE ? 1 : MIN_THREADS / threadsPerRow;
}

/** Gives each thread the combination of the values of its row's threads. */
function combineThreads(mapping: Mapping, value: Float, combine: Combine<Float>, type: Type<Float>): Float {
  const { threadsPerRow, across } = mapping;
  const rows = rowsPerBlock(mapping);
  if (threadsPerRow === 1) return value;
  if (!across) return rows === 1 ? block.reduce(value, combine) : warp.reduce(value, combine, threadsPerRow);
  const partials = shared(type, rows * threadsPerRow);
  partials.store(thread.x, value);
  block.sync();
  const mine = partials.at(thread.x.rem(rows));
  return range(threadsPerRow)
    .map((i) => mine.load(i * rows))
    .reduce(combine);
}

/** Whether a condition holds for the row of any thread that shuffles with this one or waits for it. */
function anyOfTeam(mapping: Mapping, condition: Pred, hasRow: Pred): Pred {
  if (rowsPerBlock(mapping) === 1) return condition;
  const own = condition.and(hasRow);
  if (mapping.threadsPerRow === 1) return own;
  return mapping.across ? inlinePtx("bar.red.popc.u32 $0, 0, $1;", [u32], [own])[0].gt(0) : warp.any(own);
}

const rowKernel = memoize((spec: RowSpec, mapping: Mapping) => {
  const { width, threadsPerRow, across, held } = mapping;
  const rows = rowsPerBlock(mapping);
  const real = elementType(spec.precision);
  // Left to itself ptxas would rather spill such a kernel than give up a block.
  const minBlocks = spec.formula.isHeavy || spec.formula.tendsToSpill || spec.precision === "f64" ? 1 : undefined;
  return kernel({ name: spec.formula.name, threads: rows * threadsPerRow, minBlocks, params: rowParams(spec) }, (p) => {
    // Threads past the last row stay, masked, since the reductions need whole warps.
    const row = block.x.mul(rows).add(across ? thread.x.rem(rows) : thread.x.div(threadsPerRow));
    const first = (across ? thread.x.div(rows) : thread.x.rem(threadsPerRow)).mul(width);
    const stride = threadsPerRow * width;
    const inside = row.lt(p.items);
    const coordinates = unravel(row, p.sizes);
    const starts = p.strides.map((strides) => offsetOf(coordinates, strides));
    // Along a contiguous row the pieces then differ by constants, and share the registers of one address.
    const addressOf = <P extends { at(offset: I64): P }>(tensor: P, slot: number, { start, ahead }: Piece): P => {
      const step = spec.tensors[slot].spacing === "contiguous" ? i64.of(1) : p.steps[slot];
      return tensor.at(starts[slot].add(start.to(i64).mul(step))).at(step.mul(ahead));
    };

    const piecesFrom = (start: U32, count: number): Piece[] =>
      range(count)
        .map((i) => i * stride)
        .map((ahead) => ({ start, ahead, mask: start.add(ahead).lt(p.length).and(inside), known: new Map() }));
    const inFlight = spec.formula.isHeavy ? IN_FLIGHT / 2 : IN_FLIGHT;
    const wholeRow = held === undefined ? undefined : piecesFrom(first, held);
    let hasKept = false;
    let isSlow = false;
    const pass = (visit: (pieces: readonly Piece[]) => void): void => {
      // The slow path reads its row again a piece at a time, if it can, so that it takes few registers.
      const count = isSlow ? 1 : inFlight;
      if (wholeRow && (hasKept || !isSlow)) visit(wholeRow);
      else loop({ from: first, to: p.length, step: count * stride }, (start) => visit(piecesFrom(start, count)));
    };

    const evaluate = (term: Term<Float, Place>, piece: Piece) => range(width).map((lane) => term({ piece, lane }));
    const saveAll = ({ slot, term }: Save<Float, Place>, pieces: readonly Piece[]): void => {
      // All loads come first: the compiler cannot move one past a store, since the two may alias.
      const values = pieces.map((piece) => Vec.of(evaluate(term, piece)));
      const output = p.outputs.at(slot);
      hasKept ||= output === undefined;
      for (const [i, piece] of pieces.entries()) {
        const rounded = values[i].to(output?.type ?? real);
        if (output) addressOf(output, slot, piece).store(0, rounded, { mask: piece.mask });
        piece.known.set(slot, rounded.to(real));
      }
    };

    const acrossRow = (value: Float, combine: Combine<Float>): Float => combineThreads(mapping, value, combine, real);
    /** In the same pass, each iteration first calls `alongside` with its pieces. */
    const reduce = (
      reduction: Reduction,
      terms: readonly Term<Float, Place>[],
      alongside: (pieces: readonly Piece[]) => void,
    ): Float[] => {
      const combine = COMBINE[reduction];
      const identity = IDENTITIES[reduction];
      const totals = terms.map(() => variable(real.of(identity)));
      pass((pieces) => {
        alongside(pieces);
        for (const [i, term] of terms.entries()) {
          const parts = pieces.map((piece) => piece.mask.select(evaluate(term, piece).reduce(combine), identity));
          totals[i].update((before) => combine(before, parts.reduce(combine)));
        }
      });
      return totals.map((total) => acrossRow(total.get(), combine));
    };
    const onlineSoftmax = (x: Term<Float, Place>, beside: readonly Term<Float, Place>[]): ExponentialSums<Float> => {
      const state = new OnlineSoftmax(spec.precision);
      const valuesOf = (piece: Piece) => evaluate(x, piece).map((value) => piece.mask.select(value, -Infinity));
      const sums = reduce("sum", beside, (pieces) => state.add(pieces.flatMap(valuesOf)));
      const [shift, rowSum] = mergeSoftmaxStates(state.get(), acrossRow);
      return { shift, rowSum, sums };
    };

    const tensors = [...p.outputs, ...p.inputs];
    const load = (slot: number, piece: Piece): Vec<Float> =>
      spec.tensors[slot].spacing === "repeated"
        ? Vec.of(new Array<Float>(width).fill(tensors[slot].load(starts[slot], { mask: inside }).to(real)))
        : addressOf(tensors[slot], slot, piece).load(0, { width, mask: piece.mask }).to(real);
    walkRow<Float, Place>(spec, p.scalars, {
      // A row that registers cannot hold is cheaper to compute again than to write and read back.
      canKeep: wholeRow !== undefined,
      read: (slot, { piece, lane }) => remember(piece.known, slot, () => load(slot, piece)).lanes[lane],
      column: ({ piece, lane }) => piece.start.add(piece.ahead).to(real).add(lane),
      firstPlace: () => ({ piece: piecesFrom(u32.of(0), 1)[0], lane: 0 }),
      save: (save) => pass((pieces) => saveAll(save, pieces)),
      reduce: (reduction, terms, save) => reduce(reduction, terms, (pieces) => save && saveAll(save, pieces)),
      onlineSoftmax: wholeRow ? undefined : onlineSoftmax,
      slowPath: (isRare, usual, slow) =>
        usual[0].slowPath(anyOfTeam(mapping, isRare as Pred, inside), usual, () => {
          isSlow = true;
          const values = slow();
          isSlow = false;
          return values.map((value, i) => isRare.select(value, usual[i]));
        }),
      report: (slot, value) =>
        p.outputs[slot].store(starts[slot], value.to(p.outputs[slot].type), { mask: inside.and(first.eq(0)) }),
    });
  });
});

/** A tensor that differs between rows streams from memory, where a split load would use only half of each sector. */
function accessWidth(problem: RowProblem): number {
  const { rows, along } = problem;
  const tensors = viewsOf(problem).map((view, i) => ({
    view,
    stride: along.strides[i],
    steps: [along.size, ...rows.map(({ strides }) => strides[i])],
  }));
  const streamed = tensors.filter(({ stride, steps }) => stride !== 0 && steps.slice(1).some((step) => step !== 0));
  return Math.min(commonWidth(tensors), ...streamed.map(({ view }) => MAX_ALIGNMENT / sizeOf(view.dtype)));
}

/** `more` scales the number of threads that share a row. */
function mappingFor(problem: RowProblem, spec: RowSpec, more: number): Mapping {
  const width = accessWidth(problem);
  const across = rowsAreAdjacent(problem, MIN_NEIGHBOURS);
  const accesses = ceilDiv(problem.along.size, width);
  const share = spec.formula.isHeavy ? 2 : 1;
  const wanted = ceilPowerOfTwo((more * share * accesses) / IN_FLIGHT);
  const threadsPerRow = across
    ? Math.min(wanted, MAX_THREADS / WARP_SIZE)
    : clamp(wanted, Math.min(ceilPowerOfTwo(accesses), MIN_NEIGHBOURS), MAX_THREADS);
  const each = ceilDiv(accesses, threadsPerRow);
  const held = each <= IN_FLIGHT ? each : ceilPowerOfTwo(each);
  // Each access also takes an address and a predicate, and an f64 two registers.
  const fits = held * Math.max(width, 2) * (spec.precision === "f64" ? 2 : 1) <= MAX_HELD / share;
  return { width, threadsPerRow, across, held: fits ? held : undefined };
}

export const gpuRows: Algorithm<RowProblem> = defineAlgorithm("row/row", "gpu", {
  name: "row",
  plan(problem, planner) {
    const spec = specOf(problem);
    const args = rowArguments(problem);
    const mappingAt = (more: number): Mapping => mappingFor(problem, spec, more);
    const mapping = planner.prefer("row mapping", mappingAt(1), () => [2, 4, 1 / 2].map(mappingAt));
    planner.launch(rowKernel(spec, mapping), ceilDiv(args.items, rowsPerBlock(mapping)), args);
  },
});

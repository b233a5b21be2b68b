// Softmax on a GPU over rows that registers cannot hold, such as a vocabulary's. It is an online softmax: one pass
// finds the maximum and the sum. A few rows are split over many blocks, and odd lengths still move 16 bytes an access.
import type { Hardware } from "../../backends/backend.js";
import { MAX_INT32 } from "../../core/check.js";
import { memoize } from "../../core/collections.js";
import type { DType, Precision } from "../../core/dtypes.js";
import { ceilDiv, clamp } from "../../core/integers.js";
import { log } from "../../core/logarithms.js";
import { offsetOf } from "../../engines/gpu.js";
import { mergeSoftmaxStates, OnlineSoftmax, type SoftmaxState } from "../../engines/row/online-softmax.js";
import { describeRows, type RowsSpec, rowsParams } from "../../engines/row-reader.js";
import { precisionOfAll } from "../../engines/views.js";
import {
  block,
  divisor,
  elementType,
  type Float,
  i64,
  kernel,
  loop,
  output,
  type Pred,
  range,
  thread,
  type U32,
  u32,
  unravel,
  Vec,
} from "../../kernel.js";
import type { Planner } from "../../runtime/plan/planner.js";
import type { View } from "../../runtime/plan/view.js";

/** The longest rows that the row engine keeps in registers. */
const MAX_IN_REGISTERS = { aligned: 16384, unaligned: 8192 } as const;
const IN_FLIGHT = 4;
/** Rows are split until each multiprocessor has this many blocks. */
const BLOCKS_PER_MULTIPROCESSOR = 2;

/** A row that is split takes two launches. The first reduces each part, and the second merges the parts and writes. */
type Stage = "whole" | "reduce" | "write";
const THREADS: Readonly<Record<Stage, number>> = { whole: 512, reduce: 256, write: 256 };

interface LongSpec extends RowsSpec {
  readonly result: DType;
  readonly precision: Precision;
  readonly width: number;
  readonly isLog: boolean;
}

interface Access {
  readonly column: U32;
  readonly mask: Pred;
  readonly width: number;
}

const longKernel = memoize((spec: LongSpec, stage: Stage) => {
  const { width } = spec;
  const threads = THREADS[stage];
  const real = elementType(spec.precision);
  const params = {
    ...rowsParams(spec),
    y: output(elementType(spec.result)),
    parts: stage === "whole" ? undefined : output(real),
    splits: divisor,
  };
  return kernel({ name: `${spec.isLog ? "logSoftmax" : "softmax"}_${stage}`, threads, params, minBlocks: 1 }, (p) => {
    const [row, split] = unravel(block.x, [p.splits]);
    const [from, to] = [p.strides, p.otherStrides[0]].map((strides) => offsetOf(unravel(row, p.sizes), strides));
    const x = p.x.at(from);
    const y = p.y.at(to);
    // The aligned body starts `head` elements in. The few before and after it go to the first block, one a thread.
    const head = u32.of(0).sub(from.to(u32)).rem(width);
    const body = p.length.sub(head).div(width).mul(width);
    const edge = thread.x.lt(head).select(thread.x, thread.x.add(body));
    const pass = (visit: (accesses: readonly Access[]) => void): void => {
      const perIteration = IN_FLIGHT * threads * width;
      const end = head.add(body);
      visit([{ column: edge, mask: edge.lt(p.length).and(split.eq(0)), width: 1 }]);
      const first = split.mul(perIteration).add(thread.x.mul(width)).add(head);
      loop({ from: first, to: end, step: p.splits.value.mul(perIteration) }, (start) => {
        const columns = range(IN_FLIGHT).map((i) => start.add(i * threads * width));
        visit(columns.map((column) => ({ column, mask: column.lt(end), width })));
      });
    };
    const load = ({ column, ...options }: Access): readonly Float[] => x.load(column.to(i64), options).to(real).lanes;

    const reducePart = (): SoftmaxState => {
      const powers = new OnlineSoftmax(spec.precision);
      pass((accesses) =>
        powers.add(accesses.flatMap((it) => load(it).map((value) => it.mask.select(value, -Infinity)))),
      );
      return powers.get();
    };
    const partAt = (index: U32, which: number) => row.mul(p.splits.value).add(index).mul(2).add(which);
    // A thread past the last part repeats that part's maximum, with a sum of zero.
    const loadParts = (parts: NonNullable<typeof p.parts>): SoftmaxState => [
      parts.load(partAt(thread.x.min(p.splits.value.sub(1)), 0)),
      parts.load(partAt(thread.x, 1), { mask: thread.x.lt(p.splits.value) }),
    ];

    const own = p.parts && stage === "write" ? loadParts(p.parts) : reducePart();
    const [rowMax, rowSum] = mergeSoftmaxStates(own, (value, combine) => block.reduce(value, combine));
    if (stage === "reduce") {
      for (const [i, value] of [rowMax, rowSum].entries())
        p.parts?.store(partAt(split, i), value, { mask: thread.x.eq(0) });
      return;
    }
    const scale = rowSum.eq(0).select(rowSum, rowSum.constant(1).div(rowSum));
    const logSum = spec.isLog ? log<Float>(rowSum) : undefined;
    const normalize = (shifted: Float): Float => (logSum ? shifted.sub(logSum) : shifted.exp().mul(scale));
    pass((accesses) => {
      const probabilities = accesses.map((it) => Vec.of(load(it).map((value) => normalize(value.sub(rowMax)))));
      for (const [i, { column, mask }] of accesses.entries())
        y.store(column.to(i64), probabilities[i].to(p.y.type), { mask });
    });
  });
});

/** Whether to use these kernels and not the row engine. The rows run along the last axis of both views. */
export function areLong({ host }: Hardware, x: View, y: View): boolean {
  const last = x.rank - 1;
  const length = x.shape[last];
  if (host || x.count === 0 || length > MAX_INT32 || x.strides[last] !== 1 || y.strides[last] !== 1) return false;
  return length > MAX_IN_REGISTERS[Math.min(x.widthAlong(last), y.widthAlong(last)) > 1 ? "aligned" : "unaligned"];
}

export function planLongRows(planner: Planner, x: View, y: View, isLog: boolean): void {
  const { spec, args } = describeRows({ x, others: [y] });
  // A row may start anywhere, as long as it is as far from a boundary in both tensors.
  const drifts = args.strides.map((stride, axis) => Math.abs(stride - args.otherStrides[0][axis]));
  const width = Math.min(...[x, y].map((view) => view.accessWidth(drifts)));
  const precision = precisionOfAll([x, y]);
  const room = Math.floor((BLOCKS_PER_MULTIPROCESSOR * planner.hardware.target.multiprocessors) / args.items);
  const splits = clamp(room, 1, Math.min(ceilDiv(args.length, IN_FLIGHT * THREADS.write * width), THREADS.write));
  const parts = splits > 1 ? planner.scratch({ shape: [args.items, splits, 2], dtype: precision }) : undefined;
  planner.algorithm = "long-rows";
  for (const stage of parts ? (["reduce", "write"] as const) : (["whole"] as const)) {
    const chosen = longKernel({ ...spec, result: y.dtype, precision, width, isLog }, stage);
    planner.launch(chosen, args.items * splits, { ...args, y, parts, splits });
  }
}

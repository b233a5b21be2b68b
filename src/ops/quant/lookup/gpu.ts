import { memoize } from "../../../core/collections.js";
import { sizeOf } from "../../../core/dtypes.js";
import { ceilDiv } from "../../../core/integers.js";
import { offsetOf, threadItem } from "../../../engines/gpu.js";
import { FLAG_PARAMS, refuse } from "../../../engines/range-check.js";
import { divisor, type I64, i64, kernel, range, u8, u32, unravel, type Value, Vec, when } from "../../../kernel.js";
import { type Algorithm, defineAlgorithm } from "../../../runtime/plan/algorithm.js";
import { asBytes } from "../copy.js";
import { threadWeights } from "../unpack/gpu-reader.js";
import { QUAD } from "../unpack/unpacker.js";
import { formatOf, lengthOf, type RowsProblem, type RowsSpec, rowsArguments, rowsParams, rowsSpec } from "./problem.js";

const THREADS = 256;

interface Widths {
  /** Elements that a thread takes. */
  readonly run: number;
  /** Elements in one access to a plain table, or the alignment of a quantized one's rows. */
  readonly table: number;
  readonly output: number;
}

const rowsKernel = memoize((spec: RowsSpec, widths: Widths, hasFlag: boolean) => {
  const params = { ...rowsParams(spec), flag: hasFlag ? FLAG_PARAMS : undefined, runsPerRow: divisor, items: u32 };
  const name = `${spec.hasIds ? "embedding" : "dequantize"}_${spec.table.dtype}`;
  return kernel({ name, threads: THREADS, params }, (p) => {
    const item = threadItem(THREADS, p.items);
    const [row, run] = unravel(item, [p.runsPerRow]);
    const coordinates = unravel(row, p.sizes);
    const first = run.mul(widths.run);
    const [tableStep, outputStep] = (["table", "output"] as const).map((tensor) =>
      spec[tensor].spacing === "contiguous" ? i64.of(1) : p[`${tensor}Step`],
    );

    const read = (offset: I64): Vec<Value> => {
      const format = formatOf(spec);
      const start = p.table.at(offset);
      if (format) {
        const place = { rows: [start.as(u8)], alignments: [widths.table], first, step: widths.run };
        return threadWeights(format, place).values(0, widths.run, true);
      }
      return start.load(tableStep.mul(first.to(i64)), { width: widths.run });
    };
    const write = (values: Vec<Value>): void => {
      const start = p.output.at(offsetOf([...coordinates, first], [...p.outputStrides, outputStep]));
      const converted = values.to(p.output.type);
      for (let lane = 0; lane < widths.run; lane += widths.output)
        start.store(outputStep.mul(lane), converted.slice(lane, lane + widths.output));
    };

    const source = offsetOf(coordinates, p.tableStrides);
    if (!p.ids) return write(read(source));
    const { data, strides, count, stride } = p.ids;
    const id = data.load(offsetOf(coordinates, strides)).to(u32);
    if (p.flag) refuse(p.flag, id.ge(count), id);
    when(
      id.lt(count),
      () => write(read(id.to(i64).mul(stride).add(source))),
      () => write(Vec.of(range(widths.run).map(() => p.output.type.of(0)))),
    );
  });
});

function widthsOf(problem: RowsProblem, spec: RowsSpec): Widths {
  const { table, output } = problem;
  const widest = output.widthAlong(output.rank - 1);
  if (!formatOf(spec)) {
    const run = Math.min(table.widthAlong(table.rank - 1), widest);
    return { run, table: run, output: run };
  }
  // Neighbouring threads store neighbouring 16 bytes.
  const run = Math.max(16 / sizeOf(output.dtype), QUAD);
  return { run, table: asBytes(table).widthAlong(table.rank - 1), output: widest };
}

export const gpuLookup: Algorithm<RowsProblem> = defineAlgorithm("quant/rows", "gpu", {
  name: "rows",
  plan(problem, planner) {
    const spec = rowsSpec(problem);
    const widths = widthsOf(problem, spec);
    const runsPerRow = lengthOf(problem) / widths.run;
    const items = problem.output.count / widths.run;
    const args = { ...rowsArguments(problem), flag: problem.flag, runsPerRow, items };
    planner.launch(rowsKernel(spec, widths, args.flag !== undefined), ceilDiv(items, THREADS), args);
  },
});

// With f16 activations the tensor cores take the weights as f16 too. A scale can put them outside f16's range even
// though the product fits. Such lines are rare, and are multiplied again in f32.

import { WARP_SIZE } from "../../../../compiler/ptx/targets.js";
import { ceilDiv } from "../../../../core/integers.js";
import { bitsOf, type WeightFormat } from "../../../../core/weight-format.js";
import { columnWriter } from "../../../../engines/gemm/sm80/writer.js";
import {
  block,
  type ConstPointer,
  divisor,
  exit,
  type F32,
  f16,
  f32,
  type Int,
  i64,
  input,
  kernel,
  loop,
  output,
  range,
  thread,
  type U32,
  u32,
  unravel,
  Vec,
  variable,
  warp,
  when,
} from "../../../../kernel.js";
import type { Planner } from "../../../../runtime/plan/planner.js";
import { type Run, threadWeights } from "../../unpack/gpu-reader.js";
import { memoizeByFormat, planeArguments, planeParams, rowAlignments } from "../../unpack/planes.js";
import { applyGate, type LayerProblem, type LayerSpec, layerArguments, layerParams, layerSpec } from "../problem.js";
import { planMatrixOfRows } from "../routing.js";
import { commonAlignments, lineStart, matricesAt, planRowArguments, ROW_PARAMS } from "./lines.js";

/** Weights that a lane takes at a time. */
const PIECE = 8;
const WARPS = 4;
/** Lines whose marks one warp looks through. */
const WARP_LINES = 512;
const LARGEST_F16 = 65504;
const SMALLEST_NORMAL_F16 = 2 ** -14;

/** Integers times an f16 scale are multiples of f16's smallest step, and lose nothing as subnormals. */
export const canUnderflow = ({ scale, levels }: WeightFormat): boolean => scale.dtype !== "f16" || levels !== undefined;

/** Below this scale even the largest weight of a group is subnormal in f16. */
export function smallestScale({ code, levels }: WeightFormat): number {
  return SMALLEST_NORMAL_F16 / (levels ? Math.max(...levels) : 2 ** ((code ? bitsOf(code) : 1) - 1));
}

/** A warp's dot product of a line and a row of f16, in f32. Each iteration within `bounds` takes 256 weights. */
export function exactDot(
  format: WeightFormat,
  line: Pick<Run, "rows" | "alignments">,
  x: ConstPointer<Int<"u8">>,
  bounds: { readonly from: U32; readonly to: U32; readonly step: number },
): F32 {
  const sum = variable(f32.of(0));
  loop(bounds, (start) => {
    const own = start.add(thread.lane.mul(PIECE));
    // Lanes past the end stay active, since looking up a level takes the whole warp.
    const first = own.min(bounds.to.sub(PIECE));
    const weights = threadWeights(format, { ...line, first, step: PIECE }).values(0, PIECE, true);
    const activations = x.as(f16).at(first).load(0, { width: PIECE }).to(f32).lanes;
    const total = weights.lanes.reduce((before, weight, i) => weight.fma(activations[i], before), sum.get());
    sum.set(own.lt(bounds.to).select(total, sum.get()));
  });
  return warp.sum(sum.get());
}

/** A warp marks its line if any of its scales may leave the range. */
const markKernel = memoizeByFormat((format, alignments: readonly number[]) => {
  const params = { planes: planeParams(format), marks: output(u32), lines: u32, n: divisor, k: u32 };
  return kernel({ name: `mark_${format.name}`, threads: WARPS * WARP_SIZE, params }, (p) => {
    const line = block.x.mul(WARPS).add(thread.warp);
    exit(line.ge(p.lines));
    const [matrix, lineInMatrix] = unravel(line, [p.n]);
    const rows = p.planes.map((_, plane) => lineStart(matricesAt([p.planes], matrix), plane, lineInMatrix));
    const { groupSize } = format;
    const mark = variable(u32.of(0));
    loop({ from: thread.lane.mul(groupSize), to: p.k, step: WARP_SIZE * groupSize }, (first) => {
      const { scale, offset } = threadWeights(format, { rows, alignments, first, step: groupSize }).affine(0);
      // The marks are cached with the scales, so they must not depend on the zero points. No code is 256 away from one.
      const size = scale.abs();
      const isLarge = size.fma(256, format.shift && offset ? offset.abs() : 0).gt(LARGEST_F16);
      const isSmall = size.lt(canUnderflow(format) ? smallestScale(format) : 0).and(scale.ne(0));
      when(isLarge.or(isSmall), () => mark.set(1));
    });
    p.marks.store(line, warp.sum(mark.get()), { mask: thread.lane.eq(0) });
  });
});

/** A warp takes one row of activations, and multiplies it again by the marked lines of one tile. */
const redoKernel = memoizeByFormat((format, spec: LayerSpec, alignments: readonly number[]) => {
  const params = {
    ...ROW_PARAMS,
    ...layerParams(format, spec, "f32"),
    marks: range(spec.matrices).map(() => input(u32)),
    tiles: divisor,
    matrixOfRows: spec.routing && { data: input(u32), stride: i64 },
  };
  return kernel({ name: `redo_${format.name}`, threads: WARPS * WARP_SIZE, params }, (p) => {
    const [band, tile] = unravel(block.x, [p.tiles]);
    const row = band.mul(WARPS).add(thread.warp);
    const from = tile.mul(WARP_LINES);
    const to = from.add(WARP_LINES).min(p.n);
    const matrix = p.matrixOfRows?.data.load(row.min(p.m.sub(1)).to(i64).mul(p.matrixOfRows.stride));
    const firstMark = matrix?.mul(p.n) ?? 0;
    const markOf = (line: U32): U32 =>
      p.marks.map((marks) => marks.load(line.min(to.sub(1)).add(firstMark))).reduce((a, b) => a.or(b));
    const marks = range(WARP_LINES / WARP_SIZE).map((i) => markOf(from.add(thread.lane).add(i * WARP_SIZE)));
    exit(row.ge(p.m).or(warp.sum(marks.reduce((a, b) => a.or(b))).eq(0)));

    const x = p.x.at(row.to(i64).mul(p.xRowBytes));
    loop({ from, to }, (line) =>
      when(markOf(line).ne(0), () => {
        const accumulators = matricesAt(p.matrices, matrix).map((planes) => {
          const rows = planes.map((_, plane) => lineStart([planes], plane, line));
          const bounds = { from: u32.of(0), to: p.k, step: WARP_SIZE * PIECE };
          return exactDot(format, { rows, alignments }, x, bounds);
        });
        const options = { spec: spec.result, real: f32, width: 1, batch: u32.of(0), m: p.m, n: p.n };
        when(thread.lane.eq(0), () =>
          columnWriter(p.result, options, line)(row, Vec.of([applyGate(spec.gate, accumulators)])),
        );
      }),
    );
  });
});

/** Follows a product that took the weights as f16. The marks are kept until the scales are next written. */
export function planOutOfRange(problem: LayerProblem, planner: Planner): void {
  const { matrices, m, n, k } = problem;
  const format = matrices[0]?.format;
  if (problem.x.dtype !== "f16" || !format?.code) return;
  const marks = matrices.map((weights) => {
    const scales = weights.planes[format.scale.field.plane ?? 0];
    const spec = { shape: scales.shape.slice(0, -1), dtype: "u32" } as const;
    return planner.derived(scales, `marks of ${format.name}`, spec, (into) => {
      const args = { planes: planeArguments(weights), marks: into, lines: into.count, n, k };
      planner.launch(markKernel(format, rowAlignments(weights)), ceilDiv(into.count, WARPS), args);
    });
  });
  const rows = planRowArguments(planner, problem);
  const routes = planMatrixOfRows(planner, problem);
  const tiles = ceilDiv(n, WARP_LINES);
  planner.launch(redoKernel(format, layerSpec(problem), commonAlignments(matrices)), ceilDiv(m, WARPS) * tiles, {
    ...rows,
    ...layerArguments(problem),
    marks,
    tiles,
    matrixOfRows: routes && { data: routes, stride: routes.strides[0] },
  });
}

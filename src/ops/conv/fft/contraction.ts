// At each frequency, the sum over channels of input × conj(filter), as a product of real matrices:
//
//   [y.re y.im] = [x.re x.im] × | w.re  −w.im |
//                               | w.im   w.re |
//
// The filters' planes are −im, re and im, so that the matrix is a step forward for each row and back for each column.

import type { Hardware } from "../../../backends/backend.js";
import { denseOperand, gemmCost, type Product, planGemm } from "../../../engines/gemm/index.js";
import { streamingCost } from "../../../engines/gpu.js";
import { hostStreamingCost } from "../../../engines/host.js";
import { type MapFormula, planMap } from "../../../engines/map/index.js";
import { bytesOf } from "../../../engines/views.js";
import { type Algorithm, defineAlgorithm } from "../../../runtime/plan/algorithm.js";
import type { View } from "../../../runtime/plan/view.js";
import type { Geometry } from "../geometry.js";

/** `input`, `filters` and `output` are spectra. */
interface Contraction {
  readonly geometry: Geometry;
  readonly tapPhases: number;
  readonly input: View;
  readonly filters: View;
  readonly output: View;
  readonly allowTf32: boolean;
}

function asProduct({ geometry, tapPhases, input, filters, output, allowTf32 }: Contraction): Product {
  const { groups, inputChannels: c, outputChannels: k } = geometry;
  const [frequencies, , rows] = input.shape;
  const [x, w, y] = [input, filters, output].map(({ strides: [pitch, plane, row] }) => ({ pitch, plane, row }));
  const a = input.restride([frequencies, groups, rows, 2, tapPhases, c], [x.pitch, c, x.row, x.plane, groups * c, 1]);
  const b = filters.restride(
    [frequencies, groups, 2, k, 2, tapPhases, c],
    [w.pitch, k, -w.plane, 1, w.plane, c * w.row, w.row],
    w.plane,
  );
  return {
    a: denseOperand(a, 2, 3),
    b: denseOperand(b, 2, 3),
    output: output.restride([frequencies, groups, rows, 2, k], [y.pitch, k, y.row, y.plane, 1]),
    allowTf32,
  };
}

/** The matrices are small, so each value is reused only a few times and the spectra's memory traffic matters. */
function movingCost({ input, filters, output }: Contraction, hardware: Hardware): number {
  return (hardware.host ? hostStreamingCost : streamingCost)(hardware, bytesOf([input, filters, output]));
}

const byMatrices: Algorithm<Contraction> = defineAlgorithm("fft/matrices", "any", {
  name: "matrices",
  cost: (problem, hardware) => gemmCost(hardware, asProduct(problem)) + movingCost(problem, hardware),
  plan: (problem, planner) => planGemm(planner, asProduct(problem)),
});

const DOT: MapFormula = { name: "fft_multiply", apply: ([re, im, byRe, byIm]) => re.fma(byRe, im.mul(byIm)) };

/** A depthwise filter has nothing to sum over, and its matrices would be 2 × 2. */
const byElements: Algorithm<Contraction> = defineAlgorithm("fft/elements", "any", {
  name: "elements",
  obstacle: ({ filters }) => (filters.shape[2] === 1 ? undefined : "it sums over no channels"),
  cost: movingCost,
  plan(problem, planner) {
    const { a, b, output } = asProduct(problem);
    // As [frequencies, groups, rows, parts, filters].
    const part = (view: View, axis: number, index: number, strides: readonly number[]): View =>
      view.restride(output.shape, strides, index * view.strides[axis]);
    const x = a.view.strides;
    const w = b.view.strides;
    planMap(planner, DOT, output, [
      ...[0, 1].map((index) => part(a.view, 3, index, [x[0], x[1], x[2], 0, 0])),
      ...[0, 1].map((index) => part(b.view, 4, index, [w[0], w[1], 0, w[2], w[3]])),
    ]);
  },
});

export const CONTRACTIONS: readonly Algorithm<Contraction>[] = [byElements, byMatrices];

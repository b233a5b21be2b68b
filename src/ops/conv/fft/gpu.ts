import { lastOf, memoize } from "../../../core/collections.js";
import { sizeOf } from "../../../core/dtypes.js";
import { ceilDiv } from "../../../core/integers.js";
import { finish } from "../../../engines/epilogue.js";
import { sizeOfAxes } from "../../../engines/gemm/operand.js";
import { offsetOf, streamingCost } from "../../../engines/gpu.js";
import {
  block,
  elementType,
  exit,
  type Float,
  i32,
  i64,
  kernel,
  type Pred,
  range,
  thread,
  unravel,
} from "../../../kernel.js";
import { type Algorithm, defineAlgorithm } from "../../../runtime/plan/algorithm.js";
import { foldOnGpu } from "../epilogue.js";
import { type Complex, complexFft, inverseRealFft, realFft } from "./butterflies.js";
import { LineExchange, THREADS } from "./line-exchange.js";
import { marginsOf, type Pass, type PassSpec, passArguments, passParams, passSpec, spectrumCells } from "./pass.js";

/** If neither the channels nor a line's cells are contiguous, each access has a memory sector to itself. */
const STRIDED_PENALTY = 4;
/** The share of the bandwidth to expect, with one element an access and registers for only a few warps. */
const EFFICIENCY = 0.7;

/** A thread transforms one line, in registers. */
const passKernel = memoize((spec: PassSpec, exchanges: boolean) => {
  const { kind, points } = spec;
  const real = elementType(spec.precision);
  // The stores get the line's stride as a separate parameter. If ptxas knew that it equals the loads' stride, it would
  // keep every load's address for the store, and spill.
  const params = { ...passParams(spec), storeStride: i64 };
  return kernel({ name: `fft_${kind}_${points}`, threads: THREADS, params }, (p) => {
    const item = block.x.mul(THREADS).add(thread.x);
    // A warp that exchanges lines needs all its lanes. Lanes past the last line repeat it, and store the same values.
    exit((exchanges ? item.sub(thread.lane) : item).ge(p.items));
    const coordinates = unravel(exchanges ? item.min(p.items.sub(1)) : item, p.sizes);
    const re = p.spectrum.data.at(offsetOf(coordinates, p.spectrum.loops));
    const im = re.at(p.spectrum.imaginary);
    const read = (k: number): Complex<Float> => ({
      re: re.load(p.spectrum.line.mul(k)),
      im: im.load(p.spectrum.line.mul(k)),
    });
    const write = (k: number, value: Complex<Float>): void => {
      re.store(p.storeStride.mul(k), value.re);
      im.store(p.storeStride.mul(k), value.im);
    };
    const { signal, addend } = p;
    if (!signal) return complexFft(points, read, write);

    const start = p.origin.add(offsetOf(coordinates, signal.loops));
    const cells = signal.data.at(start);
    const signed = coordinates.map((coordinate) => coordinate.to(i32));
    const margin = marginsOf(spec, p, signed);
    const exists = (n: number): Pred => margin(i32.of(n)).ge(0);
    const exchange = exchanges ? new LineExchange(real, range(points).map(exists), start) : undefined;
    if (kind === "real") {
      exchange?.gather(signal.data);
      const cell = (n: number): Float =>
        exchange?.own.load(n) ?? cells.load(signal.line.mul(n), { mask: exists(n) }).to(real);
      return realFft(points, (n) => cell(n).mul(p.gain), write);
    }

    const affine = foldOnGpu(p.epilogue, lastOf(coordinates), real);
    const addends = addend?.data.at(offsetOf(coordinates, addend.loops));
    inverseRealFft(points, read, (n, sum) => {
      const mask = exists(n);
      const extra = addend && addends?.load(addend.line.mul(n), { mask }).to(real);
      const result = finish(sum, affine, spec.activation, extra);
      if (exchange) exchange.own.store(n, result);
      else cells.store(signal.line.mul(n), result.to(cells.type), { mask });
    });
    exchange?.scatter(signal.data);
  });
});

/** Whether the lines themselves are contiguous, so that a warp should move them through shared memory. */
const exchangesLines = (pass: Pass): boolean => passSpec(pass).signal?.spacing === "strided" && pass.line.signal === 1;

export const gpuPass: Algorithm<Pass> = defineAlgorithm("fft/pass", "gpu", {
  name: "fft-pass",
  cost(pass, hardware) {
    const { kind, points, precision, signal } = passSpec(pass);
    const spectrumBytes = spectrumCells(kind, points) * sizeOf(precision);
    const otherBytes = signal
      ? points * sizeOf(signal.dtype) * (signal.spacing === "strided" && !exchangesLines(pass) ? STRIDED_PENALTY : 1)
      : spectrumBytes;
    return streamingCost(hardware, (sizeOfAxes(pass.loops) * (spectrumBytes + otherBytes)) / EFFICIENCY);
  },
  plan(pass, planner) {
    const items = sizeOfAxes(pass.loops);
    const args = { ...passArguments(pass), items, storeStride: pass.line.spectrum };
    planner.launch(passKernel(passSpec(pass), exchangesLines(pass)), ceilDiv(items, THREADS), args);
  },
});

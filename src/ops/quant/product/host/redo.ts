// Integers cannot hold an infinite activation, and a sum of them may overflow before its last scale is applied. Either
// leaves a sum that is not finite, and those lines are multiplied again in plain floats.

import {
  HostInt,
  type HostParamsOf,
  type HostPointer,
  HostVector,
  HostWords,
  loop,
  rarely,
  scratch,
  VectorVariable,
} from "../../../../compiler/host/index.js";
import { range } from "../../../../core/integers.js";
import type { LineReader } from "../../../../engines/gemm/host/reader.js";
import { type HostFormat, storedIndex } from "../../unpack/host-reader.js";
import type { PlaneParams } from "../../unpack/planes.js";
import { QUAD } from "../../unpack/unpacker.js";
import { LineCursor } from "./tile.js";

/** Where one row's results for some neighbouring lines come from. */
interface RowResults {
  readonly read: LineReader;
  readonly row: HostInt;
  readonly n: HostInt;
  readonly k: HostInt;
  readonly firstColumn: HostInt;
  readonly columns: HostInt;
  readonly lanes: number;
  readonly globalScale?: HostPointer;
}

const isNotFinite = (value: HostVector): HostVector => value.mul(0).eq(0).select(0, HostVector.bits(0xffffffff));

/** Only the unpacking of codes and scales is unrolled, since every kernel pays for compiling this. */
function plainSum(
  format: HostFormat,
  cursor: LineCursor,
  { read, row, k, lanes, globalScale }: RowResults,
): HostVector {
  const { blockSize, groupSize } = format;
  const block = scratch("f32", blockSize + lanes);
  const codes = scratch("f32", (blockSize / QUAD) * lanes);
  const [scales, zeros, shifts] = range(3).map(() => scratch("f32", (blockSize / groupSize) * lanes));
  const sum = new VectorVariable(0);
  loop({ to: k, step: blockSize }, (first) => {
    read("depth", row, first, HostInt.of(blockSize), block);
    const activations = format.isEvensFirst ? scratch("f32", blockSize) : block;
    if (format.isEvensFirst)
      loop({ to: blockSize, step: 16 }, (start) => {
        for (const i of range(16))
          activations
            .at(start)
            .at(i)
            .copyFrom(block.at(start).at(storedIndex(i)));
      });
    cursor.next((weights) => {
      for (const i of range(blockSize / groupSize)) {
        const { scale, zero, shift = HostVector.of(0) } = weights.group(i * groupSize);
        scales.at(i * lanes).store(scale.mul(globalScale?.splat() ?? 1));
        zeros.at(i * lanes).store(typeof zero === "number" ? HostVector.of(zero) : zero);
        shifts.at(i * lanes).store(shift);
      }
      for (const i of range(blockSize / QUAD)) codes.at(i * lanes).store(weights.codes(i * QUAD).vector);
      const partial = new VectorVariable(0);
      loop(blockSize / QUAD, (quad) => {
        const place = quad.div(groupSize / QUAD).mul(lanes);
        const [scale, zero, shift] = [scales, zeros, shifts].map((it) => it.at(place).load());
        const values = weights.decode(new HostWords(codes.at(quad.mul(lanes)).load()), () => ({ scale, zero, shift }));
        const four = activations.at(quad.mul(QUAD));
        for (const [i, value] of values.entries()) partial.set(value.fma(four.at(i).splat(), partial));
      });
      sum.set(sum.add(partial));
    });
  });
  return sum;
}

/** Applies the global scale, and redoes the sums that are not finite. */
export function finishAccumulators(
  format: HostFormat,
  planes: HostParamsOf<PlaneParams>,
  accumulators: HostPointer,
  source: RowResults,
): void {
  const { n, firstColumn, columns, lanes, globalScale } = source;
  const eachVector = (body: (column: HostInt) => void): void => void loop({ to: columns, step: lanes }, body);
  if (globalScale)
    eachVector((column) => accumulators.at(column).store(accumulators.at(column).load().mul(globalScale.splat())));
  const zeros = new VectorVariable(0);
  eachVector((column) => zeros.set(accumulators.at(column).load().mul(0).add(zeros)));
  rarely(isNotFinite(zeros).any(), () => {
    eachVector((column) => {
      const lines = range(lanes).map((lane) => firstColumn.add(column).add(lane).min(n.sub(1)));
      const plain = plainSum(format, new LineCursor(format, planes, lines, HostInt.of(0)), source);
      // Finite sums stay, so that none depends on which lines share its chunk.
      const sum = accumulators.at(column).load();
      accumulators.at(column).store(isNotFinite(sum).select(plain, sum));
    });
  });
}

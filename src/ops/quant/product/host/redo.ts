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
import { rowWriter } from "../../../../engines/gemm/host/writer.js";
import { type HostFormat, storedIndex } from "../../unpack/host-reader.js";
import type { PlaneParams } from "../../unpack/planes.js";
import { QUAD } from "../../unpack/unpacker.js";
import { applyGate } from "../problem.js";
import type { HostLayerSpec, hostLayerParams } from "./layer.js";
import type { Multiplier } from "./multipliers.js";
import { LineCursor, linesFrom } from "./tile.js";

/** Some neighbouring lines that a chunk multiplies, and how it reads the activations. */
interface Columns {
  readonly p: HostParamsOf<ReturnType<typeof hostLayerParams>>;
  readonly matrices: readonly HostParamsOf<PlaneParams>[];
  readonly read: LineReader;
  readonly firstColumn: HostInt;
  readonly columns: HostInt;
  readonly lanes: number;
}

const isNotFinite = (value: HostVector): HostVector => value.mul(0).eq(0).select(0, HostVector.bits(0xffffffff));

/** Only the unpacking of codes and scales is unrolled, since every kernel pays for compiling this. */
function plainSum(format: HostFormat, cursor: LineCursor, row: HostInt, { p, read, lanes }: Columns): HostVector {
  const { k, globalScale } = p;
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
        const [to, from] = [activations, block].map((it) => it.at(start));
        for (const i of range(16)) to.at(i).copyFrom(from.at(storedIndex(i)));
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

/**
 * Gives the function that finishes one row, whose sums with each matrix lie in memory. It applies the global scale,
 * redoes the sums that are not finite, applies the gate and the epilogue, and stores the row.
 */
export function rowFinisher(format: HostFormat, spec: HostLayerSpec, { name }: Multiplier, source: Columns) {
  const { p, matrices, firstColumn, columns, lanes } = source;
  const { globalScale } = p;
  const write = rowWriter(p.result, {
    spec: spec.result,
    precision: "f32",
    batch: HostInt.of(0),
    firstColumn,
    columns,
  });
  const eachVector = (body: (column: HostInt) => void): void => void loop({ to: columns, step: lanes }, body);
  const update = (sums: HostPointer, formula: (sum: HostVector, column: HostInt) => HostVector): void =>
    eachVector((column) => sums.at(column).store(formula(sums.at(column).load(), column)));

  return (row: HostInt, accumulators: readonly HostPointer[]): void => {
    for (const [matrix, sums] of accumulators.entries()) {
      if (globalScale) update(sums, (sum) => sum.mul(globalScale.splat()));
      else if (name === "floats") continue;
      const zeros = new VectorVariable(0);
      eachVector((column) => zeros.set(sums.at(column).load().mul(0).add(zeros)));
      rarely(isNotFinite(zeros).any(), () =>
        update(sums, (sum, column) => {
          const lines = linesFrom(firstColumn.add(column), p.n, lanes);
          const plain = plainSum(format, new LineCursor(format, matrices[matrix], lines, HostInt.of(0)), row, source);
          // Finite sums stay, so that none depends on which lines share its chunk.
          return isNotFinite(sum).select(plain, sum);
        }),
      );
    }
    const [first, second] = accumulators;
    if (second) update(first, (sum, column) => applyGate(spec.gate, [sum, second.at(column).load()]));
    write(row, first);
  };
}

import { add, binary, compare, copy, cumsum, type DType, reduce, type Tensor } from "warpsmith";
import { sizeOf } from "#internal/core";
import type { Family, InputSpec, Workload } from "../workload.js";

/** `moved` has the dtype of each matrix that must be read or written. The first is that of the inputs. */
type Entry = readonly [
  name: string,
  moved: readonly DType[],
  call: (tensors: Readonly<Record<string, Tensor>>) => Tensor,
  torch: string,
];

const ENTRIES: readonly Entry[] = [
  ["integer add", ["i32", "i32", "i32"], ({ a, b }) => add(a, b), "a + b"],
  ["64-bit integer add", ["i64", "i64", "i64"], ({ a, b }) => add(a, b), "a + b"],
  ["integer compare", ["i32", "i32", "bool"], ({ a, b }) => compare(a, b, "lt"), "a < b"],
  ["integer remainder", ["i32", "i32"], ({ a }) => binary(a, 7, "remainder"), "a % 7"],
  ["cast to u8", ["f32", "u8"], ({ a }) => copy(a, { dtype: "u8" }), "a.to(torch.uint8)"],
  ["cast of i32 to f32", ["i32", "f32"], ({ a }) => copy(a, { dtype: "f32" }), "a.float()"],
  ["cast of i64 to i32", ["i64", "i32"], ({ a }) => copy(a, { dtype: "i32" }), "a.int()"],
  ["cast of f64 to f16", ["f64", "f16"], ({ a }) => copy(a, { dtype: "f16" }), "a.half()"],
  ["integer cumsum of each row", ["i32", "i32"], ({ a }) => cumsum(a), "a.cumsum(1, dtype=torch.int32)"],
  ["largest integer", ["i32"], ({ a }) => reduce(a, "max"), "a.max()"],
];

function workloads(rows: number, columns: number): Workload[] {
  const input: InputSpec = { shape: [rows, columns], range: [0, 255] };
  return ENTRIES.map(([name, moved, call, torch]) => ({
    name: `${name} ${rows}×${columns}`,
    dtype: moved[0],
    work: { bytes: rows * columns * moved.reduce((sum, dtype) => sum + sizeOf(dtype), 0) },
    inputs: { a: input, ...(/\bb\b/.test(torch) && { b: input }) },
    prepare: (tensors) => () => call(tensors),
    torch,
  }));
}

export const integers: Family = {
  cpu: (size) => workloads(size(512, 16), size(4096, 64)),
  gpu: (size) => workloads(size(16384, 16), size(4096, 64)),
};

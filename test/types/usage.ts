// Compiled against the published declarations, never run. Each expected error must occur.
import { conv, formula, linearBackward, map, matmul, openDevice, type Tensor } from "warpsmith";
import { loadSafetensors } from "warpsmith/io";
import {
  block,
  divisor,
  type F32,
  f16,
  f32,
  input,
  kernel,
  loop,
  output,
  shared,
  thread,
  u32,
  u64,
  variable,
  when,
} from "warpsmith/kernel";

const params = { x: input(f16), y: output(f32), n: u32, columns: divisor, extra: { seeds: [u64, u64] } };
const sample = kernel({ name: "sample", threads: 128, params }, (p) => {
  const i = block.x.mul(128).add(thread.x);
  const values = p.x.load(i.rem(p.columns), { width: 8, mask: i.lt(p.n) }).to(f32);
  const total = variable(values.dot(values));
  loop(p.n, (step) => total.update((sum) => sum.add(step.to(f32))));
  const sum: F32 = block.sum(total.get());
  when(i.eq(0), () => p.y.store(0, sum.rsqrt()));

  // @ts-expect-error: an input cannot be written
  p.x.store(0, 1);
  // @ts-expect-error: an f16 is not an f32
  p.y.store(0, p.x.load(0));
  // @ts-expect-error: types do not mix without a conversion
  i.add(p.extra.seeds[0]);
  // @ts-expect-error: an index is an integer
  p.y.load(sum);
  // @ts-expect-error: a condition is a GPU value
  when(true, () => {});
  // @ts-expect-error: integers have no exponential
  i.exp();
  // @ts-expect-error: a GPU value cannot size an array
  shared(f32, p.n);
});

using device = openDevice("cpu", { threads: 1 });
const x: Tensor = device.zeros({ shape: [1], dtype: "f16" });
const args = { x, y: x, n: 1, columns: 3, extra: { seeds: [1n, 2] } };
device.launch(sample, { grid: [1] }, args);
// @ts-expect-error: a pointer takes a tensor
device.launch(sample, { grid: 1 }, { ...args, x: 1 });
// @ts-expect-error: every parameter needs an argument
device.launch(sample, { grid: 1 }, { x, y: x });
// @ts-expect-error: there is no such activation
conv(x, x, { activation: "swish" });
// @ts-expect-error: there is no such option
matmul(x, x, { transpose: true });
export const weights: Promise<{ tensors: Map<string, Tensor> }> = loadSafetensors(device, "model.safetensors");

// A read is typed as numbers unless the caller says that the tensor is i64.
export const numbers: [number, Float32Array] = [(await x.read())[0] + 1, new Float32Array(x.readSync())];
const ids = device.tensor([1n, 2], { shape: [2], dtype: "i64" });
export const bigints: [bigint, BigInt64Array] = [(await ids.read<"i64">())[0] + 1n, ids.readSync<"i64">()];

const square = formula((it) => it.mul(it));
const pair = formula((a, b) => [a.add(b), a.sub(b)]);
export const mapped: [Tensor, Tensor[]] = [map([x], square), map([x, 1], pair)];
// @ts-expect-error: an activation has one result
matmul(x, x, { activation: pair });
// @ts-expect-error: a condition is no value
formula((it) => it.lt(0));
// @ts-expect-error: that gradient was not asked for
linearBackward(x, x, x, { only: ["gradWeight"] }).gradInput;

import assert from "node:assert/strict";
import { test } from "node:test";
import fc from "fast-check";
import { softmax } from "warpsmith";
import { Dense } from "../support/arrays.js";
import { onMostDevices, smallGpu } from "../support/devices.js";
import { maybe } from "../support/epilogue.js";
import {
  assertClose,
  assertThrows,
  assertValuesClose,
  checkProperty,
  placed,
  placement,
  realDType,
  sampler,
  seed,
  size,
} from "../support/tensors.js";

function reference(x, axis) {
  const totals = Dense.from(x.shape.with(axis, 1), (index) => {
    let sum = 0;
    for (let i = 0; i < x.shape[axis]; i++) sum += Math.exp(x.at(index.with(axis, i)));
    return sum;
  });
  return x.map((value, index) => Math.exp(value) / totals.at(index));
}

onMostDevices("softmax", (device) => {
  test("along any axis of any view", () => {
    const shape = fc.oneof(fc.array(size(12), { minLength: 1, maxLength: 4 }), fc.tuple(size(5), size(3000)));
    checkProperty(
      device,
      30,
      { seed, shape, dtype: realDType, axis: fc.nat(), x: placement, out: maybe(placement) },
      (it) => {
        const x = sampler(device, it.seed)(it.shape, it.dtype, it.x, (u) => 4 * u);
        const axis = it.axis % it.shape.length;
        assertClose(
          softmax(x.tensor, { axis, out: it.out && placed(device, it.shape, it.dtype, it.out) }),
          reference(x.dense, axis),
        );
      },
    );
  });

  test("rows too long for registers, in place", () => {
    for (const length of [40000, 20001]) {
      const x = sampler(device, length)([2, length], "f32");
      assertClose(softmax(x.tensor, { out: x.tensor }), reference(x.dense, 1));
    }
  });

  test("a vocabulary of odd size, with rows that start anywhere, −∞ and NaN", () => {
    for (const [rows, dtype, where] of [
      [5, "f16", "contiguous"],
      [2, "bf16", "padded"],
      [2, "f64", "offset"],
    ]) {
      const x = sampler(device, rows)([rows, 8203], dtype, where, (u) => (u < -0.5 ? -Infinity : 4 * u));
      assertClose(softmax(x.tensor, { out: placed(device, [rows, 8203], dtype, where) }), reference(x.dense, 1));
    }
    const ends = [-Infinity, Number.NaN, -3e38];
    const rows = ends.flatMap((end) => [...new Array(8192).fill(-Infinity), end]);
    const want = [0, Number.NaN, 0].flatMap((value) => new Array(8193).fill(value)).with(-1, 1);
    assertClose(softmax(device.tensor(rows, { shape: [3, 8193] })), new Dense([3, 8193], want), 0);
  });

  test("along an outer axis, short or long, in place", () => {
    for (const [shape, dtype] of [
      [[2, 5, 37], "f16"],
      [[70, 43], "f64"],
      [[1100, 11], "f32"],
    ]) {
      const x = sampler(device, 1)(shape, dtype);
      const axis = shape.length - 2;
      assertClose(softmax(x.tensor, { axis, out: x.tensor }), reference(x.dense, axis));
    }
  });

  test("one row too long to keep its exponentials", () => {
    const x = sampler(device, 1)([device.kind === "cpu" ? 2 ** 18 + 3 : 2 ** 13 + 3], "f32");
    assertClose(softmax(x.tensor, { out: x.tensor }), reference(x.dense, 0));
  });

  test("large values, −∞ and NaN", () => {
    const rows = [
      [1000, 1000, -1000],
      [-Infinity, -Infinity, -Infinity],
      [-Infinity, 5, -Infinity],
      [1, Number.NaN, 1],
    ];
    const want = [[0.5, 0.5, 0], [0, 0, 0], [0, 1, 0], new Array(3).fill(Number.NaN)];
    for (const dtype of ["f64", "f32"])
      assertClose(softmax(device.tensor(rows.flat(), { shape: [4, 3], dtype })), new Dense([4, 3], want.flat()), 0);
  });

  test("an axis that does not exist is refused", () => {
    assertThrows(
      () => softmax(device.zeros({ shape: [2, 2] }), { axis: 2 }),
      "INVALID_ARGUMENT",
      /^softmax: axis must be an integer from -2 to 1/,
    );
  });
});

test("a few long rows are spread over many blocks, and many take one each", async () => {
  const device = smallGpu("sm_80", 4);
  const gridsOf = async (x) => (await device.record(() => softmax(x, { out: x }))).map(({ grid }) => grid[0]);
  assert.deepEqual(await gridsOf(device.zeros({ shape: [1, 50257], dtype: "f16" })), [7, 7]);
  const { tensor, dense } = sampler(device, 1)([9, 8195], "f16", "contiguous", (u) => 2 * u);
  assert.deepEqual(await gridsOf(tensor), [9]);
  assertClose(tensor, reference(dense, 1));
  device.dispose();
});

test("a row that rises slowly still sums to one", async () => {
  const device = smallGpu("sm_80", 4);
  const length = 50000;
  // Eight rows side by side leave each thread a long share of its row.
  const { values, shape } = Dense.from([length, 8], ([i, row]) => i * (7 + row) * 1.4e-6);
  const shares = await softmax(device.tensor(values, { shape }), { axis: 0 }).read();
  const totals = new Array(8).fill(0);
  for (const [i, share] of shares.entries()) totals[i % 8] += share;
  assertValuesClose(totals, new Array(8).fill(1), 2e-6);
  device.dispose();
});

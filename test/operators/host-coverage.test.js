import assert from "node:assert/strict";
import { test } from "node:test";
import { attention, copy, linear, openDevice } from "warpsmith";
import { Dense } from "../support/arrays.js";
import { assertClose } from "../support/tensors.js";

test("fp8 weights, keys and values take host kernels, and give what their f32 copies do", async () => {
  const device = openDevice("cpu", { threads: 1 });
  const wave = (shape, dtype) => device.tensor(Dense.from(shape, (_, i) => Math.sin(i * i)).values, { shape, dtype });
  const kernels = await device.profile(() => {
    for (const [rows, dtype] of [
      [1, "e4m3"],
      [3, "e5m2"],
      [37, "e4m3"],
    ]) {
      const x = wave([1, 1, rows, 43]);
      const narrow = wave([1, 1, 29, 43], dtype);
      for (const call of [(it) => linear(x, it.reshape([29, 43])), (it) => attention(x, it, it)]) {
        const want = call(copy(narrow, { dtype: "f32" }));
        assertClose(call(narrow), new Dense(want.shape, want.readSync()));
      }
    }
  });
  assert.deepEqual(
    kernels.filter(({ emulated }) => emulated),
    [],
  );
  device.dispose();
});

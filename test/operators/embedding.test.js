import assert from "node:assert/strict";
import { test } from "node:test";
import { fileURLToPath } from "node:url";
import fc from "fast-check";
import { add, copy, dequantize, embedding, matmul } from "warpsmith";
import { loadGguf } from "warpsmith/io";
import { countOf, Dense } from "../support/arrays.js";
import { BLOCK_DTYPES, blockPlacement, blockSizeOf, quantized } from "../support/blocks.js";
import { onEachDevice } from "../support/devices.js";
import {
  assertClose,
  assertThrows,
  checkProperty,
  placed,
  placement,
  realDType,
  sampler,
  seed,
  size,
} from "../support/tensors.js";

const BLOCKS = fileURLToPath(new URL("../fixtures/blocks.gguf", import.meta.url));

onEachDevice("block formats and embedding", (device) => {
  test("read and dequantize give gguf-py's values, bit for bit", async () => {
    const { tensors } = await loadGguf(device, BLOCKS);
    for (const dtype of BLOCK_DTYPES) {
      const blocks = tensors.get(dtype);
      const values = tensors.get(`${dtype}.values`);
      assert.deepEqual(await blocks.read(), await values.read(), dtype);
      assert.deepEqual(await dequantize(blocks).read(), await values.read(), dtype);
      const [part, expected] = [blocks, values].map((tensor) => tensor.slice(1, 256).reshape([2, 1, 256]));
      assert.deepEqual(part.readSync(), expected.readSync(), dtype);
    }
  });

  test("dequantize takes any view, into any view and dtype", () => {
    const shapes = { rows: size(5, 0), blocks: size(10), format: fc.constantFrom(...BLOCK_DTYPES) };
    checkProperty(device, 4, { ...shapes, dtype: realDType, from: blockPlacement, to: placement, seed }, (c) => {
      const shape = [2, c.rows, c.blocks * blockSizeOf(c.format)];
      const { tensor, dense } = quantized(device, shape, c.format, c.from, c.seed);
      const out = placed(device, [c.rows, 2, shape[2]], c.dtype, c.to);
      dequantize(tensor.permute([1, 0, 2]), { out });
      assertClose(
        out,
        Dense.from(out.shape, ([i, j, k]) => dense.at([j, i, k])),
      );
    });
  });

  test("copy moves blocks bit for bit, whatever their alignment", () => {
    checkProperty(
      device,
      3,
      { format: fc.constantFrom(...BLOCK_DTYPES), blocks: size(4), from: blockPlacement, seed },
      (c) => {
        const shape = [3, c.blocks * blockSizeOf(c.format)];
        const { tensor, dense } = quantized(device, shape, c.format, c.from, c.seed);
        const whole = device.zeros({ shape: shape.with(0, 7), dtype: c.format });
        copy(copy(tensor), { out: whole.slice(0, 2, 5) });
        assertClose(
          whole,
          Dense.from(whole.shape, ([row, i]) => (row >= 2 && row < 5 ? dense.at([row - 2, i]) : 0)),
          0,
        );
      },
    );
  });

  test("embedding gives rows, and on request zeros for ids out of range", () => {
    const shapes = { rows: size(9, 0), columns: size(40), idShape: fc.array(size(3, 0), { maxLength: 2 }) };
    const types = { stored: fc.oneof(realDType, fc.constantFrom(...BLOCK_DTYPES)), dtype: realDType };
    checkProperty(device, 10, { ...shapes, ...types, where: placement, from: blockPlacement, seed }, (c) => {
      const isBlock = BLOCK_DTYPES.includes(c.stored);
      const shape = [c.rows, isBlock ? ((c.columns % 3) + 1) * blockSizeOf(c.stored) : c.columns];
      const table = isBlock
        ? quantized(device, shape, c.stored, c.from, c.seed)
        : sampler(device, c.seed)(shape, c.stored, c.where);
      const choices = [c.rows - 1, 0, c.rows, 1, -1, 2, 2 ** 31 - 1, 1, -(2 ** 31)];
      const ids = Dense.from(c.idShape, (_, flat) => choices[(flat + (c.seed >>> 0)) % choices.length]);
      const spaced = device.zeros({ shape: [...c.idShape, 2], dtype: "i32" }).slice(-1, 1);
      spaced.write(ids.values);
      const out = placed(device, [...c.idShape, shape[1]], c.dtype, c.where);
      embedding(table.tensor, spaced.reshape(c.idShape), { out, outOfRange: "zero" });
      const expected = Dense.from(out.shape, (index) => {
        const id = ids.at(index.slice(0, -1));
        return id >= 0 && id < c.rows ? table.dense.values[id * shape[1] + index.at(-1)] : 0;
      });
      assertClose(out, expected);
    });
  });

  test("the result has the table's dtype, or f32, unless asked otherwise", () => {
    const ids = device.tensor([1, 2 ** 32 - 1], { shape: [2], dtype: "u32" });
    for (const [stored, dtype, expected] of [
      ["bf16", undefined, "bf16"],
      ["e4m3", undefined, "f32"],
      ["f32", "f16", "f16"],
    ]) {
      const rows = embedding(device.tensor([1, 2, 3, 4], { shape: [2, 2], dtype: stored }), ids, {
        dtype,
        outOfRange: "zero",
      });
      assert.deepEqual([rows.dtype, ...rows.readSync()], [expected, 3, 4, 0, 0]);
    }
  });

  test("refuses what would part a block, or compute on one", () => {
    const blocks = device.zeros({ shape: [4, 64], dtype: "q4_0" });
    const plain = device.zeros({ shape: [4, 64] });
    const ids = device.zeros({ shape: [2], dtype: "i32" });
    const values = new Float32Array(countOf(blocks.shape));
    for (const [action, code, pattern] of [
      [() => device.empty({ shape: [4, 96], dtype: "q4_k" }), "INVALID_SHAPE", /q4_k packs blocks of 256/],
      [() => device.empty({ shape: [], dtype: "q8_0" }), "INVALID_SHAPE", /blocks of 32/],
      [() => device.tensorFromBytes(new Uint8Array(32), { shape: [32], dtype: "q8_0" }), "INVALID_SHAPE", /34 bytes/],
      [() => device.tensor(values, { shape: [4, 64], dtype: "q4_0" }), "UNSUPPORTED", /tensorFromBytes/],
      [() => blocks.write(values), "UNSUPPORTED", /tensorFromBytes/],
      [() => blocks.slice(1, 16, 48), "INVALID_SHAPE", /must start at a multiple/],
      [() => blocks.reshape([16, 16]), "INVALID_SHAPE", /multiple of that, got \[16, 16\]/],
      [() => device.empty({ shape: [32, 32], dtype: "q4_0" }).permute([1, 0]), "INVALID_SHAPE", /innermost/],
      [() => add(plain, blocks), "UNSUPPORTED", /b is the block format q4_0/],
      [() => matmul(plain.permute([1, 0]), blocks), "UNSUPPORTED", /b is the block format q4_0/],
      [() => copy(blocks, { dtype: "f32" }), "UNSUPPORTED", /dequantize/],
      [() => copy(plain, { dtype: "q8_0" }), "UNSUPPORTED", /block format q8_0/],
      [() => copy(blocks, { out: plain }), "UNSUPPORTED", /out is f32.*dequantize/],
      [() => dequantize(plain), "INVALID_ARGUMENT", /t is f32/],
      [() => dequantize(blocks, { dtype: "i32" }), "INVALID_ARGUMENT", /dtype must be one of/],
      [() => dequantize(blocks, { dtype: "f16", out: plain }), "INVALID_ARGUMENT", /out is f32/],
      [() => embedding(blocks, plain), "INVALID_ARGUMENT", /ids is f32/],
      [() => embedding(blocks.reshape([256]), ids), "INVALID_SHAPE", /\[rows, columns\]/],
      [() => embedding(plain, ids, { out: plain.slice(0, 2) }), "INVALID_ARGUMENT", /overlaps table/],
    ])
      assertThrows(action, code, pattern);
  });
});

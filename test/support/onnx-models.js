// Whole ONNX models: their feeds, the checked-in ones, and how far two results are apart.
import assert from "node:assert/strict";
import { copyFileSync, readdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { openDevice } from "warpsmith";
import { loadSafetensors } from "warpsmith/io";
import { mapValues } from "#internal/core";
import { Dense } from "./arrays.js";
import { randomSource } from "./tensors.js";
import { ROOT } from "./tools.js";

const FOLDER = join(ROOT, "test/fixtures/onnx");

/** Feeds are plain `{ type, data, dims }`, so that one set serves every runtime with onnxruntime's interface. */
export const feedsFor = ({ Tensor }, feeds) => mapValues(feeds, ({ type, data, dims }) => new Tensor(type, data, dims));

export function feed(type, dims, element) {
  const { values } = Dense.from(dims, element);
  return { type, dims, data: type === "int64" ? BigInt64Array.from(values, BigInt) : Float32Array.from(values) };
}

/** Blotches and a little grain, as in a normalised photograph or spectrogram. */
export function picture(dims) {
  const random = randomSource(dims.reduce((a, b) => 31 * a + b));
  const waves = Array.from({ length: 16 }, () => dims.map((_, axis) => random() * (axis < dims.length - 2 ? 3 : 0.2)));
  const phaseAt = (index, wave) => index.reduce((sum, at, axis) => sum + at * wave[axis], 0);
  const element = (index) => waves.reduce((sum, wave) => sum + Math.sin(phaseAt(index, wave)), random()) / 4;
  return feed("float32", dims, element);
}

/** Seeded integers from `low` to below `high`. */
export function tokens(dims, low, high) {
  const random = randomSource(dims.reduce((a, b) => 31 * a + b, high));
  return feed("int64", dims, () => low + (Math.floor(Math.abs(random()) * 2 ** 30) % (high - low)));
}

/** BERT's inputs. The first sentence is the longest, and the last is padded by about half. */
export function sentences(batch, length, vocabulary = 30000) {
  const dims = [batch, length];
  const attention_mask = feed("int64", dims, ([row, at]) => Number(at < length * (1 - row / (2 * batch))));
  const input_ids = tokens(dims, 1, vocabulary);
  input_ids.data = input_ids.data.map((id, i) => id * attention_mask.data[i]);
  return { input_ids, attention_mask, token_type_ids: feed("int64", dims, ([, at]) => Number(at > length / 2)) };
}

/**
 * The RMS error of the worst row of `width` elements, so that one wrong token or image cannot hide among many right
 * ones. Its unit is the deviation of what is wanted, since logits have a large mean that says nothing. It is infinite
 * if the types or shapes differ, and NaN if a value is.
 */
export function rowError(got, want, width = want.dims.at(-1)) {
  if (got.type !== want.type || `${got.dims}` !== `${want.dims}`) return Infinity;
  const mean = want.data.reduce((a, b) => a + b) / want.data.length;
  const errors = new Float64Array(want.data.length / width);
  let spread = 0;
  for (let i = 0; i < want.data.length; i++) {
    errors[Math.floor(i / width)] += (got.data[i] - want.data[i]) ** 2;
    spread += (want.data[i] - mean) ** 2;
  }
  return Math.sqrt((errors.reduce((a, b) => Math.max(a, b)) * errors.length) / spread);
}

export function assertOutputsClose(got, want, tolerance) {
  assert.deepEqual(Object.keys(got).sort(), Object.keys(want).sort());
  for (const name of Object.keys(want)) {
    assert.deepEqual([name, got[name].type, got[name].dims], [name, want[name].type, want[name].dims]);
    const error = rowError(got[name], want[name]);
    assert.ok(error <= tolerance, `${name} has an error of ${error}, where ${tolerance} is allowed`);
  }
}

/** For the benchmarks' `alternate`: times whole runs by the clock, as a caller waits for them. */
export const sessionRunner = (session, feeds) => ({
  async time(count) {
    const start = performance.now();
    for (let i = 0; i < count; i++) await session.run(feeds);
    return performance.now() - start;
  },
});

export const FIXTURE_NAMES = readdirSync(FOLDER).flatMap((file) => /(.*)\.onnx$/.exec(file)?.[1] ?? []);

/** A tiny model from test/fixtures/make_onnx.py, and two `runs` of it in onnxruntime, as `{ feeds, outputs }`. */
export async function readFixture(name) {
  const reader = openDevice("cpu", { threads: 1 });
  const runs = [];
  for (const [key, tensor] of (await loadSafetensors(reader, join(FOLDER, `${name}.safetensors`))).tensors) {
    const [run, side, value] = key.split("/");
    const values = await tensor.read();
    runs[run] ??= { feeds: {}, outputs: {} };
    runs[run][side][value] = feed(tensor.dtype === "f32" ? "float32" : "int64", [...tensor.shape], (_, i) => values[i]);
  }
  reader.dispose();
  return { path: join(FOLDER, `${name}.onnx`), runs };
}

/** Copies a graph of fixtures/onnx/weightless to `folder`, writes seeded weights beside it, and gives its path. */
export function writeWithWeights(name, folder) {
  const statistics = JSON.parse(readFileSync(join(FOLDER, `weightless/${name}.json`), "utf8"));
  const weights = new Float32Array(statistics.reduce((sum, [count]) => sum + count, 0));
  const random = randomSource(1);
  let next = 0;
  for (const [count, mean, deviation] of statistics)
    for (let i = 0; i < count; i++) weights[next++] = mean + Math.sqrt(3) * deviation * random();
  writeFileSync(join(folder, `${name}.data`), weights);
  copyFileSync(join(FOLDER, `weightless/${name}.onnx`), join(folder, `${name}.onnx`));
  return join(folder, `${name}.onnx`);
}

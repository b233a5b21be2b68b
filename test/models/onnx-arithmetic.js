// ONNX's arithmetic, shape and reduction nodes on random cases, against onnxruntime. Each input is a feed or a constant
// by chance, so the cases meet the device, the host, and numbers as operands.
import assert from "node:assert/strict";
import { createRequire } from "node:module";
import { join } from "node:path";
import { test } from "node:test";
import { openDevice } from "warpsmith";
import { decodeValues } from "#internal/core";
import "../support/no-tuning.js";
import { constant, encodeModel, node, runNode } from "../support/onnx.js";
import { GENERATORS, list, longs, pick } from "../support/onnx-arithmetic.js";
import { ROOT } from "../support/tools.js";

const peer = createRequire(join(ROOT, "bench/peer-packages/"))("onnxruntime-node");
const device = openDevice("cpu");
const CASES = 10 * Number(process.env.WARPSMITH_TEST_SCALE ?? 1);
const TOLERANCES = { float16: 4e-3, float32: 2e-5, float64: 1e-7 };

/** Undefined where onnxruntime has no kernel for the types. */
async function runPeer(operator, { inputs, attributes, opset, outputs }) {
  const names = inputs.map((input, i) => (input ? `x${i}` : ""));
  const feeds = Object.fromEntries(inputs.flatMap((input, i) => (input ? [[names[i], input]] : [])));
  const results = list(outputs, (i) => `y${i}`);
  const model = encodeModel(
    { nodes: [node(operator, names, results, attributes)], inputs: feeds, outputs: results },
    { opset },
  );
  const session = await peer.InferenceSession.create(model, { intraOpNumThreads: 1, logSeverityLevel: 4 }).catch(
    (error) => assert.match(error.message, /Could not find an implementation|Type Error/),
  );
  if (!session) return undefined;
  const tensors = Object.entries(feeds).map(([name, { type, data, dims }]) => [
    name,
    new peer.Tensor(type, data, dims),
  ]);
  const got = await session.run(Object.fromEntries(tensors));
  await session.release();
  return results.map((name) => got[name]);
}

const valuesOf = ({ type, data }) =>
  type === "float16" ? decodeValues(new Uint8Array(data.buffer, data.byteOffset, data.byteLength), "f16") : data;

function assertAgrees(got, want, what) {
  assert.deepEqual([got.type, got.dims], [want.type, want.dims], what);
  const values = valuesOf(got);
  const tolerance = TOLERANCES[want.type];
  for (const [i, wanted] of valuesOf(want).entries()) {
    const isClose = tolerance && Math.abs(values[i] - wanted) <= tolerance * (1 + Math.abs(wanted));
    if (!Object.is(values[i], wanted) && !(isClose && Number.isFinite(wanted)))
      assert.fail(`element ${i} is ${values[i]} in place of ${wanted}, for ${what}`);
  }
}

const describeCase = (inputs, { attributes, opset }) =>
  JSON.stringify(
    { inputs: inputs.map((it) => it && { ...it, data: `${it.data.slice(0, 8)}` }), attributes, opset },
    (_, it) => (typeof it === "bigint" ? `${it}` : it),
  );

// The first check of an index makes the device's range flag, which stays.
await runNode(device, "Gather", [longs([1]), longs([0])]);
const { liveBytes } = device.memory();

for (const [operator, generate] of Object.entries(GENERATORS))
  test(`${operator} agrees with onnxruntime`, async () => {
    let compared = 0;
    for (let tries = 0; compared < CASES && tries < 20 * CASES; tries++) {
      const example = generate();
      const wanted = await runPeer(operator, example);
      if (!wanted) continue;
      const inputs = example.inputs.map((input) => input && pick(input, constant(input)));
      const what = describeCase(inputs, example);
      const got = await runNode(device, operator, inputs, example.attributes, example).catch((error) =>
        assert.fail(`${error.message}, for ${what}`),
      );
      for (const [i, want] of wanted.entries()) assertAgrees(got[i], want, what);
      compared++;
    }
    assert.equal(compared, CASES);
    assert.equal(device.memory().liveBytes, liveBytes);
  });

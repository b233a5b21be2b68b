// Compares single nodes with onnxruntime-node.
import assert from "node:assert/strict";
import { createRequire } from "node:module";
import { join } from "node:path";
import { test } from "node:test";
import { gather } from "warpsmith";
import { decodeValues } from "#internal/core";
import { encodeModel, node, runGraph } from "./onnx.js";
import { ROOT } from "./tools.js";

const peer = createRequire(join(ROOT, "bench/peer-packages/"))("onnxruntime-node");

function graphOf(operator, inputs, attributes, outputs) {
  const names = inputs.map((input, i) => (input ? `x${i}` : ""));
  const pick = (test) => Object.fromEntries(inputs.flatMap((it, i) => (it && test(it) ? [[names[i], it]] : [])));
  const results = Array.from({ length: outputs }, (_, i) => `y${i}`);
  return {
    nodes: [node(operator, names, results, attributes)],
    inputs: pick((it) => !it.isConstant),
    constants: pick((it) => it.isConstant),
    outputs: results,
  };
}

async function runPeer(graph, opset) {
  const options = { intraOpNumThreads: 1, logSeverityLevel: 4, graphOptimizationLevel: "disabled" };
  const session = await peer.InferenceSession.create(encodeModel(graph, { opset }), options);
  const feeds = Object.entries(graph.inputs).map(([name, it]) => [name, new peer.Tensor(it.type, it.data, it.dims)]);
  return session.run(Object.fromEntries(feeds)).finally(() => session.release());
}

const valuesOf = ({ type, data }) =>
  type === "float16" ? decodeValues(new Uint8Array(data.buffer, data.byteOffset, data.byteLength), "f16") : data;

function assertClose(got, expected, slack) {
  assert.deepEqual([got.type, got.dims], [expected.type, expected.dims]);
  const values = valuesOf(got);
  const wanted = valuesOf(expected);
  const limit = got.type.startsWith("float") ? slack * Math.max(...wanted.map(Math.abs)) : slack;
  for (const [i, value] of wanted.entries())
    assert.ok(Math.abs(values[i] - value) <= limit, `element ${i} is ${values[i]} in place of ${value}`);
}

/**
 * A test for each `[title, operator, inputs, attributes, { outputs, opset, slack }]`. `slack` is how far a result may be
 * from the peer's: in codes, or as a share of the largest float.
 */
export function testBesidePeer(device, nodes) {
  // The first check of a range makes a flag, which the device keeps.
  device.scope(() => gather(device.zeros({ shape: [1] }), device.zeros({ shape: [1], dtype: "i32" }))).dispose();
  const idleBytes = device.memory().liveBytes;
  // Emulating is slow, and what differs between devices is the kernels, which many cases share.
  const cases = nodes.filter((_, i) => device.info.kind === "cpu" || i % 3 === 0);
  for (const [title, operator, inputs, attributes = {}, { outputs = 1, opset, slack = 0 } = {}] of cases)
    test(`${operator}: ${title}`, async () => {
      const graph = graphOf(operator, inputs, attributes, outputs);
      const expected = await runPeer(graph, opset);
      const got = await runGraph(device, graph, graph.inputs, { opset });
      for (const name of graph.outputs) assertClose(got[name], expected[name], slack);
      assert.equal(device.memory().liveBytes, idleBytes);
    });
}

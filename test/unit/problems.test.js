// How a command line names a call of an operator.
import assert from "node:assert/strict";
import { test } from "node:test";
import { conv, openDevice } from "warpsmith";
import { DEFINITIONS, parseProblem, WORKLOADS } from "#internal/cli";
import { bindCall, inferCall } from "#internal/runtime";
import "../support/no-tuning.js";

const problem = (text, dtype) => parseProblem(text.split(" "), dtype);
const planner = openDevice("emulator", { execute: false });

test("a call in words is the call in code", () => {
  const device = openDevice("cpu", { threads: 1 });
  const words = "conv 2x4x6x6:channels-last 8×4×3×3 stride=2,1 padding=[[0,1],[1,1]] activation=relu";
  const { tensors, run } = problem(`${words} batchNorm.mean=@8 batchNorm.variance=@8:1..2`, "f32").prepare(device);
  const [x, weight, mean, variance] = tensors.values();
  assert.deepEqual([...tensors.keys()], ["x", "weight", "batchNorm.mean", "batchNorm.variance"]);
  assert.deepEqual(x.strides, [144, 1, 24, 4]);
  assert.ok(variance.readSync().every((value) => value >= 1 && value <= 2));
  const padding = [
    [0, 1],
    [1, 1],
  ];
  const expected = conv(x, weight, { stride: [2, 1], padding, activation: "relu", batchNorm: { mean, variance } });
  assert.ok(expected.readSync().some((value) => value > 0));
  assert.deepEqual(run().readSync(), expected.readSync());

  const made = problem("matmul 3x5:f16:transposed 200:i32:2..4").prepare(device).tensors;
  assert.deepEqual([made.get("a").dtype, made.get("a").shape, made.get("a").strides], ["f16", [3, 5], [1, 3]]);
  assert.deepEqual([...new Set(made.get("b").readSync())].sort(), [2, 3, 4]);
  device.dispose();
});

test("every workload is a call that its operator takes", () => {
  for (const { call } of WORKLOADS) {
    const { operator, prepare } = problem(call);
    const { planned, found } = bindCall(operator.definition.parameters, prepare(planner).args);
    assert.doesNotThrow(() => inferCall(operator.definition, planned, found.length), call);
  }
});

test("without tensors an operator takes its headline call, whose options can be replaced", async () => {
  for (const { name } of DEFINITIONS.filter(({ workloads }) => workloads))
    assert.ok((await planner.record(problem(name).prepare(planner).run)).length > 0, name);
  assert.equal(problem("routerZLoss").text, "routerZLoss 37x8");
  assert.equal(problem("max-pool size=2").text, "maxPool 32x64x112x112:channels-last stride=2 padding=1 size=2");
});

test("a wrong call says how to write it", () => {
  for (const [text, message] of [
    ["matmull", /no operator "matmull"; there are .*matmul/],
    ["softmax 4,4", /not a tensor; write one as 4096x4096/],
    ["softmax 4x4:float", /a tag is a dtype/],
    ["softmax 4:transposed", /two axes/],
    ["softmax 4x4 axis=0 axis=1", /axis is given twice/],
    ["softmax 4x4 axis=[0", /as JSON/],
    ["softmax 4x4 axis=", /no value/],
    ["linear 4x4 4x4 bias=4", /as in bias=@4$/],
    ["linear 4x4", /weight must be a tensor.*\nA call that works: linear 4096x4096 4096x4096/],
  ])
    assert.throws(() => problem(text).prepare(planner).run(), { name: "WarpsmithError", message });
});

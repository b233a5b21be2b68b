import assert from "node:assert/strict";
import { copy } from "warpsmith";
import { mapValues } from "#internal/core";
import { namesOf } from "../../build/bench/compare.js";
import { operand } from "./operands.js";
import { samplesOf } from "./samples.js";
import { toleranceOf } from "./tolerance.js";

const SMALLEST_TILE = 16;

/** Throws if a result is wrong. Gives the number of samples, and the largest share of its tolerance that one used. */
function checkResult(problem, values, got, algorithms) {
  const { output, axes, depth, terms = depth, tile = SMALLEST_TILE } = problem;
  const { columns = output.shape.at(axes?.at(-1) ?? -1) } = problem;
  const place = (index) => `row ${Math.floor(index / columns)}, column ${index % columns}`;
  for (let index = 0; index < got.length; index++)
    if (!Number.isFinite(got[index])) assert.fail(`${place(index)} is ${got[index]}; NaN may mean never written`);

  const reference = problem.reference(values);
  const tolerance = toleranceOf(problem, algorithms);
  const samples = samplesOf(got.length / columns, columns, tile, terms);
  const wrong = [];
  let worst = 0;
  for (const index of samples) {
    const want = reference(Math.floor(index / columns), index % columns);
    const error = Math.abs(got[index] - want.value);
    if (!(error <= tolerance(want)))
      wrong.push(`${place(index)} is ${got[index]}, and should be ${want.value} ± ${tolerance(want).toPrecision(2)}`);
    if (error > 0) worst = Math.max(worst, error / tolerance(want));
  }
  if (wrong.length > 0) {
    const title = `${wrong.length} of ${samples.length} samples are wrong, by up to ${worst.toPrecision(2)} tolerances`;
    assert.fail([title, ...wrong.slice(0, 3), wrong.at(-1)].join("\n"));
  }
  return { samples: samples.length, shareOfTolerance: Number(worst.toPrecision(2)) };
}

/** Runs a problem with `options` added to its call, and holds samples of the result to float64. */
export async function check(device, problem, options = {}, report = undefined) {
  let seed = 0;
  const { out, operands } = device.scope(() => ({
    // Memory from the pool may hold the right answer of an earlier algorithm.
    out: copy(device.tensor([Number.NaN], { shape: [1] }), { out: device.empty(problem.output) }),
    operands: mapValues(problem.inputs, (spec) => operand(device, spec, 7919 * ++seed)),
  }));
  const tensors = mapValues(operands, ({ tensor }) => tensor);
  try {
    await report?.({ step: "compiling" });
    const launches = await device.record(() => device.scope(() => void problem.call(tensors, { ...options, out })));
    const launched = namesOf(launches);
    await report?.({ step: "running", ...launched });
    const got = device.scope(() =>
      copy(problem.axes ? out.permute(problem.axes) : out, { layout: "contiguous" }).readSync(),
    );
    await report?.({ step: "checking" });
    const values = mapValues(operands, (it) => it.values);
    return checkResult(problem, values, got, launched.algorithms);
  } finally {
    for (const tensor of [out, ...Object.values(tensors)]) tensor.dispose();
  }
}

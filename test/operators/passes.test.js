// Each rule of the graph's passes, against the same calls made directly. test/models/passes.js has the wider sweep.
import assert from "node:assert/strict";
import { after, describe, test } from "node:test";
import * as w from "warpsmith";
import { FORMS, NEAR_MISSES } from "../support/motifs.js";
import { checkRandomProgram, compare, fired, programOf, RULES } from "../support/passes.js";

const VIEWS = ["reshape", "permute", "slice", "expand", "relayout", "restore"];
const SIZES = [
  [2, 3],
  [3, 1],
];

const callsOf = ({ nodes }) => nodes.map(({ operation }) => operation.name).filter((name) => !VIEWS.includes(name));

describe("the passes", () => {
  const device = w.openDevice("cpu", { threads: 1 });
  after(() => device.dispose());
  // What counts is whether a rule fires where the sizes are unknown.
  const options = { sizes: [...SIZES, [2, 0]], beforeRun: (size) => size === SIZES[1] && fired.clear() };

  for (const { name } of RULES)
    test(name, () => {
      assert.ok(FORMS[name], "the rule has no form to test it with");
      for (const [calls, motif] of FORMS[name]) {
        assert.equal(callsOf(compare(device, programOf(motif), options)).join(" "), calls, `${motif}`);
        assert.ok(fired.has(name), `it missed ${motif}`);
      }
      for (const motif of NEAR_MISSES[name] ?? []) {
        compare(device, programOf(motif), options);
        assert.ok(!fired.has(name), `it took ${motif}`);
      }
    });

  test("equal calls are made once, and calls whose numbers were equal only at first are not", () => {
    const program = (_, x) => [w.concat([w.mul(x, 3), w.mul(x, 3), w.mul(x, x.shape[1])])];
    assert.deepEqual(callsOf(compare(device, program, { sizes: SIZES })), ["mul", "mul", "concat"]);
  });

  test("a chain of convolutions runs with its channels last", () => {
    const program = (b, x) => [w.conv(w.conv(x.permute([0, 2, 1]), b.weight([4, 8, 1])), b.weight([4, 4, 1]))];
    const { nodes } = compare(device, program, { sizes: SIZES });
    const layouts = nodes.filter(({ operation }) => operation.name === "relayout").map(({ args }) => args[1]);
    assert.deepEqual(layouts, ["channels-last"]);
  });

  test("random programs give what their calls do", () => {
    const seeds = [1, 2, 3, 4, 5, 6];
    assert.ok(seeds.filter((seed) => checkRandomProgram(device, seed, { stride: 12, dtypes: ["f32"] })).length > 3);
  });
});

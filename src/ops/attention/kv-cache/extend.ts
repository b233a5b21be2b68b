// Lengths grow on the device, so a replayed graph needs nothing from the host to know where its tokens are.

import { type HostTarget, hostKernel, loop as loopOnHost } from "../../../compiler/host/index.js";
import { checkInteger } from "../../../core/check.js";
import { lazy, memoize } from "../../../core/collections.js";
import { checkSizes, checkTyped } from "../../../engines/checks.js";
import { offsetOf } from "../../../engines/gpu.js";
import { hostOf } from "../../../engines/host.js";
import { block, i64, kernel, loop, output, thread, u32 } from "../../../kernel.js";
import { defineOperator, type Tensor } from "../../../runtime/operator/index.js";

const THREADS = 128;
const params = { lengths: output(u32), positions: output(u32), tokens: u32 };

/** Each block takes one sequence, and so does each chunk of the host kernel. */
const gpuKernel = lazy(() =>
  kernel({ name: "advanceLengths", threads: THREADS, params }, (p) => {
    const length = p.lengths.load(block.x);
    const positions = p.positions.at(offsetOf([block.x], [p.tokens.to(i64)]));
    loop({ from: thread.x, to: p.tokens, step: THREADS }, (token) => positions.store(token, length.add(token)));
    block.sync();
    p.lengths.store(block.x, length.add(p.tokens), { mask: thread.x.eq(0) });
  }),
);

const cpuKernel = memoize((target: HostTarget) =>
  hostKernel({ name: "advanceLengths", target, precision: "f32", params }, (p, sequence) => {
    const length = p.lengths.at(sequence).loadInt();
    const positions = p.positions.at(sequence.mul(p.tokens));
    loopOnHost(p.tokens, (token) => positions.at(token).storeInt(length.add(token)));
    p.lengths.at(sequence).storeInt(length.add(p.tokens));
  }),
);

/** Adds `tokens` to each of the dense `lengths`, and gives the positions of the new tokens. */
export const extend: (lengths: Tensor, tokens: number) => Tensor = defineOperator({
  name: "extend",
  parameters: ["lengths", "tokens"],
  infer(results, lengths, tokens) {
    const [sequences] = checkSizes("lengths", checkTyped("lengths", lengths, ["i32"]), ["sequences"]).shape;
    const shape = [sequences, checkInteger("tokens", tokens, 0)];
    results.add(lengths, lengths);
    return { result: results.add({ shape, dtype: "i32" }, undefined), lengths };
  },
  plan(planner, { result: positions, lengths }) {
    const { hardware } = planner;
    const [sequences, tokens] = positions.shape;
    const args = { lengths, positions, tokens };
    planner.algorithm = "kv-cache";
    if (hardware.host) planner.launchHost(cpuKernel(hostOf(hardware).target), sequences, args);
    else planner.launch(gpuKernel(), sequences, args);
  },
  examples: ["3:i32:0..9 5.0"],
});

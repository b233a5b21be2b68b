// If, Loop and Scan. A loop's body is traced once for each set of shapes, and the host steps through the iterations.

import { setImmediate } from "node:timers/promises";
import { checkAxis } from "../../core/check.js";
import { fail } from "../../core/errors.js";
import { type Shape, sameShape, showShape } from "../../core/shapes.js";
import { copy } from "../../ops/elementwise/copy.js";
import type { Tensor } from "../../runtime/tensor.js";
import type { Attributes } from "../attributes.js";
import type { Call, Translations } from "../call.js";
import { dtypeOf } from "../element-types.js";
import type { Interpreter, Typed } from "../interpreter.js";
import { disposeAll, Operand, share, toDevice } from "../operand.js";
import { readNumber } from "./common/inputs.js";
import { entryOf } from "./common/tensors.js";

function checkCount(what: string, count: number, wanted: number): void {
  if (count !== wanted) fail("INVALID_FILE", `it has ${count} ${what}, and must have ${wanted}`);
}

/** Outside a trace, the view on the way to the entry must be disposed. */
const sliceAt = (x: Tensor, axis: number, index: number): Tensor => x.device.scope(() => entryOf(x, axis, index));

/** How a scan output is put together. */
interface Stacking {
  readonly axis: number;
  readonly isReversed: boolean;
}

/** What a loop has made so far: the state for its next iteration, and the parts of its scan outputs. It owns them. */
class Iterations {
  state: Operand[] = [];
  private readonly parts: Operand[][] = [];

  constructor(
    private readonly call: Call,
    private readonly body: Interpreter,
    private readonly signal?: AbortSignal,
  ) {}

  get count(): number {
    return this.parts.length;
  }

  /** State that stayed on the host, such as a counter, would trace the body again in each iteration. */
  start(initial: readonly Operand[]): void {
    for (const it of initial) this.state.push(toDevice(share(this.call.device, it)));
  }

  /** Gives the `leading` results that come before the state, which the caller then owns. */
  async step(inputs: readonly Operand[], leading = 0): Promise<Operand[]> {
    // A body that the host computes alone would never let the event loop turn, and so could not be aborted.
    await setImmediate();
    this.signal?.throwIfAborted();
    const results = await this.body.run(inputs, this.call.scope, this.signal);
    const end = leading + this.state.length;
    disposeAll(this.state);
    this.parts.push(results.slice(end));
    // The state is owned before it is uploaded, so that it is disposed if an upload fails.
    this.state = results.slice(leading, end);
    this.state = this.state.map(toDevice);
    return results.slice(0, leading);
  }

  /** The node's outputs. `inputs` are like those of an iteration, for the shapes of the results of none. */
  finish(stackings: readonly Stacking[], inputs: readonly Typed[]): Operand[] {
    const { body, call, parts } = this;
    const first = body.outputs.length - stackings.length;
    const items = parts[0] ?? this.infer(inputs, first);
    const stacked = call.device.scope(() => stackings.map((it, i) => this.stack(i, items[i], it)));
    const state = this.state.map((it) => share(call.device, it));
    return [...state, ...stacked.map((tensor, i) => Operand.of(tensor, items[i].type))];
  }

  dispose(): void {
    for (const operands of [this.state, ...this.parts]) disposeAll(operands);
  }

  /** As in onnxruntime, a dynamic axis of a result that was never made has size 0. */
  private infer(inputs: readonly Typed[], first: number): Typed[] {
    const rehearsed = this.body.rehearse(inputs, this.call.scope).slice(first);
    return this.body.outputs.slice(first).map(({ type, shape = [] }, i) => {
      if (rehearsed[i]) return rehearsed[i];
      if (!type) fail("UNSUPPORTED", `it ran no iteration, and the body does not declare the type of scan output ${i}`);
      return { type, shape: shape.map((size) => (typeof size === "number" ? size : 0)) };
    });
  }

  private stack(index: number, { type, shape }: Typed, { axis, isReversed }: Stacking): Tensor {
    const { count } = this;
    const along = checkAxis("scan_output_axes", axis, shape.length + 1);
    const stacked = this.call.device.empty({ shape: shape.toSpliced(along, 0, count), dtype: dtypeOf(type) });
    for (const [i, { [index]: part }] of this.parts.entries()) {
      if (part.type !== type || !sameShape(part.shape, shape))
        fail(
          "INVALID_SHAPE",
          `scan output ${index} is ${type}${showShape(shape)} at first, and ${part.type}${showShape(part.shape)} in iteration ${i}`,
        );
      copy(part.tensor, { out: sliceAt(stacked, along, isReversed ? count - 1 - i : i) });
    }
    return stacked;
  }
}

async function runLoop(call: Call, signal?: AbortSignal): Promise<Operand[]> {
  const body = call.subgraph("body");
  const [limit, condition] = call.inputs;
  const trips = limit ? await readNumber("the trip count", limit) : Infinity;
  let keepsGoing = !condition || (await readNumber("the condition", condition)) !== 0;
  const scalarFor = (input: number): Shape => (body.inputs[input].shape?.length === 1 ? [1] : []);
  const loop = new Iterations(call, body, signal);
  const leading = (): Operand[] => [
    call.onHost("i64", scalarFor(0), [loop.count]),
    call.onHost("bool", scalarFor(1), [1]),
  ];
  try {
    loop.start(call.inputs.slice(2).map((_, i) => call.input(2 + i)));
    while (keepsGoing && loop.count < trips) {
      const passing = leading();
      try {
        passing.push(...(await loop.step([toDevice(passing[0]), passing[1], ...loop.state], 1)));
        keepsGoing = (await readNumber("the body's condition", passing[2])) !== 0;
      } finally {
        disposeAll(passing);
      }
    }
    const stackings = body.outputs.slice(1 + loop.state.length).map(() => ({ axis: 0, isReversed: false }));
    return loop.finish(stackings, [...leading(), ...loop.state]);
  } finally {
    loop.dispose();
  }
}

/** The axes and directions of Scan's inputs or outputs. */
function stackingsOf(node: Attributes, side: "input" | "output", count: number): Stacking[] {
  const [axes, directions] = ["axes", "directions"].map((kind) => {
    const name = `scan_${side}_${kind}`;
    const list = node.ints(name, new Array<number>(count).fill(0));
    checkCount(name, list.length, count);
    return list;
  });
  return axes.map((axis, i) => ({ axis, isReversed: directions[i] !== 0 }));
}

function layoutOfScan(node: Attributes): { states: number; scanned: Stacking[]; stackings: Stacking[] } {
  if (node.opset < 9) fail("UNSUPPORTED", "its form of opset 8, with a batch axis, is not supported");
  const { inputs, outputs } = node.graph("body");
  const count = node.int("num_scan_inputs");
  const states = inputs.length - count;
  checkCount("inputs", node.node.inputs.length, inputs.length);
  if (count < 1 || states < 0 || states > outputs.length)
    fail(
      "INVALID_FILE",
      `num_scan_inputs is ${count}, and the body has ${inputs.length} inputs and ${outputs.length} outputs`,
    );
  return {
    states,
    scanned: stackingsOf(node, "input", count),
    stackings: stackingsOf(node, "output", outputs.length - states),
  };
}

async function runScan(call: Call, signal?: AbortSignal): Promise<Operand[]> {
  const { states, scanned, stackings } = layoutOfScan(call);
  const sources = scanned.map(({ axis, isReversed }, i) => {
    const { type, shape, tensor } = call.input(states + i);
    const along = checkAxis("scan_input_axes", axis, shape.length);
    return { type, tensor, along, isReversed, length: shape[along], shape: shape.toSpliced(along, 1) };
  });
  const [{ length }] = sources;
  if (sources.some((it) => it.length !== length))
    fail("INVALID_SHAPE", `the scan inputs must have one length, got ${sources.map((it) => it.length).join(", ")}`);
  const loop = new Iterations(call, call.subgraph("body"), signal);
  try {
    loop.start(call.inputs.slice(0, states).map((_, i) => call.input(i)));
    for (let i = 0; i < length; i++) {
      const slices = sources.map(({ type, tensor, along, isReversed }) =>
        Operand.of(sliceAt(tensor, along, isReversed ? length - 1 - i : i), type),
      );
      await loop.step([...loop.state, ...slices]).finally(() => disposeAll(slices));
    }
    return loop.finish(stackings, [...loop.state, ...sources]);
  } finally {
    loop.dispose();
  }
}

const BRANCHES = ["else_branch", "then_branch"];

export const CONTROL_FLOW: Translations = {
  If: {
    attributes: BRANCHES,
    check(node) {
      for (const name of BRANCHES) {
        checkCount(`inputs in ${name}`, node.graph(name).inputs.length, 0);
        checkCount(`outputs in ${name}`, node.graph(name).outputs.length, node.node.outputs.length);
      }
    },
    lower: (call) => call.subgraph(BRANCHES[Number(call.number(0) !== 0)]).inline([], call.scope),
    async run(call, signal) {
      const condition = await readNumber("the condition", call.input(0));
      return call.subgraph(BRANCHES[Number(condition !== 0)]).run([], call.scope, signal);
    },
  },
  Loop: {
    attributes: ["body"],
    takesWidened: true,
    check(node) {
      const { inputs, outputs } = node.graph("body");
      checkCount("inputs in its body", inputs.length, Math.max(node.node.inputs.length, 2));
      checkCount("outputs in its body", outputs.length, Math.max(node.node.outputs.length + 1, inputs.length - 1));
    },
    run: runLoop,
  },
  Scan: {
    attributes: [
      "body",
      "num_scan_inputs",
      "scan_input_axes",
      "scan_input_directions",
      "scan_output_axes",
      "scan_output_directions",
    ],
    takesWidened: true,
    check: layoutOfScan,
    run: runScan,
  },
};

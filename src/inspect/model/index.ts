// Loads an ONNX model, runs it or plans it for a GPU, and reports.
import { GPUS } from "../../compiler/ptx/gpus.js";
import type { Target } from "../../compiler/ptx/targets.js";
import { fail, WarpsmithError } from "../../core/errors.js";
import { product } from "../../core/integers.js";
import { packedBytes } from "../../onnx/element-types.js";
import { ExternalData } from "../../onnx/file/external.js";
import { readModel } from "../../onnx/file/read.js";
import { Interpreter, type Typed } from "../../onnx/interpreter.js";
import type { Initializer, OnnxModel, ValueInfo } from "../../onnx/model.js";
import { disposeAll, Operand } from "../../onnx/operand.js";
import { capturedBy } from "../../onnx/schedule.js";
import { Store } from "../../onnx/store.js";
import { findUnsupported, findUntranslatable, graphsIn } from "../../onnx/support.js";
import { resultTypeOf } from "../../onnx/transfer.js";
import type { Device } from "../../runtime/device.js";
import { openDevice } from "../../runtime/open-device.js";
import type { Tensor } from "../../runtime/tensor.js";
import { clip, plainName } from "../format.js";
import { sumOf } from "../totals.js";
import type { Execution, ModelReport, PortReport } from "./report.js";
import { Survey } from "./survey.js";
import { DataNeeded, recordReads, replayReads } from "./tape.js";
import { estimateStep, measureSteps, median, repeats } from "./timing.js";

const MAX_SENTENCE = 400;

export interface Feed extends Typed {
  /** What it holds, in words. */
  readonly values: string;
  make(device: Device): Tensor;
}

/** One for each input, with a sentence for each guess that went into them. */
export interface Feeds {
  readonly feeds: readonly Feed[];
  readonly guesses: readonly string[];
}

/** A model on a device, which can run it with the inputs at hand. */
interface Loaded {
  readonly store: Store;
  run(): Promise<Typed[]>;
}

interface Outcome {
  readonly execution: Execution;
  readonly outputs: readonly Typed[];
  readonly note?: string;
}

/** Thrown with all that the translations refuse at the sizes that were tried. */
class Refused {
  constructor(readonly missing: readonly string[]) {}
}

class Inspection {
  constructor(
    private readonly file: string,
    private readonly model: OnnxModel,
    private readonly feeds: readonly Feed[],
  ) {}

  measure(): Promise<Outcome> {
    return this.on(openDevice(), async ({ store, run }) => {
      const { device, compiler } = store;
      await run();
      const survey = new Survey(store, (instance, given) =>
        measureSteps(instance, given, compiler.workspaceOn(device)),
      );
      const outputs = await survey.watch(run);
      const times: number[] = [];
      for (const _ of repeats()) {
        const start = performance.now();
        await run();
        times.push(performance.now() - start);
      }
      const { kind, name } = device.info;
      const timing = { source: "measured", device: name, kind, runMilliseconds: median(times) } as const;
      return { outputs, execution: { timing, ...survey.constants, segments: await survey.segments() } };
    });
  }

  async estimate(target: Target): Promise<Outcome> {
    try {
      return await this.plan(target);
    } catch (error) {
      if (!(error instanceof DataNeeded)) throw error;
    }
    const tape = await this.on(openDevice("cpu"), async ({ store, run }) => {
      const reads = recordReads(store.device);
      await run();
      return reads;
    });
    const note = "Some sizes or branches depend on data. They are those of one run on the CPU.";
    return { ...(await this.plan(target, tape)), note };
  }

  private plan({ name }: Target, tape?: readonly Uint8Array[]): Promise<Outcome> {
    return this.on(openDevice("emulator", { target: name, execute: false }), async ({ store, run }) => {
      const { device } = store;
      replayReads(device, tape);
      const survey = new Survey(store, async ({ schedule }) =>
        schedule.steps.map((step) => estimateStep(step, device.backend.hardware)),
      );
      const outputs = await survey.watch(run);
      const timing = { source: "estimate", target: name, gpu: GPUS[name].name } as const;
      return { outputs, execution: { timing, ...survey.constants, segments: await survey.segments() } };
    });
  }

  /** It closes the device. */
  private async on<T>(device: Device, use: (loaded: Loaded) => Promise<T>): Promise<T> {
    const { file, model, feeds } = this;
    const store = new Store(device);
    try {
      await store.load(model, new ExternalData(file, new Map()));
      const interpreter = new Interpreter(model.graph, store);
      const inputs = feeds.map(({ type, make }) => Operand.of(make(device), type));
      const run = async (): Promise<Typed[]> => {
        const results = await interpreter.run(inputs, new Map());
        disposeAll(results);
        await device.synchronize();
        for (const result of results) resultTypeOf(result);
        return results;
      };
      return await use({ store, run }).catch((error: unknown) => {
        if (!(error instanceof WarpsmithError && error.code === "UNSUPPORTED")) throw error;
        // A run stops at the first node that it cannot translate.
        const sized = feeds.map(({ type, shape }, i) => ({ name: model.graph.inputs[i].name, type, shape }));
        const others = findUntranslatable(new Interpreter({ ...model.graph, inputs: sized }, store));
        throw new Refused([...new Set([error.message, ...others])]);
      });
    } finally {
      store.dispose();
      device.dispose();
    }
  }
}

function typeOf({ type, shape }: Omit<ValueInfo, "name">): string {
  const sizes = shape?.map((size) => plainName(`${size}`, 40) || "?");
  return clip(`${type ?? "?"}[${sizes?.join(", ") ?? "…"}]`, MAX_SENTENCE);
}

const portOf = (name: string, info: ValueInfo): PortReport => ({ name: plainName(name), declared: typeOf(info) });

/** What the file alone tells. */
function summarize(file: string, { graph, constants, outputNames }: OnnxModel) {
  const nodes = graphsIn(graph).flatMap((it) => it.nodes);
  const opsets = new Map(
    nodes.map(({ operator, opset: version }) => {
      const domain = plainName(operator.slice(0, Math.max(0, operator.lastIndexOf("."))), 60) || "ai.onnx";
      return [`${domain} ${version}`, { domain, version }];
    }),
  );
  const weights = [...new Set(capturedBy(graph).flatMap((name): Initializer | [] => constants.get(name) ?? []))];
  return {
    version: 1 as const,
    subject: plainName(file, MAX_SENTENCE),
    opsets: [...opsets.values()],
    nodes: nodes.length,
    weights: {
      tensors: weights.length,
      elements: sumOf(weights, ({ shape }) => product(shape)),
      bytes: sumOf(weights, ({ type, shape }) => packedBytes(type, product(shape))),
    },
    inputs: graph.inputs.map((input) => portOf(input.name, input)),
    outputs: graph.outputs.map((output, i) => portOf(outputNames[i], output)),
  };
}

/** `attemptsFor` gives the inputs to try, in order. Without a target the model is run on the best device. */
export async function inspectModel(
  file: string,
  attemptsFor: (inputs: readonly ValueInfo[]) => readonly Feeds[],
  target?: Target,
): Promise<ModelReport> {
  const model = await readModel(file, new ExternalData(file, new Map()));
  const summary = summarize(file, model);
  const refusal = (missing: readonly string[], notes: readonly string[] = []): ModelReport => ({
    ...summary,
    runs: false,
    missing: missing.map((it) => plainName(it, MAX_SENTENCE)),
    notes,
  });
  const unsupported = findUnsupported(model);
  if (unsupported.length > 0) return refusal(unsupported);

  let failure: WarpsmithError | undefined;
  const attempts = attemptsFor(model.graph.inputs);
  for (const { feeds, guesses } of attempts) {
    try {
      const inspection = new Inspection(file, model, feeds);
      const { execution, outputs, note } = await (target ? inspection.estimate(target) : inspection.measure());
      return {
        ...summary,
        inputs: summary.inputs.map((it, i) => ({ ...it, actual: typeOf(feeds[i]), values: feeds[i].values })),
        outputs: summary.outputs.map((it, i) => ({ ...it, actual: typeOf(outputs[i]) })),
        runs: true,
        missing: [],
        notes: [
          guesses,
          failure ? `The first guess failed: ${plainName(failure.message, MAX_SENTENCE)}.` : [],
          note ?? [],
        ].flat(),
        execution,
      };
    } catch (error) {
      if (error instanceof Refused) return refusal(error.missing, guesses);
      // Other sizes would not mend a file.
      if (!(error instanceof WarpsmithError) || error.code === "INVALID_FILE") throw error;
      failure ??= error;
    }
  }
  const { code, message } = failure as WarpsmithError;
  return fail(code, [`${message}.`, ...attempts[0].guesses].join(" "));
}

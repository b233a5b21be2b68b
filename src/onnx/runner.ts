// A loaded model, and one run of it: from a caller's feeds and fetches to its results.
import { remember } from "../core/collections.js";
import { fail, show } from "../core/errors.js";
import { copy } from "../ops/elementwise/copy.js";
import { retain } from "./devices.js";
import { Interpreter } from "./interpreter.js";
import type { OnnxGraph } from "./model.js";
import { disposeAll, type Operand } from "./operand.js";
import type { Store } from "./store.js";
import { type OnnxTensor, onDevice } from "./tensor.js";
import { checkGiven, download, fill, type Given, resultTypeOf, upload } from "./transfer.js";

/** The outputs that are asked for, each with the tensor to write it into, if the caller has one. */
export type Fetches = ReadonlyMap<string, OnnxTensor | null>;

const NO_SCOPE: ReadonlyMap<string, Operand> = new Map();

export class Runner {
  readonly whole: Interpreter;
  private readonly inputNames: ReadonlySet<string>;
  private readonly outputIndices: ReadonlyMap<string, number>;
  /** One for each set of fetches, with only the nodes that those need. */
  private readonly partial = new Map<string, Interpreter>();

  constructor(
    private readonly graph: OnnxGraph,
    private readonly outputNames: readonly string[],
    /** The outputs that stay on the device. */
    private readonly resident: ReadonlySet<string>,
    readonly store: Store,
  ) {
    this.whole = new Interpreter(graph, store);
    this.inputNames = new Set(graph.inputs.map(({ name }) => name));
    this.outputIndices = new Map(outputNames.map((name, index) => [name, index]));
  }

  /** It has copied the feeds by the time that it returns its promise. */
  async run(feeds: unknown, fetches: Fetches | undefined, signal?: AbortSignal): Promise<Record<string, OnnxTensor>> {
    const { device } = this.store;
    const given = this.checkFeeds(feeds);
    const targets = this.checkFetches(fetches);
    const names = fetches ? this.outputNames.filter((name) => fetches.has(name)) : this.outputNames;
    const inputs: Operand[] = [];
    let results: Operand[] = [];
    try {
      for (const it of given) inputs.push(upload(it, device));
      results = await this.interpreterFor(names).run(inputs, NO_SCOPE, signal);
      const isRead = (name: string): boolean => !targets.has(name) && !this.resident.has(name);
      const deliveries = results.map((result, i) => {
        const target = targets.get(names[i]);
        return target ? fill(target, result, names[i]) : isRead(names[i]) ? download(result) : undefined;
      });
      // Without a read, an index out of range on a GPU would be reported to some later run.
      const [read] = await Promise.all([Promise.all(deliveries), names.every(isRead) || device.synchronize()]);
      signal?.throwIfAborted();
      const kept = this.keep(results, (i) => !read[i] && !targets.has(names[i]), inputs);
      return Object.fromEntries(
        names.map((name, i) => [name, read[i] ?? kept[i] ?? (fetches?.get(name) as OnnxTensor)]),
      );
    } finally {
      disposeAll(inputs);
      disposeAll(results);
    }
  }

  /** The results that stay on the device. Callers may write to them, so each gets memory that nothing else has. */
  private keep(results: Operand[], isKept: (index: number) => boolean, inputs: Operand[]): (OnnxTensor | undefined)[] {
    const { store } = this;
    if (this.resident.size === 0) return [];
    const seen = new Set(inputs.map(({ tensor }) => tensor.storage));
    // The scope frees the copies if a later one fails.
    const kept = store.device.scope(() =>
      results.map((result, i) => {
        if (!isKept(i)) return undefined;
        const type = resultTypeOf(result);
        const { tensor } = result;
        const isShared = store.backs(tensor) || seen.has(tensor.storage);
        seen.add(tensor.storage);
        return { type, tensor: isShared ? copy(tensor, { layout: "contiguous" }) : tensor.viewAt(tensor) };
      }),
    );
    return kept.map((it) => {
      if (!it) return undefined;
      const release = retain(store.device);
      return onDevice(it.type, it.tensor, () => {
        it.tensor.dispose();
        release();
      });
    });
  }

  private interpreterFor(names: readonly string[]): Interpreter {
    if (names.length === this.outputNames.length) return this.whole;
    const indices = names.map((name) => this.outputIndices.get(name) as number);
    const outputs = indices.map((index) => this.graph.outputs[index]);
    return remember(this.partial, `${indices}`, () => new Interpreter({ ...this.graph, outputs }, this.store));
  }

  private checkFeeds(given: unknown): Given[] {
    const { inputs } = this.graph;
    const listed = (): string => `the model takes ${inputs.map(({ name }) => show(name)).join(", ") || "none"}`;
    if (typeof given !== "object" || given === null || Symbol.iterator in given)
      fail("INVALID_ARGUMENT", `feeds must be an object with a tensor for each input, got ${show(given)}`);
    const feeds = given as Record<string, unknown>;
    for (const name of Object.keys(feeds))
      if (!this.inputNames.has(name) && feeds[name] !== undefined)
        fail("INVALID_ARGUMENT", `feeds has ${show(name)}, which is no input; ${listed()}`);
    return inputs.map((input) => {
      const value = Object.hasOwn(feeds, input.name) ? feeds[input.name] : undefined;
      if (value === undefined)
        fail("INVALID_ARGUMENT", `the input ${show(input.name)} is missing in feeds; ${listed()}`);
      return checkGiven("input", input, value, this.store.device);
    });
  }

  private checkFetches(fetches: Fetches | undefined): Map<string, Given> {
    const targets = new Map<string, Given>();
    if (fetches?.size === 0) fail("INVALID_ARGUMENT", "fetches must name an output");
    for (const [name, value] of fetches ?? []) {
      if (!this.outputIndices.has(name))
        fail(
          "INVALID_ARGUMENT",
          `fetches has ${show(name)}, which is no output; the model gives ${show(this.outputNames)}`,
        );
      if (value !== null) targets.set(name, checkGiven("fetch", { name }, value, this.store.device));
    }
    return targets;
  }
}

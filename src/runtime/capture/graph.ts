import { type Bundle, MAIN_STREAM } from "../../backends/backend.js";
import { limitArguments } from "../../core/arity.js";
import { blame, fail } from "../../core/errors.js";
import { uninterrupted } from "../background.js";
import type { Device } from "../device.js";
import { describeLaunch } from "../launch/kernels.js";
import type { Capture, Command, Refresh } from "./capture.js";

// Only a backstop, as for tensors.
const forgotten = new FinalizationRegistry<() => void>((release) => release());

// A closure made in the constructor would keep the graph from ever being collected.
function releaser(capture: Capture, bundle: Bundle | undefined): () => void {
  return () => {
    bundle?.dispose();
    capture.release();
  };
}

function runAll(commands: readonly Command[]): void {
  for (const { run } of commands) run();
}

/** The launches of `device.capture`, and the memory that they use. */
export class Graph<Result = unknown> implements Disposable {
  readonly #device: Device;
  readonly #capture: Capture;
  readonly #commands: readonly Command[];
  readonly #refreshes: readonly Refresh[];
  readonly #bundle: Bundle | undefined;
  #release: (() => void) | undefined;

  /** @internal */
  constructor(
    device: Device,
    capture: Capture,
    /** What the captured function returned. Each replay fills the tensors in it anew. */
    readonly result: Result,
  ) {
    const { commands, refreshes } = capture.split();
    this.#device = device;
    this.#capture = capture;
    this.#commands = commands;
    this.#refreshes = refreshes;
    this.#bundle = commands.length > 0 ? device.backend.bundle?.(() => runAll(commands)) : undefined;
    this.#release = releaser(capture, this.#bundle);
    forgotten.register(this, this.#release);
  }

  /**
   * Runs the launches, on what their tensors hold now, and gives `result`. On a GPU it enqueues them and returns at
   * once.
   *
   * @example
   * token.write([id]);
   * const logits = await step.replay().read();
   */
  replay(): Result {
    try {
      this.#run();
      return this.result;
    } catch (error) {
      return blame("replay", error);
    }
  }

  /**
   * Lets go of the graph's memory. The tensors of `result` last until they are disposed too. Doing so twice is safe.
   */
  dispose(): void {
    this.#release?.();
    this.#release = undefined;
  }

  [Symbol.dispose](): void {
    this.dispose();
  }

  [Symbol.for("nodejs.util.inspect.custom")](): string {
    return `<graph of ${this.#commands.length} launches on ${this.#device.kind}${this.#release ? "" : ", disposed"}>`;
  }

  #run(): void {
    const device = this.#device;
    device.checkOpen();
    device.checkNotCapturing("a replay");
    if (!this.#release) fail("DISPOSED", "the graph has been disposed");
    for (const prelude of this.#capture.preludes) prelude.check();
    for (const prelude of this.#capture.preludes) prelude.run();
    device.rangeFlag.watch(this.#capture.checks);
    for (const { source, derived, commands } of this.#refreshes) {
      if (derived.version === source.version) continue;
      uninterrupted(device, () => this.#launch(commands));
      derived.version = source.version;
    }
    for (const [{ allocation }, bytes] of this.#capture.resets) device.backend.write(allocation, 0, bytes);
    for (const storage of this.#capture.written) storage.version++;
    this.#launch(this.#commands, this.#bundle);
    // Only at the end, since the preludes have counted on every launch.
    if (device.kind === "cpu") device.rangeFlag.checkpoint();
  }

  #launch(commands: readonly Command[], bundle?: Bundle): void {
    const { recordings, profile } = this.#device.kernels;
    for (const recording of recordings)
      for (const { launch } of commands)
        if (launch) recording.push(describeLaunch(launch, launch.algorithm, launch, launch.algorithmIds));
    if (profile)
      for (const { launch, run } of commands)
        launch ? profile.measure(launch, () => run(MAIN_STREAM)) : run(MAIN_STREAM);
    else if (bundle) bundle.run();
    else runAll(commands);
  }
}

limitArguments(Graph, { replay: 0 });

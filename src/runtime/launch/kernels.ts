import { type Backend, type Launcher, type LaunchShape, MAIN_STREAM } from "../../backends/backend.js";
import type { Kernel } from "../../compiler/dsl/kernel.js";
import { type ParamLayout, PointerParam } from "../../compiler/dsl/params.js";
import type { HostKernel } from "../../compiler/host/kernel.js";
import type { Dim3 } from "../../compiler/ptx/model.js";
import { lazy, RecentMap, remember } from "../../core/collections.js";
import type { Capture, Command } from "../capture/capture.js";
import type { Profile } from "./profile.js";

/** One kernel launch, as `device.record` reports it. */
export interface Launch extends LaunchShape {
  readonly name: string;
  /** The operator's algorithm; `"custom"` for a kernel of your own. */
  readonly algorithm: string;
  /** Absent for a host kernel, whose `grid[0]` counts the chunks that its threads share. */
  readonly ptx?: string;
  /** @internal The ids of the algorithms that it came from, outermost first. The property is not enumerable. */
  readonly algorithmIds: readonly string[];
}

/** A kernel that is ready to launch on one device. */
export interface Loaded {
  readonly name: string;
  readonly ptx?: string;
  readonly block: Dim3;
  readonly sharedBytes: number;
  /** The first call compiles the kernel. */
  readonly launcher: () => Launcher;
}

/** Older modules stay loaded only while a plan, a graph or a kernel of the user's refers to them. */
const RECENT_MODULES = 256;
const RECENT_PTX_CHARACTERS = 2 ** 24;

type Launchable = Pick<Loaded, "name" | "ptx" | "launcher">;

/** A fresh `Launch`, which its receiver may change. */
export function describeLaunch(
  { name, ptx }: Pick<Loaded, "name" | "ptx">,
  algorithm: string,
  { grid, block, sharedBytes }: LaunchShape,
  algorithmIds: readonly string[],
): Launch {
  const launch: Launch = {
    name,
    algorithm,
    ...(ptx && { ptx }),
    grid: [...grid],
    block: [...block],
    sharedBytes,
    algorithmIds,
  };
  return Object.defineProperty(launch, "algorithmIds", { enumerable: false });
}

const NO_IDS: readonly string[] = [];

function inputsOf({ fields }: ParamLayout): number[] {
  return fields.filter(({ leaf }) => leaf instanceof PointerParam && !leaf.writable).map(({ offset }) => offset);
}

function frozen(launcher: Launcher, shape: LaunchShape, params: Uint8Array, stream: number): Command["run"] {
  const copy = params.slice();
  return (on = stream) => launcher(shape, copy, on);
}

/** The kernels that one device has loaded, and the single path for all its launches, copies and waits. */
export class Kernels {
  /** The lists that `device.record` is filling. */
  readonly recordings = new Set<Launch[]>();
  /** While there is a capture, it gets all work in place of the back end. */
  capture: Capture | undefined;
  /** While there is a profile, every launch is timed, and all work goes to the main stream. */
  profile: Profile | undefined;
  private readonly loaded = new WeakMap<Kernel | HostKernel, Loaded>();
  private readonly byText = new RecentMap<string, Launcher>(RECENT_MODULES, RECENT_PTX_CHARACTERS);

  constructor(private readonly backend: Backend) {}

  load(kernel: Kernel): Loaded {
    return remember(this.loaded, kernel, () => {
      const { backend } = this;
      const { name, threads: block, layout } = kernel;
      const { ptx, sharedBytes, sourceOf } = kernel.trace(backend.hardware.target, backend.details.checked === true);
      // A kernel that is defined anew on every call must not load a module every time.
      const launcher = lazy(() =>
        remember(this.byText, ptx, () => backend.load(ptx, sourceOf)(name, inputsOf(layout))),
      );
      return { name, ptx, block, sharedBytes, launcher };
    });
  }

  loadHost(kernel: HostKernel): Loaded {
    return remember(this.loaded, kernel, (): Loaded => {
      const launcher = this.backend.loadHost?.(kernel);
      if (!launcher) throw new RangeError(`the ${this.backend.kind} device has no host kernels`);
      return { name: kernel.name, block: [1, 1, 1], sharedBytes: 0, launcher: () => launcher };
    });
  }

  launch(
    kernel: Launchable,
    algorithm: string,
    shape: LaunchShape,
    params: Uint8Array,
    ids = NO_IDS,
    stream = MAIN_STREAM,
  ): void {
    const { capture, recordings } = this;
    if (capture) {
      capture.add({
        run: frozen(kernel.launcher(), shape, params, stream),
        launch: describeLaunch(kernel, algorithm, shape, ids),
      });
      return;
    }
    if (recordings.size > 0)
      for (const recording of recordings) recording.push(describeLaunch(kernel, algorithm, shape, ids));
    const launcher = kernel.launcher();
    if (this.profile)
      this.profile.measure(describeLaunch(kernel, algorithm, shape, ids), frozen(launcher, shape, params, MAIN_STREAM));
    else launcher(shape, params, stream);
  }

  copy(to: number, from: number, bytes: number, stream: number): void {
    const { backend, capture, profile } = this;
    if (capture) capture.add({ run: (on = stream) => backend.copy(to, from, bytes, on) });
    else backend.copy(to, from, bytes, profile ? MAIN_STREAM : stream);
  }

  /** Makes later work on `stream` wait for all earlier work on the stream `on`. */
  wait(stream: number, on: number): void {
    const run = this.backend.prepareWait(stream, on);
    if (this.capture) this.capture.add({ run });
    else run();
  }
}

import type { Backend, Launcher, LaunchShape } from "../../backends/backend.js";
import type { Kernel } from "../../compiler/dsl/kernel.js";
import { type ParamLayout, PointerParam } from "../../compiler/dsl/params.js";
import type { HostKernel } from "../../compiler/host/kernel.js";
import type { Dim3 } from "../../compiler/ptx/model.js";
import { lazy, RecentMap, remember } from "../../core/collections.js";
import type { Capture } from "../capture/capture.js";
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
  /** Compiles it, the first time. */
  readonly launcher: () => Launcher;
}

/** Older ones stay loaded only while a plan, a graph or a kernel of the user's refers to them. */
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

function frozen(launcher: Launcher, shape: LaunchShape, params: Uint8Array): () => void {
  const copy = params.slice();
  return () => launcher(shape, copy);
}

/** The kernels that one device has loaded, and the one way by which all its launches go. */
export class Kernels {
  /** The lists that `device.record` is filling. */
  readonly recordings = new Set<Launch[]>();
  /** While there is one, it gets the launches in place of the back end. */
  capture: Capture | undefined;
  /** While there is one, every launch is timed. */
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

  launch(kernel: Launchable, algorithm: string, shape: LaunchShape, params: Uint8Array, ids = NO_IDS): void {
    const { capture, recordings } = this;
    if (capture) {
      capture.add({
        run: frozen(kernel.launcher(), shape, params),
        launch: describeLaunch(kernel, algorithm, shape, ids),
      });
      return;
    }
    if (recordings.size > 0)
      for (const recording of recordings) recording.push(describeLaunch(kernel, algorithm, shape, ids));
    const launcher = kernel.launcher();
    if (this.profile)
      this.profile.measure(describeLaunch(kernel, algorithm, shape, ids), frozen(launcher, shape, params));
    else launcher(shape, params);
  }
}

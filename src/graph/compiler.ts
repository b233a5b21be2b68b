import { remember } from "../core/collections.js";
import type { Device } from "../runtime/device.js";
import type { Tensor } from "../runtime/tensor.js";
import { CompiledFunction } from "./compiled.js";
import type { Instance } from "./instance.js";
import { PASSES } from "./passes/index.js";
import type { Pass } from "./passes/pass.js";
import { Workspace } from "./workspace.js";

/** Compiles functions that share their folded constants and their arena, as the segments of a model do. */
export class Compiler {
  /** Is shown each run before it is launched, with its inputs and constants by id. The inspector sets it. */
  observer: ((instance: Instance, given: readonly Tensor[]) => void) | undefined;
  private readonly workspaces = new Map<Device, Workspace>();
  private readonly functions: { dispose(): void }[] = [];

  constructor(readonly passes: readonly Pass[] = PASSES) {}

  compile<Inputs extends unknown[], Result>(fn: (...inputs: Inputs) => Result): CompiledFunction<Inputs, Result> {
    const compiled = new CompiledFunction(fn, this);
    this.functions.push(compiled);
    return compiled;
  }

  workspaceOn(device: Device): Workspace {
    return remember(this.workspaces, device, () => new Workspace(device));
  }

  /** Runs that are under way still finish. */
  dispose(): void {
    for (const compiled of this.functions.splice(0)) compiled.dispose();
    for (const workspace of this.workspaces.values()) workspace.dispose();
    this.workspaces.clear();
  }
}

// An operator describes its work to a planner once per problem. The plan that results runs any number of times.
import { ALLOCATION_ALIGNMENT, type Hardware, type LaunchShape } from "../../backends/backend.js";
import type { Kernel } from "../../compiler/dsl/kernel.js";
import type { ArgumentsOf, ParamLayout, Schema } from "../../compiler/dsl/params.js";
import type { HostKernel } from "../../compiler/host/kernel.js";
import { LIMITS } from "../../compiler/ptx/targets.js";
import { checkInteger } from "../../core/check.js";
import { sizeOf } from "../../core/dtypes.js";
import { fail, show } from "../../core/errors.js";
import { commonAlignment, roundUp } from "../../core/integers.js";
import { checkTensorMap } from "../../core/tensor-map.js";
import { packArguments, splitMapArgument } from "../launch/arguments.js";
import type { Kernels, Loaded } from "../launch/kernels.js";
import { type ResultOptions, Results } from "../operator/results.js";
import type { TensorSpec } from "../tensor-spec.js";
import { Choices } from "../tuning/choices.js";
import type { Call, Cursor, Derivation, Output, Plan, PlannedPointer, Step } from "./plan.js";
import { PlannedMap } from "./planned-map.js";
import { FLAG_WORDS, RangeCheck } from "./range-checks.js";
import { BufferArgument, denseView, View } from "./view.js";

export type Allocate = (spec: TensorSpec) => View;

/** Stands in for a scratch tensor where only a cost is wanted. */
export const unallocated: Allocate = (spec) => denseView(spec, -1);

export interface WorkspaceOptions {
  /** The caller's scratch memory. Without one it comes from the pool. */
  readonly buffer?: BufferArgument;
  /** The most workspace that the plan may take. A caller's buffer sets no limit: one too small is an error. */
  readonly limit?: number;
}

export class Planner implements Plan {
  /** Reported with each launch. A kernel that no algorithm chose goes by its own name. */
  algorithm = "";
  /** The algorithms that are being planned, outermost first. */
  readonly algorithmIds: string[] = [];
  steps: Step[] = [];
  readonly derivations: Derivation[] = [];
  readonly outputs: readonly Output[];
  readonly workspace: { slot: number; bytes: number };
  flagged: { readonly slot: number; readonly checks: RangeCheck[] } | undefined;
  workspaceLimit: number;
  private scratchEnd = 0;
  private slotAddresses: Float64Array | undefined;

  constructor(
    public hardware: Hardware,
    /** Absent in a dry run, which only counts workspace. */
    private readonly kernels: Kernels | undefined,
    private readonly results: Results,
    { buffer, limit = Infinity }: WorkspaceOptions = {},
    readonly choices = new Choices(),
    readonly call?: Call,
  ) {
    this.workspace = { slot: buffer?.slot ?? results.argumentCount, bytes: 0 };
    this.workspaceLimit = limit;
    this.outputs = results.outputs;
  }

  get addresses(): Float64Array {
    this.slotAddresses ??= new Float64Array(this.results.slots);
    return this.slotAddresses;
  }

  /** To be deleted with `operator`, and so are the next two. */
  result(spec: TensorSpec, out: View | undefined, options?: ResultOptions): View {
    return this.results.add(spec, out, options);
  }

  /** Takes scratch memory from the caller's buffer, if there is one, and not from the pool. */
  useWorkspace(buffer: BufferArgument | undefined): void {
    if (buffer === undefined) return;
    if (!(buffer instanceof BufferArgument))
      fail(
        "INVALID_ARGUMENT",
        `workspace must be a buffer from device.alloc, got ${(buffer as unknown) instanceof View ? "a tensor" : show(buffer)}`,
      );
    this.workspace.slot = buffer.slot;
  }

  /** Takes a caller's `maxWorkspaceBytes`, if there is one. */
  limitWorkspace(bytes: number | undefined): void {
    if (bytes !== undefined) this.workspaceLimit = checkInteger("maxWorkspaceBytes", bytes, 0, Number.MAX_SAFE_INTEGER);
  }

  /** Refuses a workspace of `bytes` that is over the limit. A dry run goes on, to learn the whole size. */
  checkWorkspace(who: string, bytes: number): void {
    const limit = this.workspaceLimit;
    if (bytes <= limit || !this.kernels) return;
    fail("WORKSPACE_REQUIRED", `${who} needs ${bytes} bytes of workspace, and maxWorkspaceBytes is ${limit}`, {
      bytes,
    });
  }

  /**
   * One of the legal ways to configure a kernel: the cheapest by `cost`, unless a tuning record names another. All
   * give the same result up to rounding. Records hold `what` and the configuration's `name`, which is plain data
   * without estimates in it. The tuner tries them by cost, up to eight times the least.
   */
  pick<Configuration>(
    what: string,
    configurations: readonly Configuration[],
    cost: (configuration: Configuration) => number,
    name: (configuration: Configuration) => unknown = (configuration) => configuration,
  ): Configuration {
    return this.choices.decide(what, configurations, cost, name);
  }

  /**
   * The same where a rule of thumb stands in for a cost. `others` lists the alternatives, most promising first, and is
   * called only where there is tuning.
   */
  prefer<Configuration>(what: string, usual: Configuration, others: () => readonly Configuration[]): Configuration {
    if (!this.choices.isOpen(what)) return usual;
    const all = [usual, ...others()];
    return this.pick(what, all, (it) => 1 + all.indexOf(it) / all.length);
  }

  /** Plans some launches as for other hardware, whose kernels this one can run too. */
  on(hardware: Hardware, plan: () => void): void {
    const outer = this.hardware;
    this.hardware = hardware;
    plan();
    this.hardware = outer;
  }

  /** The size that the workspace would have after `plan`. Nothing is recorded, and no kernel is traced. */
  workspaceAfter(plan: (planner: Planner) => void): number {
    const dry = new Planner(this.hardware, undefined, new Results(this.results.slots), {}, this.choices.unlogged());
    dry.algorithm = this.algorithm;
    dry.workspaceLimit = this.workspaceLimit;
    Object.assign(dry.workspace, this.workspace);
    dry.scratchEnd = this.scratchEnd;
    plan(dry);
    return dry.workspace.bytes;
  }

  /** A tensor in the workspace, which lasts for one run of the plan. */
  scratch(spec: TensorSpec): View {
    const offset = roundUp(this.scratchEnd, ALLOCATION_ALIGNMENT);
    const view = denseView(spec, this.workspace.slot, offset);
    this.scratchEnd = offset + view.count * sizeOf(view.dtype);
    this.workspace.bytes = Math.max(this.workspace.bytes, this.scratchEnd);
    return view;
  }

  /** The scratch tensors that `plan` makes last only for its launches. Later ones take their place. */
  reusingScratch(plan: () => void): void {
    const end = this.scratchEnd;
    plan();
    this.scratchEnd = end;
  }

  /**
   * Runs `plan`'s launches `count` times, from one copy of them. `moving` gives a view that starts as `first`, and lies
   * `stride` elements further on in each round.
   */
  loop(count: number, plan: (moving: (first: View, stride: number) => View) => void): void {
    if (count <= 0) return;
    const cursors: Cursor[] = [];
    const outerSteps = this.steps.length;
    plan(({ dtype, shape, strides, origin }, elements) => {
      const slot = this.results.slots++;
      const stride = elements * sizeOf(dtype);
      cursors.push({ slot, start: origin, stride });
      const alignment = commonAlignment(origin.alignment, [origin.byteOffset, Math.abs(stride)]);
      return new View(dtype, shape, strides, { slot, byteOffset: 0, alignment });
    });
    const steps = this.steps.splice(outerSteps);
    this.steps.push({ kind: "loop", count, cursors, steps });
  }

  /** The arguments with which a kernel refuses a value. `complaint` words the error. */
  flag(complaint: RangeCheck["complaint"]): { words: View; check: number } {
    const check = new RangeCheck(this.call?.name, complaint);
    this.flagged ??= { slot: this.results.slots++, checks: [] };
    this.flagged.checks.push(check);
    return { words: denseView({ shape: [FLAG_WORDS], dtype: "u32" }, this.flagged.slot), check: check.id };
  }

  /** Plans launches that may refuse a value. On the CPU nothing after them runs if they do. */
  checking(plan: () => void): void {
    plan();
    if (this.hardware.host && this.flagged) this.steps.push({ kind: "checkpoint", checks: this.flagged.checks });
  }

  /**
   * A tensor that `fill` works out from one argument, such as repacked weights. It is kept with the argument's
   * storage, and `fill`'s launches run again only after that has been written. `key` must say all that `fill`
   * depends on apart from `source`.
   */
  derived(source: View, key: string, spec: TensorSpec, fill: (into: View) => void): View {
    const view = denseView(spec, this.results.slots++);
    const outer = this.steps;
    this.steps = [];
    fill(view);
    // Only an argument can keep derived tensors, so one that is made from another is kept with that one's source.
    const parent = this.derivations.find(({ slot }) => slot === source.origin.slot);
    this.derivations.push({
      slot: view.origin.slot,
      source: parent?.source ?? source.origin.slot,
      key: `${key} ${this.hardware.host?.emitter} ${view} ${source} ${source.strides} ${source.origin.byteOffset}${parent ? ` of ${parent.key}` : ""}`,
      bytes: view.count * sizeOf(view.dtype),
      steps: this.steps,
    });
    this.steps = outer;
    return view;
  }

  /** Launches `blocks` blocks along x, the one axis of a grid that reaches past 65,535. */
  launch<S extends Schema>(kernel: Kernel<S>, blocks: number, args: NoInfer<ArgumentsOf<S, View>>): void {
    if (blocks > 0 && this.kernels) this.add(this.kernels.load(kernel), kernel.layout, blocks, args);
  }

  launchHost<S extends Schema>(kernel: HostKernel<S>, chunks: number, args: NoInfer<ArgumentsOf<S, View>>): void {
    if (chunks > 0 && this.kernels) this.add(this.kernels.loadHost(kernel), kernel.layout, chunks, args);
  }

  private add(kernel: Loaded, layout: ParamLayout, blocks: number, args: unknown): void {
    if (blocks > LIMITS.grid[0]) fail("UNSUPPORTED", `the problem needs ${blocks} blocks, more than a grid holds`);
    const pointers: PlannedPointer[] = [];
    const maps: PlannedMap[] = [];
    const params = packArguments(
      layout,
      args,
      (_name, _param, view, at) => {
        const { slot, byteOffset } = (view as View).origin;
        pointers.push({ slot, byteOffset, at });
        return 0;
      },
      (name, param, value, bytes) => {
        const { tensor, ...extra } = splitMapArgument(value) as { tensor: View };
        maps.push(new PlannedMap(tensor.origin, checkTensorMap(param.layoutOf(name, tensor, extra)), bytes));
      },
    );
    const shape: LaunchShape = { grid: [blocks, 1, 1], block: kernel.block, sharedBytes: kernel.sharedBytes };
    this.steps.push({
      kind: "launch",
      kernel,
      algorithm: this.algorithm || kernel.name,
      algorithmIds: [...this.algorithmIds],
      shape,
      params,
      paramsView: new DataView(params.buffer),
      pointers,
      maps,
    });
  }
}

// Turns an operator's description of its work into a plan.
import { type Hardware, type LaunchShape, MAIN_STREAM } from "../../backends/backend.js";
import type { Kernel } from "../../compiler/dsl/kernel.js";
import type { ArgumentsOf, ParamLayout, Schema } from "../../compiler/dsl/params.js";
import type { HostKernel } from "../../compiler/host/kernel.js";
import { LIMITS } from "../../compiler/ptx/targets.js";
import { sizeOf } from "../../core/dtypes.js";
import { fail } from "../../core/errors.js";
import { checkTensorMap } from "../../core/tensor-map.js";
import { packArguments, splitMapArgument } from "../launch/arguments.js";
import type { Kernels, Loaded } from "../launch/kernels.js";
import type { Results } from "../operator/results.js";
import type { TensorSpec } from "../tensor-spec.js";
import type { Choices } from "../tuning/choices.js";
import type { Call, Cursor, Derivation, Plan, PlannedPointer, Step } from "./plan.js";
import { PlannedMap } from "./planned-map.js";
import { type Moving, movingView, Planner } from "./planner.js";
import { FLAG, RangeCheck } from "./range-checks.js";
import { type BufferArgument, denseView, type View } from "./view.js";

export interface WorkspaceOptions {
  /** The caller's scratch memory. Without one it comes from the pool. */
  readonly buffer?: BufferArgument;
  /** The most workspace that the plan may take. A caller's buffer sets no limit: one too small is an error. */
  readonly limit?: number;
}

export class PlanBuilder extends Planner {
  private readonly steps: Step[] = [];
  private readonly derivations: Derivation[] = [];
  private flagged: { readonly slot: number; readonly checks: RangeCheck[] } | undefined;
  /** The stream that steps go to now, and how many streams the plan has used. */
  private stream = MAIN_STREAM;
  private streams = 1;
  private openForks = 0;

  constructor(
    hardware: Hardware,
    private readonly kernels: Kernels,
    results: Results,
    { buffer, limit = Infinity }: WorkspaceOptions,
    choices: Choices,
    private readonly call: Call,
  ) {
    super(hardware, choices, results, { slot: buffer?.slot ?? results.argumentCount, limit, end: 0, bytes: 0 });
  }

  /** Ends the description. The plan keeps no reference to the builder. */
  finish(): Plan {
    const { steps, derivations, flagged, streams, call, results } = this;
    const workspace = { slot: this.workspace.slot, bytes: this.workspace.bytes };
    this.checkWorkspace("this problem", workspace.bytes);
    const addresses = new Float64Array(results.slots);
    return { steps, derivations, outputs: results.outputs, workspace, flagged, streams, addresses, call };
  }

  launch<S extends Schema>(kernel: Kernel<S>, blocks: number, args: NoInfer<ArgumentsOf<S, View>>): void {
    if (blocks > 0) this.addLaunch(this.kernels.load(kernel), kernel.layout, blocks, args);
  }

  launchHost<S extends Schema>(kernel: HostKernel<S>, chunks: number, args: NoInfer<ArgumentsOf<S, View>>): void {
    if (chunks > 0) this.addLaunch(this.kernels.loadHost(kernel), kernel.layout, chunks, args);
  }

  copy(to: View, from: View, bytes: number): void {
    if (bytes > 0) this.steps.push({ kind: "copy", stream: this.stream, to: to.origin, from: from.origin, bytes });
  }

  loop(count: number, plan: (moving: Moving) => void): void {
    if (count <= 0) return;
    const cursors: Cursor[] = [];
    const moving: Moving = (first, stride) => {
      const slot = this.results.slots++;
      cursors.push({ slot, start: first.origin, stride: stride * sizeOf(first.dtype) });
      return movingView(first, stride, slot);
    };
    const steps = this.collect(this.stream, () => plan(moving));
    this.steps.push({ kind: "loop", count, cursors, steps });
  }

  flag(complaint: RangeCheck["complaint"]): { words: View; check: number } {
    const check = new RangeCheck(this.call.name, complaint);
    this.flagged ??= { slot: this.results.slots++, checks: [] };
    this.flagged.checks.push(check);
    return { words: denseView(FLAG, this.flagged.slot), check: check.id };
  }

  checking(plan: () => void): void {
    plan();
    if (this.hardware.host && this.flagged) this.steps.push({ kind: "checkpoint", checks: this.flagged.checks });
  }

  derived(source: View, key: string, spec: TensorSpec, fill: (into: View) => void): View {
    const view = denseView(spec, this.results.slots++);
    // Derivations run ahead of the plan's other steps, and so ahead of any fork.
    const steps = this.collect(MAIN_STREAM, () => fill(view));
    // Only an argument can keep derived tensors. If `source` is itself derived, its argument keeps this tensor too.
    const parent = this.derivations.find(({ slot }) => slot === source.origin.slot);
    this.derivations.push({
      slot: view.origin.slot,
      source: parent?.source ?? source.origin.slot,
      key: `${key} ${this.hardware.host?.emitter} ${view} ${source} ${source.strides} ${source.origin.byteOffset}${parent ? ` of ${parent.key}` : ""}`,
      bytes: view.count * sizeOf(view.dtype),
      steps,
    });
    return view;
  }

  checkWorkspace(who: string, bytes: number): void {
    const { limit } = this.workspace;
    if (bytes <= limit) return;
    fail("WORKSPACE_REQUIRED", `${who} needs ${bytes} bytes of workspace, and maxWorkspaceBytes is ${limit}`, {
      bytes,
    });
  }

  protected fork(main: () => void, side: () => void): void {
    const { stream } = this;
    // Every fork that is open has a stream of its own.
    const other = ++this.openForks;
    this.streams = Math.max(this.streams, other + 1);
    this.steps.push({ kind: "wait", stream: other, on: stream });
    main();
    this.steps.push(...this.collect(other, side), { kind: "wait", stream, on: other });
    this.openForks--;
  }

  /** The steps that `plan` describes, on `stream`. They are not added to the plan. */
  private collect(stream: number, plan: () => void): Step[] {
    const outer = this.stream;
    const start = this.steps.length;
    this.stream = stream;
    plan();
    this.stream = outer;
    return this.steps.splice(start);
  }

  private addLaunch(kernel: Loaded, layout: ParamLayout, blocks: number, args: unknown): void {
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
      stream: this.stream,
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

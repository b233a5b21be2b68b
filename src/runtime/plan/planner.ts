// An operator describes its work to a planner, once for each problem. `PlanBuilder` turns the description into a plan,
// and `DryRun` only measures the workspace that it needs.
import { ALLOCATION_ALIGNMENT, type Hardware } from "../../backends/backend.js";
import type { Kernel } from "../../compiler/dsl/kernel.js";
import type { ArgumentsOf, Schema } from "../../compiler/dsl/params.js";
import type { HostKernel } from "../../compiler/host/kernel.js";
import { sizeOf } from "../../core/dtypes.js";
import { commonAlignment, roundUp } from "../../core/integers.js";
import { Results } from "../operator/results.js";
import type { TensorSpec } from "../tensor-spec.js";
import type { Choices } from "../tuning/choices.js";
import { FLAG, type RangeCheck } from "./range-checks.js";
import { denseView, View } from "./view.js";

export type Allocate = (spec: TensorSpec) => View;

/** Stands in for a scratch tensor where only a cost is wanted. */
export const unallocated: Allocate = (spec) => denseView(spec, -1);

/** Gives a view that starts as `first`, and moves on by `stride` elements in each iteration of a loop. */
export type Moving = (first: View, stride: number) => View;

/** The view that `Moving` gives. `slot` will hold its address. */
export function movingView({ dtype, shape, strides, origin }: View, stride: number, slot: number): View {
  const alignment = commonAlignment(origin.alignment, [origin.byteOffset, Math.abs(stride) * sizeOf(dtype)]);
  return new View(dtype, shape, strides, { slot, byteOffset: 0, alignment });
}

/** The workspace as it is being laid out. Scratch tensors are allocated as on a stack. */
interface Workspace {
  slot: number;
  /** The most that the plan may take. */
  limit: number;
  /** Where the live scratch tensors end, and the furthest that they have reached. */
  end: number;
  bytes: number;
}

export abstract class Planner {
  /** The name that `record` reports for each launch. While it is empty, a launch goes by its kernel's name. */
  algorithm = "";
  /** The algorithms that are being planned, outermost first. */
  readonly algorithmIds: string[] = [];

  constructor(
    public hardware: Hardware,
    readonly choices: Choices,
    protected readonly results: Results,
    protected readonly workspace: Workspace,
  ) {}

  /** Launches `blocks` blocks along x, the one axis of a grid that reaches past 65,535. */
  abstract launch<S extends Schema>(kernel: Kernel<S>, blocks: number, args: NoInfer<ArgumentsOf<S, View>>): void;

  abstract launchHost<S extends Schema>(
    kernel: HostKernel<S>,
    chunks: number,
    args: NoInfer<ArgumentsOf<S, View>>,
  ): void;

  /** Copies `bytes` between the starts of two views, without a kernel. The ranges must be equal or disjoint. */
  abstract copy(to: View, from: View, bytes: number): void;

  /** Runs the steps of `plan` `count` times. The plan holds them only once. */
  abstract loop(count: number, plan: (moving: Moving) => void): void;

  /** The arguments with which a kernel refuses a value. `complaint` words the error. */
  abstract flag(complaint: RangeCheck["complaint"]): { words: View; check: number };

  /** Plans launches that may refuse a value. On the CPU, no later step runs if they do. */
  abstract checking(plan: () => void): void;

  /**
   * A tensor that `fill` computes from one argument, such as repacked weights. It is kept with the argument's storage,
   * and the steps of `fill` run again only after the argument has been written. `key` must name everything that `fill`
   * depends on apart from `source`.
   */
  abstract derived(source: View, key: string, spec: TensorSpec, fill: (into: View) => void): View;

  /** Refuses a workspace of `bytes` if that is over the limit. */
  abstract checkWorkspace(who: string, bytes: number): void;

  /** Plans `main` on the current stream and `side` on another, between a fork and a join. */
  protected abstract fork(main: () => void, side: () => void): void;

  get workspaceLimit(): number {
    return this.workspace.limit;
  }

  /**
   * Chooses among the legal ways to configure a kernel: the cheapest by `cost`, unless a tuning record names another.
   * All must give the same result up to rounding. A record holds `what` and the configuration's `name`, which must be
   * plain data without estimates in it.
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
   * Like `pick`, where a rule of thumb stands in for a cost. `others` lists the alternatives, most promising first. It
   * is called only while tuning, or if a record has a preference.
   */
  prefer<Configuration>(what: string, usual: Configuration, others: () => readonly Configuration[]): Configuration {
    if (!this.choices.isOpen(what)) return usual;
    const all = [usual, ...others()];
    return this.pick(what, all, (it) => 1 + all.indexOf(it) / all.length);
  }

  /** Plans some launches for other hardware whose kernels this device can run too, such as AVX2 beside AVX-512. */
  on(hardware: Hardware, plan: () => void): void {
    const outer = this.hardware;
    this.hardware = hardware;
    plan();
    this.hardware = outer;
  }

  /** The size that the workspace would have after `plan`. Nothing is recorded, and no kernel is traced. */
  workspaceAfter(plan: (planner: Planner) => void): number {
    const workspace = { ...this.workspace };
    const dry = new DryRun(this.hardware, this.choices.unlogged(), new Results(this.results.slots), workspace);
    dry.algorithm = this.algorithm;
    plan(dry);
    return workspace.bytes;
  }

  /** A tensor in the workspace, which lasts for one run of the plan. */
  scratch(spec: TensorSpec): View {
    const { workspace } = this;
    const offset = roundUp(workspace.end, ALLOCATION_ALIGNMENT);
    const view = denseView(spec, workspace.slot, offset);
    workspace.end = offset + view.count * sizeOf(view.dtype);
    workspace.bytes = Math.max(workspace.bytes, workspace.end);
    return view;
  }

  /** The scratch tensors that `plan` makes last only for its own steps. Later ones reuse their memory. */
  reusingScratch(plan: () => void): void {
    const { end } = this.workspace;
    plan();
    this.workspace.end = end;
  }

  /**
   * Plans two pieces of work that may run at the same time, so neither may write what the other reads or writes. Each
   * has scratch memory of its own, which lasts only for its steps. Later steps wait for both.
   */
  concurrently(main: () => void, side: () => void): void {
    const { workspace } = this;
    const { end, bytes } = workspace;
    workspace.bytes = end;
    this.fork(main, () => {
      workspace.end = workspace.bytes;
      side();
    });
    workspace.end = end;
    workspace.bytes = Math.max(workspace.bytes, bytes);
  }
}

/** Follows a description only to lay out its workspace. It goes on past the limit, to learn the whole size. */
class DryRun extends Planner {
  launch(): void {}
  launchHost(): void {}
  copy(): void {}
  checkWorkspace(): void {}

  loop(count: number, plan: (moving: Moving) => void): void {
    if (count > 0) plan((first, stride) => movingView(first, stride, this.results.slots++));
  }

  flag(): { words: View; check: number } {
    return { words: unallocated(FLAG), check: 0 };
  }

  checking(plan: () => void): void {
    plan();
  }

  derived(_source: View, _key: string, spec: TensorSpec, fill: (into: View) => void): View {
    const view = denseView(spec, this.results.slots++);
    fill(view);
    return view;
  }

  protected fork(main: () => void, side: () => void): void {
    main();
    side();
  }
}

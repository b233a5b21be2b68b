import { limitArguments } from "../../core/arity.js";
import { checkOptions } from "../../core/check.js";
import { fail, show, within } from "../../core/errors.js";
import { layoutOf, sameShape, showShape } from "../../core/shapes.js";
import { DeviceBuffer } from "../memory/buffer.js";
import type { Resource } from "../memory/resource.js";
import { checkArguments, type PlannedCall, viewOf } from "../operator/call.js";
import { checkNotTracing, dispatch, type Operation } from "../operator/dispatch.js";
import { Tensor } from "../tensor.js";
import type { TensorSpec } from "../tensor-spec.js";
import { derivedStorage, runPlan } from "./run.js";
import type { View } from "./view.js";

const describe = (view: View): string =>
  `${view} with strides ${showShape(view.strides)}, aligned to ${view.origin.alignment} bytes`;

/** Whether kernels that were planned for `planned` can take `view`. */
function standsIn(view: View, planned: View): boolean {
  return (
    view.dtype === planned.dtype &&
    sameShape(view.shape, planned.shape) &&
    view.strides.every((stride, axis) => stride === planned.strides[axis] || view.shape[axis] === 1) &&
    view.origin.alignment >= planned.origin.alignment
  );
}

/** One operator call with one result, planned once, that runs any number of times without allocating device memory. */
export class KeptPlan<Name extends string> implements Disposable {
  readonly workspaceBytes: number;
  /** What `device.empty` needs to make a tensor for the result. */
  readonly output: Required<TensorSpec>;
  readonly #call: PlannedCall;
  readonly #workspace: DeviceBuffer;
  /**
   * By slot: the call's tensors, the workspace, and a gap for the result if the call had no `out`. This field is not
   * `#private`, so that a scope which returns the plan finds these resources and keeps them.
   */
  private readonly resources: readonly (Resource | undefined)[];
  readonly #names: readonly string[];
  /** By slot: the signature of the last tensor that was found to fit. */
  readonly #accepted: string[] = [];
  readonly #replaceable = new Map<Name, View>();
  readonly #operation: Operation = {
    name: "run",
    run: (args: readonly Resource[]) =>
      runPlan(this.#call.device, this.#call.plan, this.#checkFit(args), this.#names)[0],
    effects: (args: readonly Resource[]) => {
      const out = this.#checkFit(args)[this.#call.plan.outputs[0].view.origin.slot];
      return { result: out, written: [out] };
    },
  };

  /** @internal */
  constructor(
    call: PlannedCall,
    readonly algorithm: string,
    replaceable: readonly Name[],
  ) {
    checkNotTracing("making a plan");
    const { device, plan, found, names } = call;
    const [{ name, view }] = plan.outputs;
    const isNew = view.origin.slot >= found.length;
    this.#call = call;
    this.workspaceBytes = plan.workspace.bytes;
    this.output = { shape: view.shape, dtype: view.dtype, layout: layoutOf(view) };
    for (const derivation of plan.derivations) derivedStorage(derivation, found);
    this.#workspace = new DeviceBuffer(device, this.workspaceBytes);
    this.resources = [...found, this.#workspace, ...(isNew ? [undefined] : [])];
    this.#names = [...names, "the plan's workspace", ...(isNew ? [name] : [])];
    for (const key of replaceable) {
      const slot = this.#names.indexOf(key);
      if (slot >= 0) this.#replaceable.set(key, slot < found.length ? viewOf(found[slot] as Tensor, slot) : view);
    }
  }

  /**
   * Runs it, and returns `out`. Each tensor given stands in for the one that was planned with, for this run, and must
   * have its dtype, shape and strides. `out` is needed unless the plan was made with one.
   */
  run(tensors: { readonly [Key in Name]?: Tensor } = {}): Tensor {
    return within("run", () => {
      if (this.#workspace.isDisposed) fail("DISPOSED", "the plan has been disposed");
      checkOptions("the tensors", tensors, [...this.#replaceable.keys()]);
      const args: unknown[] = [...this.resources];
      for (const [name, { origin }] of this.#replaceable)
        if (tensors[name] !== undefined) args[origin.slot] = tensors[name];
      return dispatch(this.#operation, args) as Tensor;
    });
  }

  /** Frees the workspace. Doing so twice is safe. */
  dispose(): void {
    this.#workspace.dispose();
  }

  [Symbol.dispose](): void {
    this.dispose();
  }

  #checkFit(args: readonly Resource[]): readonly Resource[] {
    for (const [name, planned] of this.#replaceable) {
      const { slot } = planned.origin;
      const tensor = args[slot];
      if (!(tensor instanceof Tensor)) fail("INVALID_ARGUMENT", `${name} must be a tensor, got ${show(tensor)}`);
      if (tensor.signature === this.#accepted[slot]) continue;
      const view = viewOf(tensor, slot);
      if (!standsIn(view, planned))
        fail("INVALID_SHAPE", `${name} is ${describe(view)}, but the plan is for ${describe(planned)}`);
      this.#accepted[slot] = tensor.signature;
    }
    checkArguments(this.#call.device, args, this.#names);
    return args;
  }
}

limitArguments(KeptPlan, { run: 1 });

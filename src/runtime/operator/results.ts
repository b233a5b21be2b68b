import { isBlock, sizeOf } from "../../core/dtypes.js";
import { fail } from "../../core/errors.js";
import { checkWritable } from "../../core/overlap.js";
import { sameShape, showShape } from "../../core/shapes.js";
import type { Output } from "../plan/plan.js";
import { checkView, checkWeight, denseView, type View } from "../plan/view.js";
import type { TensorSpec } from "../tensor-spec.js";

export interface ResultOptions {
  /** What errors call it. Default `"out"`. */
  readonly name?: string;
  /** The inputs that `out` may be exactly. */
  readonly inPlace?: readonly (View | undefined)[];
}

/** The tensors that a call writes, as its operator's `infer` declares them. */
export class Results {
  readonly outputs: Output[] = [];
  /** How many slots are taken: by the arguments, then the workspace, then each new result. */
  slots: number;

  constructor(readonly argumentCount: number) {
    this.slots = argumentCount + 1;
  }

  /** The tensor to write a result to: `out` if the caller gave one, else a new one. */
  add(spec: TensorSpec, out: View | undefined, { name = "out", inPlace = [] }: ResultOptions = {}): View {
    if (out !== undefined && !sameShape((isBlock(spec.dtype) ? checkWeight : checkView)(name, out).shape, spec.shape)) {
      fail("INVALID_SHAPE", `${name} must be ${showShape(spec.shape)}, got ${showShape(out.shape)}`);
    }
    const view = out ? checkWritable(name, out) : denseView(spec, this.slots++);
    const bytes = view.count * sizeOf(view.dtype);
    this.outputs.push({ name, view, bytes, inPlace: inPlace.flatMap((input) => (input ? [input.origin.slot] : [])) });
    return view;
  }
}

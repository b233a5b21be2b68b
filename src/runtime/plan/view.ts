import { checkElements, type DType, sizeOf } from "../../core/dtypes.js";
import { fail, show } from "../../core/errors.js";
import { commonAlignment, product } from "../../core/integers.js";
import {
  broadcastShapes,
  broadcastStrides,
  denseStrides,
  type Shape,
  type Strided,
  sameShape,
  showShape,
} from "../../core/shapes.js";
import type { TensorSpec } from "../tensor-spec.js";

/** No access is wider than this, so plans need not tell larger alignments apart. */
export const MAX_ALIGNMENT = 16;

/** Where a view's memory will be when its plan runs: some bytes on from the address in a slot. */
export interface Origin {
  readonly slot: number;
  readonly byteOffset: number;
  /** Of the slot's address. */
  readonly alignment: number;
}

/** A tensor as a plan sees it: everything but its address. */
export class View implements Strided {
  constructor(
    readonly dtype: DType,
    readonly shape: Shape,
    readonly strides: readonly number[],
    readonly origin: Origin,
  ) {}

  get rank(): number {
    return this.shape.length;
  }

  get count(): number {
    return product(this.shape);
  }

  /** The same memory in another shape, starting `offset` elements on. */
  restride(shape: Shape, strides: readonly number[], offset = 0): View {
    return new View(this.dtype, shape, strides, {
      ...this.origin,
      byteOffset: this.origin.byteOffset + offset * sizeOf(this.dtype),
    });
  }

  permute(axes: readonly number[]): View {
    return this.restride(
      axes.map((axis) => this.shape[axis]),
      axes.map((axis) => this.strides[axis]),
    );
  }

  slice(axis: number, start: number, end: number): View {
    return this.restride(this.shape.with(axis, end - start), this.strides, start * this.strides[axis]);
  }

  /** With a new axis of size one at `axis`. */
  unsqueeze(axis: number): View {
    return this.restride(this.shape.toSpliced(axis, 0, 1), this.strides.toSpliced(axis, 0, 0));
  }

  /** With its last two axes swapped. */
  transpose(): View {
    return this.permute(this.shape.map((_, axis) => (axis < this.rank - 2 ? axis : 2 * this.rank - 3 - axis)));
  }

  /** Repeated to fill `shape`. `name` is for the error if it cannot be. */
  broadcast(name: string, shape: Shape): View {
    if (!sameShape(broadcastShapes(this.shape, shape) ?? [-1], shape)) {
      fail("INVALID_SHAPE", `${name} is ${showShape(this.shape)}, which does not broadcast to ${showShape(shape)}`);
    }
    return this.restride(shape, broadcastStrides(this, shape));
  }

  /**
   * The most elements, up to 16 bytes, that one aligned access can take, if accesses start at sums of multiples
   * of `steps`.
   */
  accessWidth(steps: readonly number[]): number {
    const size = sizeOf(this.dtype);
    return commonAlignment(this.origin.alignment, [this.origin.byteOffset, ...steps.map((step) => step * size)]) / size;
  }

  /** The same along one axis, for accesses that tile the view. One unless that axis is contiguous. */
  widthAlong(axis: number): number {
    if (this.strides[axis] !== 1) return 1;
    return this.accessWidth(this.shape.map((size, i) => (i === axis ? size : size === 1 ? 0 : this.strides[i])));
  }

  toString(): string {
    return `${this.dtype}${showShape(this.shape)}`;
  }
}

/** A `workspace` argument, as a plan sees it. */
export class BufferArgument {
  constructor(readonly slot: number) {}
}

export function denseView({ shape, dtype = "f32", layout }: TensorSpec, slot: number, byteOffset = 0): View {
  if (!Number.isSafeInteger(product(shape) * sizeOf(dtype)))
    fail("OUT_OF_MEMORY", `a tensor of ${showShape(shape)} is too large`);
  return new View(dtype, shape, denseStrides(shape, layout), { slot, byteOffset, alignment: MAX_ALIGNMENT });
}

/** A tensor of any dtype, block formats included. */
export function checkWeight(name: string, value: unknown): View {
  return value instanceof View ? value : fail("INVALID_ARGUMENT", `${name} must be a tensor, got ${show(value)}`);
}

export function checkView(name: string, value: unknown): View {
  const view = checkWeight(name, value);
  checkElements(name, view.dtype);
  return view;
}

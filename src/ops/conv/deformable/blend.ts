// Sampling is a sparse product: each row of the columns blends four rows of the input. A row is the channels that share
// their offsets, at one pixel.

import type { Precision } from "../../../core/dtypes.js";
import { elementType, input, output, u32 } from "../../../kernel.js";
import type { Planner } from "../../../runtime/plan/planner.js";
import type { View } from "../../../runtime/plan/view.js";
import type { SpatialAxis } from "../geometry.js";

export const CORNERS = 4;

/** Where the taps read. */
export interface Sampling {
  readonly axes: readonly SpatialAxis[];
  readonly offsetGroups: number;
  readonly offsets: View;
  readonly mask?: View;
  readonly precision: Precision;
}

/** The tensors are dense. */
export interface Blend {
  /** `pixels` rows, then a row of zeros that stands for everything outside the image. */
  readonly source: View;
  /** `[samples, 4]`: rows of the source, and their weights. */
  readonly corners: View;
  readonly weights: View;
  readonly images: number;
  readonly pixels: number;
  readonly samples: number;
  readonly channels: number;
}

/** The table, the product and its two gradients, on one kind of back end. The gradients are in the weights' dtype. */
export interface Blender {
  /** Fills `blend`'s corners and weights. `neighbours` also gets the corners that have no share in a sample. */
  table(planner: Planner, sampling: Sampling, blend: Blend, neighbours?: View): void;
  sample(planner: Planner, blend: Blend, columns: View): void;
  weightGradients(planner: Planner, blend: Blend, gradColumns: View, gradWeights: View): void;
  /** `gradSource` has no row of zeros. */
  sourceGradients(planner: Planner, blend: Blend, gradColumns: View, gradSource: View): void;
}

export const specOf = ({ source, weights }: Blend) => ({ dtype: source.dtype, precision: weights.dtype as Precision });
export type BlendSpec = ReturnType<typeof specOf>;

export function blendParams({ dtype, precision }: BlendSpec) {
  const stored = elementType(dtype);
  const real = elementType(precision);
  const common = { corners: input(u32), weights: input(real), channels: u32, items: u32 };
  return {
    sample: { ...common, source: input(stored), columns: output(stored) },
    weightGradients: { ...common, source: input(stored), gradColumns: input(real), gradWeights: output(real) },
    sourceGradients: { ...common, gradColumns: input(real), gradSource: output(real) },
  };
}

import { checkInteger } from "../../../core/check.js";
import { fail } from "../../../core/errors.js";

export interface BoundsOptions {
  /** The smallest capacity. Default 4. */
  readonly min?: number;
  /** The largest capacity. Default: no bound. */
  readonly max?: number;
}

/** `limit` is the largest capacity that the result can hold. */
export function checkBounds({ min = 4, max }: BoundsOptions, limit: number): { min: number; max: number } {
  const bounds = {
    min: checkInteger("min", min, 0, limit),
    max: max === undefined ? limit : checkInteger("max", max, 1, limit),
  };
  if (bounds.min > bounds.max) fail("INVALID_ARGUMENT", `min must be at most max, got min ${min} and max ${max}`);
  return bounds;
}

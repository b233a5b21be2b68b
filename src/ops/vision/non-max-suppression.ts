import { publicFunction } from "../../core/arity.js";
import { checkInteger, checkNumber, checkOptions, MAX_INT32 } from "../../core/check.js";
import { checkFraction, checkReal, checkShaped, checkSizes } from "../../engines/checks.js";
import type { Tensor } from "../../runtime/tensor.js";
import { checkTensor } from "../composite.js";
import { suppress } from "./suppression.js";

export interface NonMaxSuppressionOptions {
  /** A box is dropped if its intersection over union with a better one is more than this. */
  readonly iouThreshold: number;
  /** Only scores above this count. */
  readonly scoreThreshold?: number;
  /** The most boxes to keep. */
  readonly limit?: number;
}

/**
 * The indices of the boxes that no better one overlaps, best first. `boxes` is `[count, 4]`, two opposite corners each,
 * and `scores` is `[count]`. The length of the result depends on the data, so this reads both tensors.
 *
 * @example
 * const kept = await nonMaxSuppression(boxes, scores, { iouThreshold: 0.45, scoreThreshold: 0.25 });
 */
export const nonMaxSuppression: (
  boxes: Tensor,
  scores: Tensor,
  options: NonMaxSuppressionOptions,
) => Promise<Int32Array> = publicFunction(
  "nonMaxSuppression",
  3,
  (boxes: Tensor, scores: Tensor, options: NonMaxSuppressionOptions) => {
    const { scoreThreshold } = checkOptions("the options", options, ["iouThreshold", "scoreThreshold", "limit"]);
    const suppression = {
      iouThreshold: checkFraction("iouThreshold", options.iouThreshold),
      scoreThreshold: scoreThreshold === undefined ? undefined : checkNumber("scoreThreshold", scoreThreshold),
      limit: checkInteger("limit", options.limit ?? MAX_INT32, 0),
    };
    const [count] = checkTensor("boxes", boxes, (name, it) =>
      checkSizes(name, checkReal(name, it), ["count", 4]),
    ).shape;
    checkTensor("scores", scores, (name, it) => checkShaped(name, it, [count], "one for each box"), boxes);
    return Promise.all([boxes.read(), scores.read()]).then((read) => Int32Array.from(suppress(...read, suppression)));
  },
);

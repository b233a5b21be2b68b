// Softmax, LogSoftmax and Hardmax.

import { checkAxis } from "../../../core/check.js";
import { product } from "../../../core/integers.js";
import { cast, reshape } from "../../../ops/composite.js";
import { compare } from "../../../ops/elementwise/compare.js";
import { argmax } from "../../../ops/sampling/tokens.js";
import { logSoftmax, softmax } from "../../../ops/softmax/softmax.js";
import type { Tensor } from "../../../runtime/tensor.js";
import type { Call, Translation, Translations } from "../../call.js";
import { arange } from "../common/arange.js";
import { inputOf } from "../common/inputs.js";
import { along } from "../common/movement.js";

/** Applies `body` along an axis. Before opset 13, a row is all the axes from `axis` on. */
export function alongRows(x: Tensor, axis: number, opset: number, body: (x: Tensor, axis: number) => Tensor): Tensor {
  const { shape } = x;
  const first = checkAxis("axis", axis, shape.length);
  if (shape.includes(0)) return x;
  if (opset >= 13 || first === shape.length - 1) return body(x, first);
  return reshape(body(reshape(x, [product(shape.slice(0, first)), product(shape.slice(first))]), 1), shape);
}

function ofRows(body: (x: Tensor, axis: number, call: Call) => Tensor): Translation {
  return {
    attributes: ["axis"],
    lower(call) {
      const axis = call.int("axis", call.opset < 13 ? 1 : -1);
      return alongRows(inputOf(call, 0, "floats").tensor, axis, call.opset, (x, it) => body(x, it, call));
    },
  };
}

function hardmax(x: Tensor, axis: number, call: Call): Tensor {
  const places = along(call, arange(call, "i32", x.shape[axis]), axis, x.shape.length).tensor;
  return cast(compare(places, reshape(argmax(x, { axis }), x.shape.with(axis, 1)), "eq"), x.dtype);
}

export const SOFTMAX: Translations = {
  Softmax: ofRows((x, axis) => softmax(x, { axis })),
  LogSoftmax: ofRows((x, axis) => logSoftmax(x, { axis })),
  Hardmax: ofRows(hardmax),
};

import { fail } from "../../core/errors.js";
import { adaptiveAvgPool, avgPool } from "../../ops/pool/average.js";
import { adaptiveMaxPool, maxPool } from "../../ops/pool/max.js";
import type { Call, Translations } from "../call.js";
import { autoPadOf, geometryOf, spatialOf, WINDOW_ATTRIBUTES } from "./windows.js";

const POOL_ATTRIBUTES = [...WINDOW_ATTRIBUTES, "ceil_mode"];

function windowsOf(call: Call) {
  const size = call.ints("kernel_shape");
  const { stride, dilation, padding } = geometryOf(call, spatialOf(call.input(0).shape), size);
  if (dilation.some((it) => it > 1) || padding.some(([before, after]) => before !== after))
    fail("UNSUPPORTED", "dilations and uneven pads are not supported");
  return { size, stride, padding: padding.map(([before]) => before), ceilMode: call.flag("ceil_mode") };
}

export const POOLING: Translations = {
  MaxPool: {
    attributes: [...POOL_ATTRIBUTES, "storage_order"],
    check: autoPadOf,
    lower: (call) => maxPool(call.tensor(0), windowsOf(call)),
  },
  AveragePool: {
    attributes: [...POOL_ATTRIBUTES, "count_include_pad"],
    check: autoPadOf,
    lower: (call) => avgPool(call.tensor(0), { ...windowsOf(call), countPadding: call.flag("count_include_pad") }),
  },
  GlobalMaxPool: { lower: (call) => adaptiveMaxPool(call.tensor(0), { outputSize: 1 }) },
  GlobalAveragePool: { lower: (call) => adaptiveAvgPool(call.tensor(0), { outputSize: 1 }) },
};

import { conv } from "../../ops/conv/conv.js";
import type { Call, Translations } from "../call.js";
import { autoPadOf, convGeometryOf, WINDOW_ATTRIBUTES } from "./windows.js";

const CONV_ATTRIBUTES = [...WINDOW_ATTRIBUTES, "group"];

const optionsOf = (call: Call) => ({
  ...convGeometryOf(call, call.input(0).shape, call.input(1).shape),
  bias: call.optionalTensor(2),
});

export const CONVOLUTION: Translations = {
  Conv: {
    attributes: CONV_ATTRIBUTES,
    check: autoPadOf,
    lower: (call) => conv(call.tensor(0), call.tensor(1), optionsOf(call)),
  },
};

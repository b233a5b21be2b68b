import { add } from "../../ops/elementwise/binary.js";
import type { Translations } from "../call.js";

export const ELEMENTWISE: Translations = {
  Add: { lower: (call) => add(call.tensor(0), call.tensor(1)) },
  Identity: { takesWidened: true, lower: (call) => call.input(0) },
};

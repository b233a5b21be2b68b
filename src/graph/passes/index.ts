// The passes, in their order. Whole functions are recognised first, while their parts are still apart.
import { ACTIVATIONS } from "./activations.js";
import { RECOGNIZE_ATTENTION } from "./attention.js";
import { COMMON_SUBEXPRESSIONS } from "./common-subexpressions.js";
import { LAYOUT, SEPARABLE_PAIRS } from "./convolutions.js";
import { EPILOGUE_FORMULAS, EPILOGUES, RESIDUALS } from "./epilogues.js";
import { FORMULAS } from "./formulas.js";
import { ARRANGE_HEADS } from "./heads.js";
import { RECOGNIZE_NORMS, RESIDUAL_NORMS } from "./norms.js";
import type { Pass } from "./pass.js";
import { CONSTANT_WEIGHTS, GATED_PAIRS, SHARED_INPUTS } from "./products.js";
import { ROTARY } from "./rotary.js";
import { SIMPLIFY, SINK_RESHAPES } from "./simplify.js";
import { RECOGNIZE_SOFTMAX } from "./softmax.js";

export const PASSES: readonly Pass[] = [
  SIMPLIFY,
  COMMON_SUBEXPRESSIONS,
  ACTIVATIONS,
  RECOGNIZE_NORMS,
  ROTARY,
  RECOGNIZE_SOFTMAX,
  RECOGNIZE_ATTENTION,
  SINK_RESHAPES,
  CONSTANT_WEIGHTS,
  EPILOGUES,
  SEPARABLE_PAIRS,
  GATED_PAIRS,
  RESIDUALS,
  RESIDUAL_NORMS,
  FORMULAS,
  EPILOGUE_FORMULAS,
  SHARED_INPUTS,
  SIMPLIFY,
  ARRANGE_HEADS,
  LAYOUT,
  SIMPLIFY,
  COMMON_SUBEXPRESSIONS,
];

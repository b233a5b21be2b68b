// The passes, in their order.
import { COMMON_SUBEXPRESSIONS } from "./common-subexpressions.js";
import type { Pass } from "./pass.js";

export const PASSES: readonly Pass[] = [COMMON_SUBEXPRESSIONS];

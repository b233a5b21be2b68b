// Prepares a constant weight once, and not in each trace.
import type { Call } from "../../call.js";
import type { Operand } from "../../operand.js";

/**
 * What `make` gave the first time, if `operands` are constants, and else what `otherwise` gives now. Control flow can
 * hand one node other constants in a later run, so they must also be the same ones.
 */
export function onceIfConstant<T>(
  call: Call,
  operands: readonly (Operand | undefined)[],
  make: () => T,
  otherwise = make,
): T {
  if (operands.some((it) => it && !it.isConstant)) return otherwise();
  const constants = call.inputs.map((it) => (it?.isConstant ? it : undefined));
  const first = call.once(() => ({ constants, made: make() }));
  return first.constants.every((it, i) => it === constants[i]) ? first.made : otherwise();
}

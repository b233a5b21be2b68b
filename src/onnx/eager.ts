// Runs a translation outside any trace, for the nodes that work on a sequence from an earlier segment.
import { fail } from "../core/errors.js";
import { Tensor } from "../runtime/tensor.js";
import type { Call, Outputs } from "./call.js";
import { Operand, toDevice, ValuesNeeded } from "./operand.js";

export const operandsOf = (outputs: Outputs): (Operand | undefined)[] =>
  (Array.isArray(outputs) ? outputs : [outputs]).map((it) => (it instanceof Tensor ? Operand.of(it) : it));

/** It keeps the rules of `Translation.run`. */
export async function lowerEagerly(lower: (call: Call) => Outputs, call: Call): Promise<Outputs> {
  // The inputs get their tensors now, since the scope would free them.
  for (const input of call.inputs) if (input) toDevice(input);
  try {
    let outputs: (Operand | undefined)[] = [];
    call.device.scope(() => {
      outputs = operandsOf(lower(call));
      return outputs.map((it) => it?.tensors);
    });
    return outputs;
  } catch (error) {
    if (!(error instanceof ValuesNeeded)) throw error;
    const { operand } = error;
    if (!call.inputs.includes(operand)) fail("UNSUPPORTED", "it needs, on the host, values that it computes itself");
    const known = new Operand(operand.type, operand.shape, operand.tensor, await operand.tensor.read());
    return lowerEagerly(lower, call.withInputs(call.inputs.map((it) => (it === operand ? known : it))));
  }
}

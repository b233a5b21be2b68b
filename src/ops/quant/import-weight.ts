import { publicFunction } from "../../core/arity.js";
import { checkChoice } from "../../core/check.js";
import { mapValues } from "../../core/collections.js";
import { fail, isPlainObject, show } from "../../core/errors.js";
import { defineOperator } from "../../runtime/operator/index.js";
import { Tensor } from "../../runtime/tensor.js";
import { checkIntegers, type IntegerWeight, readGroups, type SortedWeight } from "./checkpoints/integers.js";
import { type BitsAndBytesWeight, checkNf4 } from "./checkpoints/nf4.js";
import type { Quantized } from "./schemes/request.js";

export type { BitsAndBytesWeight, IntegerWeight };

/** The tensors of one layer in a checkpoint, under the names that they have there. */
export type CheckpointWeight = IntegerWeight | BitsAndBytesWeight;

function checkFormat(weight: { readonly format: string }): void {
  if (!isPlainObject(weight)) fail("INVALID_ARGUMENT", `weight must be a plain object, got ${show(weight)}`);
  checkChoice("format", weight.format, ["gptq", "gptq_v2", "awq", "nf4"]);
}

const repack: (weight: SortedWeight | BitsAndBytesWeight) => Quantized = defineOperator({
  name: "importWeight",
  parameters: ["weight"],
  infer(results, weight) {
    checkFormat(weight);
    const layer = weight.format === "nf4" ? checkNf4(weight) : checkIntegers(weight);
    const tensors = mapValues(layer.specs, (spec) => results.add(spec, undefined));
    const order = weight.format === "nf4" ? undefined : weight.order;
    return {
      result: { format: layer.format, block: layer.block, ...tensors, ...(order && { order }) },
      layer,
      tensors,
    };
  },
  plan: (planner, { layer, tensors }) => layer.plan(planner, tensors),
  examples: [
    '{"format":"gptq","qweight":"@8x24:i32:-2e9..2e9","qzeros":"@2x3:i32:-2e9..2e9","scales":"@2x24"}',
    '{"format":"gptq_v2","qweight":"@9x32:i32:-2e9..2e9","qzeros":"@2x3:i32:-2e9..2e9","scales":"@2x32","groupSize":64}',
    '{"format":"awq","qweight":"@44x3:i32:-2e9..2e9","qzeros":"@2x3:i32:-2e9..2e9","scales":"@2x24"}',
    '{"format":"nf4","weight":"@144x1:u8","absmax":"@5:f32","shape":[3,96]}',
    '{"format":"nf4","weight":"@160x1:u8","absmax":"@5:u8","shape":[5,64],"nestedQuantMap":"@256:f32","nestedAbsmax":"@1:f32","nestedOffset":1}',
  ],
});

/**
 * Repacks a GPTQ, AWQ or bitsandbytes NF4 weight for `linear`, on the device. No value changes, and the result shares
 * no memory with the checkpoint's tensors. It waits for the device if there is a `gIdx` to read.
 *
 * @example
 * const weight = importWeight({ format: "gptq", qweight, qzeros, scales, gIdx });
 * const y = linear(x, weight);
 */
export const importWeight = publicFunction("importWeight", 1, (weight: CheckpointWeight): Quantized => {
  checkFormat(weight);
  if (weight.format === "nf4") return repack(weight);
  const run = (): Quantized => repack(readGroups(weight));
  return weight.gIdx instanceof Tensor ? weight.gIdx.device.scope(run) : run();
});

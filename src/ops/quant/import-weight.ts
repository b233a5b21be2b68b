import { publicFunction } from "../../core/arity.js";
import { checkChoice } from "../../core/check.js";
import { mapValues } from "../../core/collections.js";
import { fail, isPlainObject, show } from "../../core/errors.js";
import { showShape } from "../../core/shapes.js";
import { pick } from "../../engines/split.js";
import { defineOperator } from "../../runtime/operator/index.js";
import { checkIntegers, type IntegerWeight, type SortedWeight, withSortedColumns } from "./checkpoints/integers.js";
import type { CheckpointLayer } from "./checkpoints/layer.js";
import { type BitsAndBytesWeight, checkNf4 } from "./checkpoints/nf4.js";
import type { Quantized } from "./weights.js";

export type { BitsAndBytesWeight, IntegerWeight };

/** The tensors of one layer in a checkpoint, under the names that they have there. */
export type CheckpointWeight = IntegerWeight | BitsAndBytesWeight;

type OneOrStack<T> = T | readonly T[];

/** The layers of a stack, or a lone one as a list. They must have one format. */
function checkLayers<T extends { readonly format: string }>(weight: OneOrStack<T>): readonly T[] {
  const layers = (Array.isArray(weight) && weight.length > 0 ? Array.from(weight) : [weight]) as T[];
  for (const layer of layers) {
    if (!isPlainObject(layer))
      fail("INVALID_ARGUMENT", `weight must be a plain object or a list of them, got ${show(layer)}`);
    checkChoice("format", layer.format, layer === layers[0] ? ["gptq", "gptq_v2", "awq", "nf4"] : [layers[0].format]);
  }
  return layers;
}

function summaryOf({ format, block, specs: { codes, scale } }: CheckpointLayer): string {
  return `${format} codes ${showShape(codes.shape)} in blocks of ${block} with ${scale.dtype ?? "f32"} scales`;
}

const repack: (weight: OneOrStack<SortedWeight | BitsAndBytesWeight>) => Quantized = defineOperator({
  name: "importWeight",
  parameters: ["weight"],
  infer(results, weight) {
    const layers = checkLayers(weight).map((it) => (it.format === "nf4" ? checkNf4(it) : checkIntegers(it)));
    const summaries = [...new Set(layers.map(summaryOf))];
    if (summaries.length > 1)
      fail("INVALID_SHAPE", `the weights of a list must be alike, got ${summaries.join(" and ")}`);
    const { format, block, specs } = layers[0];
    const stack = Array.isArray(weight) ? [layers.length] : [];
    const tensors = mapValues(specs, (spec) => results.add({ ...spec, shape: [...stack, ...spec.shape] }, undefined));
    return { result: { format, block, ...tensors }, layers, tensors, isStack: stack.length > 0 };
  },
  plan(planner, { layers, tensors, isStack }) {
    for (const [i, layer] of layers.entries())
      planner.reusingScratch(() => layer.plan(planner, isStack ? mapValues(tensors, (it) => pick(it, i)) : tensors));
  },
  examples: [
    '{"format":"gptq","qweight":"@8x24:i32:-2e9..2e9","qzeros":"@2x3:i32:-2e9..2e9","scales":"@2x24"}',
    '{"format":"gptq_v2","qweight":"@9x32:i32:-2e9..2e9","qzeros":"@2x3:i32:-2e9..2e9","scales":"@2x32","groupSize":64}',
    '{"format":"awq","qweight":"@44x3:i32:-2e9..2e9","qzeros":"@2x3:i32:-2e9..2e9","scales":"@2x24"}',
    '{"format":"nf4","weight":"@144x1:u8","absmax":"@5:f32","shape":[3,96]}',
    '{"format":"nf4","weight":"@160x1:u8","absmax":"@5:u8","shape":[5,64],"nestedQuantMap":"@256:f32","nestedAbsmax":"@1:f32","nestedOffset":1}',
  ],
});

/**
 * Repacks a GPTQ, AWQ or bitsandbytes NF4 weight on the device. A list of like weights becomes one stack,
 * `[experts, out, in]`. No value changes, and the result shares no memory with the checkpoint's tensors. It waits for
 * the device if there is a `gIdx` to read.
 *
 * @example
 * const weight = importWeight({ format: "gptq", qweight, qzeros, scales, gIdx });
 * const y = linear(x, weight);
 */
export const importWeight = publicFunction(
  "importWeight",
  1,
  (weight: CheckpointWeight | readonly CheckpointWeight[]): Quantized => {
    const layers = checkLayers(weight);
    if (layers[0].format === "nf4") return repack(weight);
    return withSortedColumns(layers as readonly IntegerWeight[], (sorted) =>
      repack(Array.isArray(weight) ? sorted : sorted[0]),
    );
  },
);

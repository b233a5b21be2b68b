// Dequantizes weights: all of them, or only the rows that some ids name.
import type { FlagArguments } from "../../engines/range-check.js";
import type { Planner, View } from "../../runtime/operator/index.js";
import { planLookup } from "./lookup/index.js";
import { planReorder } from "./order.js";
import { planDecode, planRepeated, type Quantization } from "./schemes/plans.js";
import type { Weights } from "./weights.js";

/**
 * Copies the codes and parameters of the rows that `ids` name to the workspace. An id out of range gets a zero scale.
 */
function planChosen(planner: Planner, data: View, quantization: Quantization, ids: View, flag?: FlagArguments) {
  const { shape, sizes, counts } = quantization.blocks;
  const withIds = (all: readonly number[]): number[] => [...ids.shape, ...all.slice(1)];
  const choose = (table: View): View => {
    const chosen = planner.scratch({ shape: withIds(table.shape), dtype: table.dtype });
    planLookup(planner, table, ids, chosen, flag);
    return chosen;
  };
  const perRow = (parameter: View): View => {
    const spec = { shape: parameter.shape.with(0, shape[0]), dtype: parameter.dtype };
    if (sizes[0] === 1 || parameter.shape[0] <= 1) return parameter.broadcast("a scale", spec.shape);
    return planRepeated(planner, parameter, shape.map(() => 1).with(0, sizes[0]), spec);
  };
  const blocks = {
    shape: withIds(shape),
    sizes: [...ids.shape.map(() => 1), ...sizes.slice(1)],
    counts: withIds(counts),
  };
  const parameters = quantization.parameters.map(perRow).map(choose);
  return { data: choose(data), quantization: { ...quantization, blocks, parameters } };
}

/**
 * Fills `output` with the values of the weights. With `ids` it takes only those places along their first axis, and
 * reads no others. An id out of range gives zeros, and raises `flag` if there is one.
 */
export function planValues(planner: Planner, weights: Weights, output: View, ids?: View, flag?: FlagArguments): void {
  const { data, quantization, order } = weights;
  if (!quantization) {
    planLookup(planner, data, ids, output, flag);
    return;
  }
  const source = ids ? planChosen(planner, data, quantization, ids, flag) : { data, quantization };
  const decoded = order ? planner.scratch({ shape: output.shape, dtype: output.dtype }) : output;
  planDecode(planner, source.quantization, source.data, decoded);
  if (order) planReorder(planner, "scatter", output, decoded, order.rank > 1 ? order.unsqueeze(order.rank - 1) : order);
}

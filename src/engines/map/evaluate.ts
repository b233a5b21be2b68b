import { elementType, type Float, type Int, range, type Type, type Value, Vec } from "../../kernel.js";
import { cast, narrow, widen } from "../cast.js";
import { gpuMath } from "./integers.js";
import { interleave, isCopy, type MapSpec } from "./problem.js";

export const repeat = (value: Value, width: number): Vec<Value> => Vec.of(new Array<Value>(width).fill(value));

/** Applies the formula to `width` elements of a GPU thread, and converts the results to the outputs' dtypes. */
export function evaluate(
  spec: MapSpec,
  width: number,
  loaded: readonly Vec<Value>[],
  given: readonly Value[],
  noise: readonly Vec<Value>[],
): Vec<Value>[] {
  const { formula, tensors, outputs, kinds } = spec;
  const scalars = given.map((scalar) => repeat(scalar, width));
  if (isCopy(formula)) {
    const [to, from] = tensors.map(({ dtype }) => dtype);
    return [loaded.length > 0 ? cast(loaded[0], from, to) : narrow(scalars[0], to)];
  }
  const type = elementType(spec.working);
  const inputs = interleave(kinds, {
    tensor: loaded.map((values, i) => widen(values, tensors[outputs + i].dtype, type)),
    scalar: scalars,
    noise: noise.map((values) => values.to(type)),
  });
  const byLane = range(width).map((lane) => {
    const values = inputs.map(({ lanes }) => lanes[lane]);
    return [
      formula.integers?.apply(values as Int[], gpuMath(type as Type<Int>)) ?? formula.apply?.(values as Float[]),
    ].flat() as Value[];
  });
  return range(outputs).map((i) => narrow(Vec.of(byLane.map((results) => results[i])), tensors[i].dtype));
}

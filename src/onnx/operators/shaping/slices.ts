// Operators that cut, join and reverse along an axis.

import { checkAxis, checkInteger } from "../../../core/check.js";
import { fail, show } from "../../../core/errors.js";
import { ceilDiv, clamp, range } from "../../../core/integers.js";
import { showShape } from "../../../core/shapes.js";
import { sub } from "../../../ops/elementwise/binary.js";
import { compare, select } from "../../../ops/elementwise/compare.js";
import { gather } from "../../../ops/shaping/gather.js";
import type { Call } from "../../call.js";
import { Operand } from "../../operand.js";
import { arange } from "../common/arange.js";
import { allInputs, checkAxes, forAnyType, inputOf, integersOf, optionalList, requiredList } from "../common/inputs.js";
import { along, joined, sliced } from "../common/movement.js";

function slice(call: Call): Operand {
  let x = call.input(0);
  const starts = requiredList(call, "starts", 1);
  const ends = requiredList(call, "ends", 2);
  const axes = checkAxes(optionalList(call, "axes", 3) ?? range(starts.length), x.rank);
  const steps = call.inputs[4] ? integersOf(call, 4) : starts.map(() => 1);
  if (ends.length !== starts.length || axes.length !== starts.length || steps.length !== starts.length)
    fail("INVALID_SHAPE", "starts, ends, axes and steps must have one length");
  for (const [i, axis] of axes.entries()) {
    const size = x.shape[axis];
    const step = steps[i] || fail("INVALID_ARGUMENT", "a step must not be 0");
    const last = step > 0 ? size : size - 1;
    const start = clamp(starts[i] < 0 ? starts[i] + size : starts[i], 0, last);
    const end = clamp(ends[i] < 0 ? ends[i] + size : ends[i], step > 0 ? 0 : -1, last);
    x = sliced(call, x, axis, start, Math.max(ceilDiv(end - start, step), 0), step);
  }
  return x;
}

function split(call: Call): Operand[] {
  const x = call.input(0);
  const axis = checkAxis("axis", call.int("axis", 0), x.rank);
  const size = x.shape[axis];
  const parts = call.node.outputs.length;
  if (call.int("num_outputs", parts) !== parts)
    fail("INVALID_FILE", `num_outputs is ${call.int("num_outputs")}, and the node has ${parts} outputs`);
  const listed = optionalList(call, "split", 1) ?? [];
  const even = ceilDiv(size, parts);
  const sizes = listed.length > 0 ? listed : range(parts).map((i) => clamp(size - i * even, 0, even));
  if (sizes.length !== parts || sizes.some((it) => it < 0) || sizes.reduce((a, b) => a + b, 0) !== size)
    fail("INVALID_SHAPE", `split must cut an axis of ${size} into ${parts} parts, got ${show(sizes)}`);
  let end = 0;
  return sizes.map((count) => {
    end += count;
    return sliced(call, x, axis, end - count, count);
  });
}

function reverseSequence(call: Call): Operand {
  const x = call.input(0);
  const lengths = inputOf(call, 1, "integers");
  const time = checkInteger("time_axis", call.int("time_axis", 0), 0, 1);
  const batch = checkInteger("batch_axis", call.int("batch_axis", 1), 1 - time, 1 - time);
  if (x.rank < 2 || lengths.count !== x.shape[batch])
    fail("INVALID_SHAPE", `${showShape(x.shape)} must have a sequence for each of the ${lengths.count} lengths`);
  const steps = along(call, arange(call, "i64", x.shape[time]), time, x.rank).tensor;
  const ends = along(call, lengths, batch, x.rank).tensor;
  // A length that is too large or negative gives a place out of range, which `gather` refuses.
  const isReversed = compare(select(compare(ends, 0, "lt"), 1, ends), steps, "gt");
  const places = select(isReversed, sub(sub(ends, 1), steps), steps);
  return Operand.of(gather(x.tensor, places.expand(x.shape), { axis: time }), x.type);
}

export const SLICES = forAnyType({
  Slice: { attributes: ["starts", "ends", "axes"], lower: slice },
  Split: { attributes: ["axis", "split", "num_outputs"], lower: split },
  Concat: { attributes: ["axis"], lower: (call) => joined(call, allInputs(call), call.int("axis")) },
  ReverseSequence: { attributes: ["batch_axis", "time_axis"], lower: reverseSequence },
});

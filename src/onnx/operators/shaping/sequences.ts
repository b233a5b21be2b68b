// Lists of tensors inside a model, which exporters write for Python's lists. They exist only on the host.

import { checkAxis } from "../../../core/check.js";
import { fail } from "../../../core/errors.js";
import { ceilDiv, range } from "../../../core/integers.js";
import { reshape } from "../../../ops/composite.js";
import { concat } from "../../../ops/shaping/concat.js";
import type { Attributes } from "../../attributes.js";
import type { Call } from "../../call.js";
import { Operand, Sequence } from "../../operand.js";
import { forAnyType, typeAttribute } from "../common/inputs.js";
import { splitSizes, stack } from "../common/tensors.js";

/** Each item is a node of the trace. */
const MAX_ITEMS = 2 ** 16;

function sequenceOf(call: Call): Sequence {
  const input = call.input(0);
  return input instanceof Sequence ? input : fail("INVALID_FILE", "input 0 must be a sequence");
}

function itemOf(call: Call, index: number, type = call.input(index).type): Operand {
  const input = call.input(index);
  if (input instanceof Sequence || input.type !== type)
    fail("INVALID_FILE", `input ${index} must be a tensor of ${type}`);
  return input;
}

/** A negative one counts from the end. `last` is the highest that will do, and the default. */
function positionOf(call: Call, input: number, last: number, isRequired = false): number {
  if (!call.inputs[input] && !isRequired) return last >= 0 ? last : fail("INVALID_ARGUMENT", "the sequence is empty");
  const { count } = call.input(0);
  const position = call.number(input);
  if (!Number.isInteger(position) || position < -count || position > last)
    fail("INVALID_ARGUMENT", `the position ${position} lies outside a sequence of ${count}`);
  return position < 0 ? position + count : position;
}

function sizesOf(call: Call, length: number): number[] {
  if (call.inputs[1]?.rank) return call.numbers(1);
  const size = call.inputs[1] ? call.number(1) : 1;
  if (!(size >= 1)) fail("INVALID_ARGUMENT", `split must be at least 1, got ${size}`);
  if (length / size > MAX_ITEMS) fail("UNSUPPORTED", `sequences of more than ${MAX_ITEMS} tensors are not supported`);
  return range(ceilDiv(length, size)).map((i) => Math.min(size, length - i * size));
}

function split(call: Call): Sequence {
  const { type, shape, tensor } = call.input(0);
  const axis = checkAxis("axis", call.int("axis", 0), shape.length);
  const dropsAxis = !call.inputs[1] && !call.flag("keepdims", true);
  const parts = splitSizes("the input", tensor, axis, sizesOf(call, shape[axis]));
  const items = parts.map((part) => Operand.of(dropsAxis ? reshape(part, shape.toSpliced(axis, 1)) : part, type));
  return new Sequence(type, items);
}

function join(call: Call): Operand {
  const { type, items } = sequenceOf(call);
  if (items.length === 0) fail("INVALID_SHAPE", "the sequence is empty");
  const isNew = call.flag("new_axis");
  const axis = checkAxis("axis", call.int("axis"), items[0].rank + Number(isNew));
  const parts = items.map(({ tensor }) => tensor);
  return Operand.of(isNew ? stack(parts, axis) : concat(parts, { axis }), type);
}

const empty = (node: Attributes): Sequence => new Sequence(typeAttribute(node, "dtype", "f32"), []);

export const SEQUENCES = forAnyType({
  SequenceEmpty: { attributes: ["dtype"], check: empty, lower: empty },
  SequenceConstruct: {
    lower(call) {
      const { type } = call.input(0);
      const items = call.inputs.map((_, i) => itemOf(call, i, type));
      return new Sequence(type, items);
    },
  },
  SequenceInsert: {
    lower(call) {
      const { type, items } = sequenceOf(call);
      // PyTorch's exporter starts every list as one of floats.
      const item = itemOf(call, 1, items.length > 0 ? type : undefined);
      return new Sequence(item.type, items.toSpliced(positionOf(call, 2, items.length), 0, item));
    },
  },
  SequenceErase: {
    lower(call) {
      const { type, items } = sequenceOf(call);
      return new Sequence(type, items.toSpliced(positionOf(call, 1, items.length - 1), 1));
    },
  },
  SequenceAt: {
    lower(call) {
      const { items } = sequenceOf(call);
      return items[positionOf(call, 1, items.length - 1, true)];
    },
  },
  SequenceLength: { lower: (call) => call.onHost("i64", [], [sequenceOf(call).count]) },
  SplitToSequence: { attributes: ["axis", "keepdims"], lower: split },
  ConcatFromSequence: { attributes: ["axis", "new_axis"], lower: join },
});

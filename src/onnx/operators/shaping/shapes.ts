// Operators that read a shape, or show the same elements in another.

import { checkInteger } from "../../../core/check.js";
import { fail, show } from "../../../core/errors.js";
import { clamp, product, range } from "../../../core/integers.js";
import { checkShape, type Shape, showShape } from "../../../core/shapes.js";
import type { Attributes } from "../../attributes.js";
import type { Call } from "../../call.js";
import type { Operand } from "../../operand.js";
import { scalar, tabulate } from "../common/host.js";
import { checkAxes, commonShape, forAnyType, integersOf, optionalList, requiredList } from "../common/inputs.js";
import { expanded, permuted, reshaped } from "../common/movement.js";

function shapeOf(call: Call): Operand {
  const { shape, rank } = call.input(0);
  const sizes = shape.slice(clamp(call.int("start", 0), -rank, rank), clamp(call.int("end", rank), -rank, rank));
  return tabulate(call, "i64", [sizes.length], (i) => sizes[i]);
}

function reshape(call: Call): Operand {
  const x = call.input(0);
  const asked = integersOf(call, 1);
  const sizes = call.flag("allowzero") ? asked : asked.map((size, axis) => (size === 0 ? x.shape[axis] : size));
  const open = sizes.indexOf(-1);
  const others = sizes.filter((_, axis) => axis !== open);
  // Any size would do beside an empty axis, so the axes that are not empty decide.
  const countOf = (all: Shape): number => product(others.includes(0) ? all.filter((size) => size !== 0) : all);
  const shape = open < 0 ? sizes : sizes.with(open, countOf(x.shape) / countOf(others));
  if (product(shape) !== x.count || !shape.every((size) => Number.isInteger(size) && size >= 0))
    fail("INVALID_SHAPE", `${showShape(x.shape)} cannot be reshaped to ${show(asked)}`);
  return reshaped(call, x, checkShape("the shape", shape));
}

function flatten(call: Call): Operand {
  const x = call.input(0);
  const axis = checkInteger("axis", call.int("axis", 1), -x.rank, x.rank);
  return reshaped(call, x, [product(x.shape.slice(0, axis)), product(x.shape.slice(axis))]);
}

function squeeze(call: Call): Operand {
  const x = call.input(0);
  const listed = optionalList(call, "axes", 1) ?? [];
  const axes = listed.length > 0 ? checkAxes(listed, x.rank) : range(x.rank).filter((axis) => x.shape[axis] === 1);
  if (axes.some((axis) => x.shape[axis] !== 1))
    fail("INVALID_SHAPE", `the axes ${show(listed)} of ${showShape(x.shape)} must have a size of 1`);
  const shape = x.shape.filter((_, axis) => !axes.includes(axis));
  return reshaped(call, x, shape);
}

function unsqueeze(call: Call): Operand {
  const x = call.input(0);
  const listed = requiredList(call, "axes", 1);
  const shape = [...x.shape];
  for (const axis of checkAxes(listed, x.rank + listed.length).sort((a, b) => a - b)) shape.splice(axis, 0, 1);
  return reshaped(call, x, shape);
}

function transpose(call: Call): Operand {
  const x = call.input(0);
  const order = call.has("perm") ? checkAxes(call.ints("perm"), x.rank) : range(x.rank).reverse();
  if (order.length !== x.rank) fail("INVALID_ARGUMENT", `perm must name all ${x.rank} axes, got ${show(order)}`);
  return permuted(call, x, order);
}

/** An axis of size 1 is repeated by a view. Each other takes a copy, which never needs more than three axes. */
function tile(call: Call): Operand {
  const x = call.input(0);
  const repeats = checkShape("repeats", integersOf(call, 1));
  if (repeats.length !== x.rank) fail("INVALID_SHAPE", `repeats must have ${x.rank} entries, got ${show(repeats)}`);
  const whole = x.shape.map((size, axis) => size * repeats[axis]);
  checkShape("the result", whole);
  let tiled = x;
  for (let axis = x.rank - 1; axis >= 0; axis--) {
    const { shape } = tiled;
    if (repeats[axis] === 1 || shape[axis] === 1) continue;
    const outer = product(shape.slice(0, axis));
    const inner = product(shape.slice(axis));
    const copies = expanded(call, reshaped(call, tiled, [outer, 1, inner]), [outer, repeats[axis], inner]);
    tiled = reshaped(call, copies, shape.with(axis, whole[axis]));
  }
  return expanded(call, tiled, whole);
}

/** Whether a block's cells are the outer part of the channel axis. */
const areCellsOuter = (node: Attributes): boolean => node.choice("mode", ["DCR", "CRD"], "DCR") === "DCR";

/** Splits the axes of an image into `parts`, reorders those, and joins them into `shape`. */
function shuffle(call: Call, parts: Shape, order: readonly number[], shape: Shape): Operand {
  const x = call.input(0);
  if (x.rank !== 4 || !parts.every(Number.isInteger))
    fail("INVALID_SHAPE", `${showShape(x.shape)} is no [N, C, H, W] that divides into blocks of ${blockOf(call)}`);
  return reshaped(call, permuted(call, reshaped(call, x, parts), order), shape);
}

const blockOf = (node: Attributes): number => checkInteger("blocksize", node.int("blocksize"), 1);

function depthToSpace(call: Call): Operand {
  const [batch, depth, height, width] = call.input(0).shape;
  const block = blockOf(call);
  const channels = depth / block ** 2;
  const shape = [batch, channels, height * block, width * block];
  return areCellsOuter(call)
    ? shuffle(call, [batch, block, block, channels, height, width], [0, 3, 4, 1, 5, 2], shape)
    : shuffle(call, [batch, channels, block, block, height, width], [0, 1, 4, 2, 5, 3], shape);
}

function spaceToDepth(call: Call): Operand {
  const [batch, channels, height, width] = call.input(0).shape;
  const block = blockOf(call);
  const parts = [batch, channels, height / block, block, width / block, block];
  const order = areCellsOuter(call) ? [0, 3, 5, 1, 2, 4] : [0, 1, 3, 5, 2, 4];
  return shuffle(call, parts, order, [batch, channels * block ** 2, height / block, width / block]);
}

export const SHAPES = forAnyType({
  Shape: { attributes: ["start", "end"], lower: shapeOf },
  Size: { lower: (call) => scalar(call, "i64", call.input(0).count) },
  Reshape: { attributes: ["allowzero"], lower: reshape },
  Flatten: { attributes: ["axis"], lower: flatten },
  Squeeze: { attributes: ["axes"], lower: squeeze },
  Unsqueeze: { attributes: ["axes"], lower: unsqueeze },
  Transpose: { attributes: ["perm"], lower: transpose },
  Expand: { lower: (call) => expanded(call, call.input(0), commonShape(call.input(0).shape, integersOf(call, 1))) },
  Tile: { lower: tile },
  DepthToSpace: { attributes: ["blocksize", "mode"], check: areCellsOuter, lower: depthToSpace },
  SpaceToDepth: { attributes: ["blocksize", "mode"], check: areCellsOuter, lower: spaceToDepth },
});

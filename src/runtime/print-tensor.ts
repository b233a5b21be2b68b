// What `console.log` shows of a tensor. Only the values that are shown are read from the device.
import { isBlock } from "../core/dtypes.js";
import { product, range } from "../core/integers.js";
import type { Tensor } from "./tensor.js";

const MAX_VALUES = 256;
/** How many indices to show at each end of an axis: the first choice that stays within `MAX_VALUES`. */
const EDGES = [Infinity, 3, 2, 1];
const GAP = "…";

type Cells = string | Cells[];

function showValue(value: number | bigint, { dtype }: Tensor): string {
  if (typeof value === "bigint") return String(value);
  if (dtype === "bool") return String(value !== 0);
  if (Object.is(value, -0)) return "-0";
  return String(Number.isSafeInteger(value) ? value : Number(value.toPrecision(5)));
}

function readCells(tensor: Tensor, axis: number, edge: number): Cells {
  const read = (part: Tensor): string[] => [...part.peek()].map((value) => showValue(value, tensor));
  if (tensor.shape.length === 0) return read(tensor)[0];
  const size = tensor.shape[axis];
  const ends = (between: (start: number, end: number) => Cells[]): Cells[] =>
    size > 2 * edge ? [...between(0, edge), GAP, ...between(size - edge, size)] : between(0, size);
  if (axis < tensor.shape.length - 1) {
    const cellsAt = (i: number): Cells => readCells(tensor.slice(axis, i, i + 1), axis + 1, edge);
    return ends((start, end) => range(end - start).map((i) => cellsAt(start + i)));
  }
  // A view cannot split a block.
  if (isBlock(tensor.dtype)) return ends((start, end) => read(tensor).slice(start, end));
  return ends((start, end) => read(tensor.slice(axis, start, end)));
}

const widthOf = (cells: Cells): number => (typeof cells === "string" ? cells.length : Math.max(...cells.map(widthOf)));

function layOut(cells: Cells, width: number, indent: string): string {
  if (typeof cells === "string") return cells;
  if (typeof cells[0] === "string")
    return `[${cells.map((cell) => (cell === GAP ? GAP : String(cell).padStart(width))).join(", ")}]`;
  return `[${cells.map((cell) => layOut(cell, width, `${indent} `)).join(`,\n${indent} `)}]`;
}

/** The values as nested lists, with a long axis cut down to its ends. */
export function printValues(tensor: Tensor): string {
  if (product(tensor.shape) === 0) return "[]";
  const edge = EDGES.find((ends) => product(tensor.shape.map((size) => Math.min(size, 2 * ends))) <= MAX_VALUES);
  if (edge === undefined) return `[${GAP}]`;
  const cells = tensor.device.scope(() => readCells(tensor, 0, edge));
  return layOut(cells, tensor.shape.length > 1 ? widthOf(cells) : 0, "");
}

// Which elements of a large result get a reference. The result is taken as the matrix that its kernels cut into tiles.
import { range } from "#internal/core";
import { randomSource } from "../support/tensors.js";

/** Of the references for the grid of cells: about a second's work. */
const MOST_TERMS = 2 ** 27;
const MOST_CELLS = 2 ** 16;

/** The first and last index of each tile. */
const tilesOf = (length, tile) =>
  range(Math.ceil(length / tile)).map((i) => [i * tile, Math.min((i + 1) * tile, length) - 1]);

/**
 * Indices into a matrix, in ascending order. Every tile of a kernel is a multiple of `tile`, and an element sums
 * `terms`. Each row and column on the edge of a tile is sampled at a random place, and where it meets the last column
 * or row. So is a corner of each cell of as fine a grid as there is time for.
 */
export function samplesOf(rows, columns, tile, terms) {
  const random = randomSource(rows + columns);
  const any = (list) => list[Math.floor((list.length * (random() + 1)) / 2)];
  const edgeRows = tilesOf(rows, tile).flat();
  const edgeColumns = tilesOf(columns, tile).flat();
  let cell = tile;
  while (Math.ceil(rows / cell) * Math.ceil(columns / cell) > Math.min(MOST_CELLS, MOST_TERMS / terms)) cell *= 2;
  const cellColumns = tilesOf(columns, cell);
  const indices = [
    ...edgeRows.flatMap((row) => [any(edgeColumns), columns - 1].map((column) => row * columns + column)),
    ...edgeColumns.flatMap((column) => [any(edgeRows), rows - 1].map((row) => row * columns + column)),
    ...tilesOf(rows, cell).flatMap((down) => cellColumns.map((across) => any(down) * columns + any(across))),
  ];
  return Float64Array.from(new Set(indices)).sort();
}

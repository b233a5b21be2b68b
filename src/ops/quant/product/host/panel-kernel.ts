// Many rows of activations. A panel of lines is unpacked once into the first-level cache, and all rows pass over it.

import {
  CACHE_LINE_BYTES,
  computeHere,
  HostInt,
  HostPointer,
  type HostTarget,
  HostVector,
  hostKernel,
  IntVariable,
  lanesOf,
  loop,
  loopWhile,
  scratch,
  unravel,
  VectorVariable,
  when,
} from "../../../../compiler/host/index.js";
import { range } from "../../../../core/integers.js";
import type { WeightFormat } from "../../../../core/weight-format.js";
import { lineReader } from "../../../../engines/gemm/host/reader.js";
import { operandParams } from "../../../../engines/gemm/operand.js";
import { forEachItem } from "../../../../engines/host.js";
import { divisor, f32, input, output, u32 } from "../../../../kernel.js";
import { memoizeByFormat } from "../../unpack/planes.js";
import { QUAD } from "../../unpack/unpacker.js";
import { ActivationRecord, prepareRow, recordSize } from "./activations.js";
import { type Band, bandAt, type HostLayerSpec, hostLayerParams, matricesOf } from "./layer.js";
import { affineOf, BLOCK, hasOffset, type Multiplier, multiplierFor } from "./multipliers.js";
import { rowFinisher } from "./redo.js";
import { LineCursor, linesFrom, SpanProducts } from "./tile.js";

/** Eight accumulators, two vectors of weights, the activations and a product leave a few registers free. */
export const TILE = { rows: 4, vectors: 2 } as const;
/** The most that one chunk takes. */
export const CHUNK = { rows: 128, lines: 128 } as const;
const PANEL_BYTES = 26 * 1024;

/** A panel holds, for each block of activations, these vectors for each vector of lines: words, scales and offsets. */
class PanelLayout {
  readonly words: number;
  readonly blockFloats: number;

  constructor(
    private readonly multiplier: Multiplier,
    private readonly lanes: number,
  ) {
    this.words = BLOCK / multiplier.perWord;
    const affines = multiplier.name === "floats" ? 0 : (2 * BLOCK) / multiplier.span;
    this.blockFloats = (this.words + affines) * TILE.vectors * lanes;
  }

  word(index: number): number {
    return this.slot(index, (index % BLOCK) / this.multiplier.perWord);
  }

  affine(index: number, part: 0 | 1): number {
    return this.slot(index, this.words + 2 * Math.floor((index % BLOCK) / this.multiplier.span) + part);
  }

  private slot(index: number, slot: number): number {
    return Math.floor(index / BLOCK) * this.blockFloats + slot * TILE.vectors * this.lanes;
  }
}

/** How much of the depth one panel holds. */
export function panelDepth({ blockSize }: WeightFormat, multiplier: Multiplier, target: HostTarget): number {
  const { blockFloats } = new PanelLayout(multiplier, lanesOf(target, "f32"));
  return Math.max(Math.floor(((PANEL_BYTES / 4 / blockFloats) * BLOCK) / blockSize), 1) * blockSize;
}

/**
 * The row at which a band's records start. Records lie as the product reads them, `[tile of rows, block, row]`, so each
 * band must start a tile. Routed bands start at any row, and are therefore moved apart by one tile each.
 */
function firstRecordOf(band: HostInt, { firstRow, matrix }: Band): HostInt {
  return matrix ? firstRow.div(TILE.rows).add(band).mul(TILE.rows) : firstRow;
}

type PrepareSpec = Pick<HostLayerSpec, "x" | "method" | "routing">;

/** An item is one row of one band. The rows that fill up a band's last tile repeat its last row. */
export const prepareKernel = memoizeByFormat((format, spec: PrepareSpec, target: HostTarget) => {
  const multiplier = multiplierFor(format, spec.method, target);
  const lanes = lanesOf(target, "f32");
  const params = {
    x: operandParams(spec.x),
    routes: spec.routing && input(u32),
    records: output(f32),
    m: u32,
    k: u32,
    blockRows: u32,
    bandItems: divisor,
    items: u32,
    perChunk: u32,
  };
  return hostKernel({ name: `prepare_${multiplier.name}`, target, precision: "f32", params }, (p, chunk) => {
    const read = lineReader(spec.x, p.x, HostInt.of(0), lanes);
    const size = recordSize(multiplier);
    forEachItem(chunk, p, (item) => {
      const [index, own] = unravel(item, [p.bandItems]);
      const band = bandAt(spec.routing, p, index, p.blockRows);
      when(own.div(TILE.rows).mul(TILE.rows).lt(band.rows), () => {
        const [tile, place] = unravel(firstRecordOf(index, band).add(own), [TILE.rows]);
        const start = p.records.at(tile.mul(p.k.div(BLOCK)).mul(TILE.rows).add(place).mul(size));
        const row = band.firstRow.add(own.min(band.rows.sub(1)));
        prepareRow(multiplier, { format, read, row, depth: p.k }, start, TILE.rows * size, lanes);
      });
    });
  });
});

export const panelKernel = memoizeByFormat((format, spec: HostLayerSpec, target: HostTarget) => {
  const multiplier = multiplierFor(format, spec.method, target);
  const lanes = lanesOf(target, "f32");
  const layout = new PanelLayout(multiplier, lanes);
  const size = recordSize(multiplier);
  const isScaled = multiplier.name !== "floats";
  const panelLines = TILE.vectors * lanes;
  const params = { ...hostLayerParams(format, spec), records: input(f32), blockRows: u32, blockDepth: u32 };
  const name = `product_${format.name}_${multiplier.name}`;

  function unpack(cursor: LineCursor, blocks: HostInt, panel: HostPointer, aheadBytes: HostInt): void {
    loop(blocks, (block) => {
      const to = panel.at(block.mul((layout.blockFloats * format.blockSize) / BLOCK));
      for (const line of cursor.blocks[0]) {
        const later = line.at(aheadBytes);
        for (let i = 0; i < format.blockBytes[0]; i += CACHE_LINE_BYTES) later.at(i).prefetch();
      }
      cursor.next((weights) => {
        for (let index = 0; index < format.blockSize; index += QUAD) {
          for (const [i, word] of multiplier.weights(weights, index).entries())
            to.at(layout.word(index + i * multiplier.perWord)).store(word);
          if (!isScaled || index % multiplier.span !== 0) continue;
          const { scale, offset } = affineOf(weights, index);
          to.at(layout.affine(index, 0)).store(scale);
          if (offset) to.at(layout.affine(index, 1)).store(offset);
        }
      });
    });
  }

  function multiply(panel: HostPointer, end: HostInt, records: HostPointer, totals: HostPointer): void {
    const places = range(TILE.rows).map((row) =>
      range(TILE.vectors).map((i) => totals.at(row * CHUNK.lines + i * lanes)),
    );
    const accumulators = places.map((row) => row.map((place) => new VectorVariable(place.load())));
    const [weights, record] = [panel, records].map((pointer) => new IntVariable(pointer.address));
    const step = (): void => {
      const firstRecord = HostPointer.from("f32", record);
      const words = HostPointer.from("f32", weights);
      const rows = range(TILE.rows).map((i) => new ActivationRecord(multiplier, firstRecord.at(i * size)));
      const load = (offset: number): HostVector[] =>
        range(TILE.vectors).map((i) => words.at(offset + i * lanes).load());
      for (let first = 0; first < BLOCK; first += multiplier.span) {
        const products = new SpanProducts(multiplier, first, rows, TILE.vectors);
        for (let index = first; !products.isComplete; index += multiplier.perWord) {
          products.add(index, load(layout.word(index)));
          if (isScaled) computeHere(products.partialSums);
        }
        const offsets = hasOffset(format) ? load(layout.affine(first, 1)) : [];
        const affines = load(layout.affine(first, 0)).map((scale, vector) => ({ scale, offset: offsets[vector] }));
        for (const [row, sums] of accumulators.entries()) {
          const add = products.adderOf(row);
          for (const [i, sum] of sums.entries()) sum.set(add(i, isScaled ? affines[i] : undefined, sum));
        }
      }
      weights.set(weights.add(4 * layout.blockFloats));
      record.set(record.add(4 * TILE.rows * size));
    };
    loopWhile(() => weights.ne(end), step);
    for (const [i, place] of places.flat().entries()) place.store(accumulators.flat()[i]);
  }

  return hostKernel({ name, target, precision: "f32", params }, (p, chunk) => {
    const [index, tile] = unravel(chunk, [p.tiles]);
    const band = bandAt(spec.routing, p, index, p.blockRows);
    const { firstRow, rows } = band;
    const firstRecord = firstRecordOf(index, band);
    const matrices = matricesOf(p.matrices, band);
    const firstColumn = tile.mul(p.tileLines);
    const columns = p.n.sub(firstColumn).min(p.tileLines);
    const panel = scratch("f32", (panelDepth(format, multiplier, target) / BLOCK) * layout.blockFloats);
    const accumulators = p.matrices.map(() => scratch("f32", CHUNK.rows * CHUNK.lines + lanes));

    for (const own of accumulators)
      loop({ to: rows.ceilDiv(TILE.rows).mul(TILE.rows * CHUNK.lines), step: lanes }, (i) =>
        own.at(i).store(HostVector.of(0)),
      );

    // A band without rows must read no weights.
    loop({ to: p.k.mul(rows.min(1)), step: p.blockDepth }, (firstDepth) => {
      const depth = p.k.sub(firstDepth).min(p.blockDepth);
      const end = panel.at(depth.div(BLOCK).mul(layout.blockFloats)).address;
      for (const [matrix, planes] of matrices.entries()) {
        loop({ to: columns, step: panelLines }, (column) => {
          loop({ to: panelLines, step: lanes }, (lane) => {
            const lines = linesFrom(firstColumn.add(column).add(lane), p.n, lanes);
            const cursor = new LineCursor(format, planes, lines, firstDepth.div(format.blockSize));
            unpack(cursor, depth.div(format.blockSize), panel.at(lane), planes[0].rowBytes.mul(panelLines));
          });
          loop({ to: rows, step: TILE.rows }, (row) => {
            const blocks = firstRecord.add(row).mul(p.k.div(BLOCK)).add(firstDepth.div(BLOCK).mul(TILE.rows));
            const records = p.records.at(blocks.mul(size));
            multiply(panel, end, records, accumulators[matrix].at(row.mul(CHUNK.lines).add(column)));
          });
        });
      }
    });

    const read = lineReader(spec.x, p.x, HostInt.of(0), lanes);
    const finish = rowFinisher(format, spec, multiplier, { p, matrices, read, firstColumn, columns, lanes });
    loop(rows, (row) => {
      const sums = accumulators.map((own) => own.at(row.mul(CHUNK.lines)));
      finish(firstRow.add(row), sums);
    });
  });
});

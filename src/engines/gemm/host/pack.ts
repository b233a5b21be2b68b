// B is packed in panels: for each k, the columns that one register tile multiplies.

import {
  type HostInt,
  HostPointer,
  type HostTarget,
  HostVector,
  hostKernel,
  IntVariable,
  lanesOf,
  loop,
  scratch,
  unravel,
  when,
} from "../../../compiler/host/index.js";
import { memoize } from "../../../core/collections.js";
import { type Precision, sizeOf } from "../../../core/dtypes.js";
import { ceilDiv, range } from "../../../core/integers.js";
import { elementType, output, u32 } from "../../../kernel.js";
import { type OperandSpec, operandParams } from "../operand.js";
import { MAX_BLOCK, panelWidth } from "./blocking.js";
import { PITCH, type Strip } from "./microkernel.js";
import { type LineReader, lineReader } from "./reader.js";

export interface Block {
  readonly firstColumn: HostInt;
  readonly columns: HostInt;
  readonly firstDepth: HostInt;
  readonly depth: HostInt;
}

interface Packer {
  readonly spec: OperandSpec;
  readonly target: HostTarget;
  readonly precision: Precision;
}

/** Columns past the edge become zeros: stale bits might be subnormal, which some processors multiply slowly. */
export function packBlock({ spec, target, precision }: Packer, read: LineReader, block: Block, to: HostPointer): void {
  const { firstColumn, columns, firstDepth, depth } = block;
  const panel = panelWidth(target, precision);
  const lanes = lanesOf(target, precision);
  const vectors = range(target.tile.vectors).map((i) => i * lanes);
  if (spec.major === "mn") {
    const line = scratch(precision, MAX_BLOCK.columns + 2 * panel);
    loop(depth, (k) => {
      read("outer", firstDepth.add(k), firstColumn, columns, line);
      for (const offset of vectors) line.at(columns).at(offset).store(HostVector.of(0));
      const row = to.at(k.mul(panel));
      loop({ to: columns, step: panel }, (column) => {
        const source = line.at(column);
        const destination = row.at(column.mul(depth));
        for (const offset of vectors) destination.at(offset).store(source.at(offset).load());
      });
    });
    return;
  }
  // A panel's lines are read first and then transposed together, so that the panel is written once, in order.
  const lines = scratch(precision, panel * PITCH.strip);
  loop({ to: columns, step: panel }, (first) => {
    loop(panel, (column) => {
      const own = lines.at(column.mul(PITCH.strip));
      when(
        first.add(column).lt(columns),
        () => read("depth", firstColumn.add(first).add(column), firstDepth, depth, own),
        () => void loop({ to: depth, step: lanes }, (k) => own.at(k).store(HostVector.of(0))),
      );
    });
    const top = to.at(first.mul(depth));
    loop(depth, (k) => {
      const source = lines.at(k);
      const row = top.at(k.mul(panel));
      for (const column of range(panel)) row.at(column).copyFrom(source.at(column * PITCH.strip));
    });
  });
}

/**
 * Packs a block of A in strips that hold, for each k, a register tile's rows. The result finds a strip by its first
 * row.
 */
export function packRows(
  { target, precision }: Omit<Packer, "spec">,
  read: LineReader,
  { firstRow, rows, firstDepth, depth }: Record<"firstRow" | "rows" | "firstDepth" | "depth", HostInt>,
): (row: HostInt) => Strip {
  const height = target.tile.rows;
  const lanes = lanesOf(target, precision);
  // The extra cache line takes what the last depth writes past its rows.
  const pitch = MAX_BLOCK.depth * height + 16;
  const strips = scratch(precision, ceilDiv(MAX_BLOCK.rows, height) * pitch);
  const line = scratch(precision, MAX_BLOCK.rows + 2 * lanes);
  loop(depth, (k) => {
    read("outer", firstDepth.add(k), firstRow, rows, line);
    const to = new IntVariable(strips.at(k.mul(height)).address);
    loop({ from: line.address, to: line.at(rows).address, step: height * sizeOf(precision) }, (from) => {
      const [source, destination] = [from, to].map((address) => HostPointer.from(precision, address));
      for (const i of range(ceilDiv(height, lanes))) destination.at(i * lanes).store(source.at(i * lanes).load());
      to.set(to.add(pitch * sizeOf(precision)));
    });
  });
  return (row) => ({ start: strips.at(row.div(height).mul(pitch)), rowPitch: 1, depthPitch: height });
}

/** Where a block lies among weights that are packed whole: by batch, then block of depth, then panel. */
export function packedBlock(
  packed: HostPointer,
  batch: HostInt,
  { firstColumn, firstDepth, depth }: Block,
  paddedColumns: HostInt,
  k: HostInt,
): HostPointer {
  return packed.at(batch.mul(k).add(firstDepth).mul(paddedColumns).add(firstColumn.mul(depth)));
}

/** Packs all of B. A chunk is `MAX_BLOCK.columns` columns of one batch. */
export const packKernel = memoize((packer: Packer) => {
  const { spec, target, precision } = packer;
  const params = {
    b: operandParams(spec),
    packed: output(elementType(precision)),
    n: u32,
    k: u32,
    paddedColumns: u32,
    blockDepth: u32,
  };
  return hostKernel({ name: "pack_weights", target, precision, params }, (p, chunk) => {
    const [batch, across] = unravel(chunk, [p.n.ceilDiv(MAX_BLOCK.columns)]);
    const read = lineReader(spec, p.b, batch, lanesOf(target, precision));
    const firstColumn = across.mul(MAX_BLOCK.columns);
    loop({ to: p.k, step: p.blockDepth }, (firstDepth) => {
      const columns = p.n.sub(firstColumn).min(MAX_BLOCK.columns);
      const block = { firstColumn, columns, firstDepth, depth: p.k.sub(firstDepth).min(p.blockDepth) };
      packBlock(packer, read, block, packedBlock(p.packed, batch, block, p.paddedColumns, p.k));
    });
  });
});

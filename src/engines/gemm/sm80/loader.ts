import {
  allOf,
  type Deposit,
  i32,
  type ParamsOf,
  type Pointer,
  range,
  SharedTile,
  TileCopy,
  type U32,
  u32,
  unravel,
  type Value,
} from "../../../kernel.js";
import { offsetOf } from "../../gpu.js";
import type { OperandParams, OperandSpec, Side } from "../operand.js";

/** An operand, and how many of its elements one access can take. */
export interface LoaderSpec extends OperandSpec {
  readonly width: number;
}

/** The part of an operand that one block multiplies. */
export interface Strip {
  readonly batch: U32;
  /** Its first row of A or column of B, and how many it has. */
  readonly first: U32;
  readonly extent: number;
  /** The sizes of the whole operand. */
  readonly outerSize: U32;
  readonly depthSize: U32;
  /** How much of the depth one stage holds. */
  readonly stageDepth: number;
}

/** Brings an operand into shared memory, one stage at a time. */
export interface Loader {
  /** A stage's memory, laid out as the operand is in global memory so that the copy can be wide. */
  tile<V extends Value>(memory: Pointer<V, "shared">): SharedTile<V>;
  /** Starts to fill a tile with the depths from `firstDepth` on. Past the end they are zeros. */
  start(tile: SharedTile<Value>, firstDepth: U32): Deposit;
}

/** Where one batch of an operand starts. */
export const batchStart = (p: ParamsOf<OperandParams>, batch: U32) =>
  p.data.at(p.offset.add(offsetOf(unravel(batch, p.batch.sizes), p.batch.strides)));

/** What one of the two indices adds to an element's offset, and to its position in each window. */
export function shareOf(spec: OperandSpec, p: ParamsOf<OperandParams>, side: Side, index: U32) {
  const { sizes, strides, steps } = p[side];
  const { windows, isContiguous } = spec[side];
  const coordinates = unravel(index, sizes);
  const positions = range(spec.windows).map((window) => {
    const axis = windows.indexOf(window);
    return axis < 0 ? i32.of(0) : coordinates[axis].to(i32).mul(steps[axis] ?? 0);
  });
  return { offset: offsetOf(coordinates, isContiguous ? [...strides.slice(0, -1), 1] : strides), positions };
}

export function gatherLoader(spec: LoaderSpec, p: ParamsOf<OperandParams>, strip: Strip, chunk: number): Loader {
  const isKMajor = spec.major === "k";
  const [rows, columns] = isKMajor ? [strip.extent, strip.stageDepth] : [strip.stageDepth, strip.extent];
  const copy = new TileCopy({ rows, columns, chunk }, spec.width);
  const [outerIndices, depthIndices] = isKMajor ? [copy.rows, copy.columns] : [copy.columns, copy.rows];
  const base = batchStart(p, strip.batch);

  // Rows past the edge repeat the last one. Their results are never stored, and the main loop needs no mask for them.
  const last = strip.outerSize.sub(isKMajor ? 1 : spec.width);
  const outers = outerIndices.map((index) => {
    const { offset, positions } = shareOf(spec, p, "outer", strip.first.add(index).min(last));
    return { pointer: base.at(offset), positions: positions.map((position, i) => position.add(p.windows[i].start)) };
  });

  return {
    tile: (memory) => new SharedTile(memory, rows, columns),
    start(tile, firstDepth) {
      const depths = depthIndices
        .map((index) => firstDepth.add(index))
        .map((k) => ({ ...shareOf(spec, p, "depth", k), exists: k.lt(strip.depthSize) }));
      return copy.start(tile, (row, column) => {
        const [outer, depth] = isKMajor ? [outers[row], depths[column]] : [outers[column], depths[row]];
        // As a u32 a negative position is huge, so one comparison covers both edges.
        const inside = p.windows.map(({ size }, i) => outer.positions[i].add(depth.positions[i]).to(u32).lt(size));
        return { pointer: outer.pointer.at(depth.offset), mask: allOf([depth.exists, ...inside]) };
      });
    },
  };
}

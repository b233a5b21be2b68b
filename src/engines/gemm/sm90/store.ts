// Hopper's epilogue. Each warp stores its own 16 rows, a piece at a time, so the warps never wait for each other.

import { WARP_SIZE } from "../../../compiler/ptx/targets.js";
import { chunked } from "../../../core/collections.js";
import { sizeOf } from "../../../core/dtypes.js";
import { TMA_ALIGNMENT } from "../../../core/tensor-map.js";
import {
  elementType,
  type F32,
  type Float,
  Mma,
  output,
  type Pointer,
  range,
  SharedTile,
  storeMatrices,
  type TileMap,
  tensorMap,
  thread,
  tma,
  type U32,
  unravel,
  type Value,
  Vec,
  warp,
  when,
} from "../../../kernel.js";
import type { View } from "../../../runtime/plan/view.js";
import { isLong } from "../../activation.js";
import { type Affine, finish } from "../../epilogue.js";
import type { GemmProblem } from "../problem.js";
import type { ResultSpec } from "../result.js";
import { patchFor, prepareStores } from "../sm80/store.js";
import { columnWriter, lineReader, type WriterOptions, type WriterParams } from "../sm80/writer.js";
import { isAddressable } from "./operands.js";

/** One piece is filled while TMA stores the other. */
const BUFFERS = 2;
const PATCH = patchFor(Mma.ROWS, 64, 0);

/** The shared memory that one warp needs. */
export const stagingBytes = (usesTma: boolean): number =>
  usesTma ? BUFFERS * Mma.ROWS * SharedTile.LINE_BYTES : 4 * PATCH.elements;

/** The result as TMA would store it, `[...batch, m, n]`, or undefined if TMA cannot or the row loop is better. */
export function mapResult({ result, n }: GemmProblem): View | undefined {
  const { batch, rows, columns, epilogue, channelsAlong, output: view } = result;
  // An addend is better read by rows than in the order that a warp holds its accumulators.
  if (epilogue.addend || (channelsAlong === "rows" && (Object.keys(epilogue.channels).length > 0 || result.crossScale)))
    return undefined;
  if (isLong(epilogue.activation)) return undefined;
  const size = sizeOf(view.dtype);
  if (rows.length > 1 || columns.length > 1 || size > 4 || (n * size) % TMA_ALIGNMENT !== 0) return undefined;
  const axes = [...batch, ...rows, ...columns];
  const tensor = view.restride(
    axes.map(({ size }) => size),
    axes.map(({ strides }) => strides[0]),
  );
  return isAddressable(tensor) ? tensor : undefined;
}

export const resultMap = ({ output: { dtype }, axes }: ResultSpec) =>
  tensorMap(output(elementType(dtype)), {
    rank: axes.batch + 2,
    rows: Mma.ROWS,
    columns: SharedTile.LINE_BYTES / sizeOf(dtype),
  });

/** One warp's part of a tile. */
interface WarpTile extends WriterOptions {
  readonly memory: Pointer<Value, "shared">;
  readonly firstRow: U32;
  readonly firstColumn: U32;
  readonly columns: number;
}

/** Applies the epilogue and stores a warp's values, which come in the order of `Accumulator.get`. */
type Store = (accumulators: readonly F32[]) => void;

/** Where a lane's accumulator lies, relative to `Mma.position`. */
const placeOf = (sum: number): [down: number, across: number] => [(sum & 2) * 4, (sum >> 2) * 8 + (sum & 1)];

/** Takes any result and any epilogue, through the row loop that the `mma.sync` engine uses. */
export function rowStore(p: WriterParams, tile: WarpTile): Store {
  const { real, width, firstRow } = tile;
  return (accumulators) =>
    chunked(accumulators, PATCH.columns / 2).forEach((piece, index) => {
      warp.sync();
      const store = prepareStores({
        core: { position: Mma.position, places: range(piece.length).map(placeOf), run: 2 },
        patch: PATCH,
        firstColumn: tile.firstColumn.add(index * PATCH.columns),
        width,
        writerFor: (column) => columnWriter(p, tile, column),
      });
      store(piece, tile.memory.as(real), (row) => firstRow.add(row));
    });
}

function deposit(piece: SharedTile<Float>, values: Vec<Float>): void {
  const { lane } = thread;
  if (values.type.bits === 16) {
    for (const [i, words] of chunked(values.words(), 4).entries())
      storeMatrices(piece.at([lane.rem(16), lane.div(16).mul(8)], [0, 16 * i]), words);
    return;
  }
  for (const [i, pair] of chunked(values.lanes, 2).entries())
    piece.at(Mma.position, placeOf(2 * i)).store(0, Vec.of(pair));
}

/** Loads the channels' parameters before the main loop, so that they arrive while the tensor cores work. */
export function tmaStore(p: WriterParams, map: TileMap<Value>, tile: WarpTile): Store {
  const { spec, m, n, batch, firstRow, firstColumn } = tile;
  const type = elementType(spec.output.dtype as Float["type"]["name"]);
  const [laneRow, laneColumn] = Mma.position;
  const pieceColumns = (8 * SharedTile.LINE_BYTES) / type.bits;
  const buffers = Math.min(BUFFERS, tile.columns / pieceColumns);
  const { affineAt, crossScaleAt } = lineReader(p, tile);
  // Each lane computes the scale and shift of a few columns, and shuffles them to the lanes that hold those columns.
  const folded = range(tile.columns / WARP_SIZE).map((group) => {
    const column = firstColumn.add(thread.lane).add(group * WARP_SIZE);
    return affineAt(column, column.lt(n));
  });
  const rowScales = [0, 8].map((down) => firstRow.add(laneRow).add(down)).map((row) => crossScaleAt(row, row.lt(m)));
  const affineOf = (across: number): Affine<Float> => {
    const { scale, shift } = folded[Math.floor(across / WARP_SIZE)];
    if (Object.keys(spec.channels).length === 0) return { scale };
    const fetch = (value?: Float) => value && warp.shuffle(value, laneColumn.add(across % WARP_SIZE));
    return { scale: fetch(scale), shift: fetch(shift) };
  };

  return (accumulators) =>
    chunked(accumulators, pieceColumns / 2).forEach((own, index) => {
      const values = chunked(own, 4).flatMap((four, group) => {
        const affines = [0, 1].map((beside) => affineOf(index * pieceColumns + 8 * group + beside));
        return four.map((sum: Float, i) => finish(rowScales[i >> 1]?.mul(sum) ?? sum, affines[i & 1], spec.activation));
      });
      const buffer = tile.memory.as(type).at((index % buffers) * Mma.ROWS * pieceColumns);
      const piece = new SharedTile(buffer, Mma.ROWS, pieceColumns);
      tma.waitUntilRead(buffers - 1);
      warp.sync();
      deposit(piece, Vec.of(values).to(type));
      tma.fence();
      warp.sync();
      when(warp.elect(), () => {
        map.store(piece, [...unravel(batch, p.sizes.batch), firstRow, firstColumn.add(index * pieceColumns)]);
        tma.commit();
      });
    });
}

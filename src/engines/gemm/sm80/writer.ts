import {
  type Float,
  type I64,
  type ParamsOf,
  type Pred,
  range,
  type Type,
  type U32,
  unravel,
  Vec,
} from "../../../kernel.js";
import { type Affine, finish, foldChannel, mapChannels } from "../../epilogue.js";
import { offsetOf } from "../../gpu.js";
import type { Direction, ResultParams, ResultSpec } from "../result.js";

export type WriterParams = ParamsOf<ResultParams>;
type Strides = Record<"batch" | Direction, readonly I64[]>;

/** Applies the epilogue to `width` neighbouring columns of one row, and stores them. */
export type ColumnWriter = (row: U32, accumulators: Vec<Float>) => void;

export interface WriterOptions {
  readonly spec: ResultSpec;
  readonly real: Type<Float>;
  readonly width: number;
  readonly batch: U32;
  readonly m: U32;
  readonly n: U32;
}

function along(p: WriterParams, strides: Strides, direction: "batch" | Direction, index: U32): I64 {
  return offsetOf(unravel(index, p.sizes[direction]), strides[direction]);
}

/** Reads the epilogue's parameters that are constant along a row or column. */
export function lineReader(p: WriterParams, { spec, real, batch }: WriterOptions) {
  const read = (tensor: NonNullable<WriterParams["addend"]>, direction: Direction, index: U32, mask: Pred): Float =>
    tensor.data.load(along(p, tensor, "batch", batch).add(along(p, tensor, direction, index)), { mask }).to(real);
  return {
    affineAt: (index: U32, mask: Pred): Affine<Float> =>
      foldChannel(
        mapChannels(p.channels, (tensor) => read(tensor, spec.channelsAlong, index, mask)),
        p,
      ),
    crossScaleAt: (index: U32, mask: Pred): Float | undefined =>
      p.crossScale && read(p.crossScale, spec.channelsAlong === "rows" ? "columns" : "rows", index, mask),
  };
}

/** Whatever depends only on the column is computed here, once for all rows. */
export function columnWriter(p: WriterParams, options: WriterOptions, column: U32): ColumnWriter {
  const { spec, real, width, batch, m, n } = options;
  const { affineAt, crossScaleAt } = lineReader(p, options);
  const start = (strides: Strides): I64 => along(p, strides, "batch", batch).add(along(p, strides, "columns", column));
  const columnExists = column.lt(n);
  const perColumn = <T>(read: (index: U32, mask: Pred) => T): T[] =>
    range(width).map((lane) => read(column.add(lane), columnExists));
  const columnAffines = spec.channelsAlong === "columns" ? perColumn(affineAt) : undefined;
  const columnScales = spec.channelsAlong === "rows" ? perColumn(crossScaleAt) : undefined;
  const output = p.output.data.at(start(p.output));
  const addend = p.addend?.data.at(start(p.addend));

  return (row, accumulators) => {
    const mask = columnExists.and(row.lt(m));
    const affines = columnAffines ?? new Array<Affine<Float>>(width).fill(affineAt(row, mask));
    const scales = columnScales ?? new Array<Float | undefined>(width).fill(crossScaleAt(row, mask));
    const addends = p.addend && addend?.load(along(p, p.addend, "rows", row), { width, mask }).to(real);
    const values = accumulators.lanes.map((sum, lane) =>
      finish(scales[lane]?.mul(sum) ?? sum, affines[lane], spec.activation, addends?.lanes[lane], p.beta),
    );
    output.store(along(p, p.output, "rows", row), Vec.of(values).to(output.type), { mask });
  };
}

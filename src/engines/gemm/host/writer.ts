import { type HostInt, type HostParamsOf, type HostPointer, sweep, unravel } from "../../../compiler/host/index.js";
import { lastOf } from "../../../core/collections.js";
import type { Precision } from "../../../core/dtypes.js";
import { dot } from "../../axes.js";
import { finish, foldChannel, mapChannels } from "../../epilogue.js";
import { type Line, lineAt } from "../../host.js";
import { KeptAffine } from "../../kept-affine.js";
import type { ResultParams, ResultSpec, TensorSpec } from "../result.js";
import { PITCH } from "./microkernel.js";
import { forEachRun } from "./runs.js";

type Params = HostParamsOf<ResultParams>;
type TensorParams = Params["output"];

/** Applies the epilogue to one row of a block's accumulators, and stores it. */
type RowWriter = (row: HostInt, accumulators: HostPointer) => void;

interface WriterOptions {
  readonly spec: ResultSpec;
  readonly precision: Precision;
  readonly batch: HostInt;
  readonly firstColumn: HostInt;
  readonly columns: HostInt;
}

export function rowWriter(p: Params, { spec, precision, batch, firstColumn, columns }: WriterOptions): RowWriter {
  const batchCoordinates = unravel(batch, p.sizes.batch);
  const originOf = (tensor: TensorParams): HostPointer => tensor.data.at(dot(batchCoordinates, tensor.batch));
  const columnAxes = { sizes: p.sizes.columns, run: p.run };
  /** Finds a tensor's run of columns by the coordinates of its row and of its first column. */
  const linesOf = (tensor: TensorParams, { spacing }: TensorSpec) => {
    const origin = originOf(tensor);
    return (row: readonly HostInt[] | undefined, column: readonly HostInt[]): Line => {
      const start = row ? origin.at(dot(row, tensor.rows)) : origin;
      return lineAt(start.at(dot(column, tensor.columns)), spacing, lastOf(tensor.columns));
    };
  };

  // Channels that run along the columns are folded once for the block, into scratch memory.
  const folded = new KeptAffine(precision, PITCH.accumulators);
  if (spec.channelsAlong === "columns") {
    forEachRun(columnAxes, firstColumn, columns, ({ coordinates, done, length }) => {
      const lines = mapChannels(p.channels, (tensor, name) =>
        linesOf(tensor, spec.channels[name] as TensorSpec)(undefined, coordinates),
      );
      sweep(length, (index, count) => {
        const values = mapChannels(lines, (line) => line.load(index, count));
        folded.store(done.add(index), foldChannel(values, p));
      });
    });
  }
  const outputs = linesOf(p.output, spec.output);
  const addends = p.addend && spec.addend && linesOf(p.addend, spec.addend);

  return (row, accumulators) => {
    const place = unravel(row, p.sizes.rows);
    const readInRow = (tensor: TensorParams) => originOf(tensor).at(dot(place, tensor.rows)).splat();
    const ofRow = spec.channelsAlong === "rows" ? foldChannel(mapChannels(p.channels, readInRow), p) : undefined;
    forEachRun(columnAxes, firstColumn, columns, ({ coordinates, done, length }) => {
      const output = outputs(place, coordinates);
      const addend = addends?.(place, coordinates);
      const scales = p.crossScale && spec.crossScale && linesOf(p.crossScale, spec.crossScale)(place, coordinates);
      sweep(length, (index, count) => {
        const column = done.add(index);
        const affine = ofRow ?? folded.load(column);
        const sum = accumulators.at(column).load();
        const scaled = scales?.load(index, count).mul(sum) ?? sum;
        output.store(index, finish(scaled, affine, spec.activation, addend?.load(index, count), p.beta), count);
      });
    });
  };
}

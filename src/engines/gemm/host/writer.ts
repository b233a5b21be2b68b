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
export type RowWriter = (row: HostInt, accumulators: HostPointer) => void;

export interface WriterOptions {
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
  const lineOf = (
    start: HostPointer,
    tensor: TensorParams,
    { spacing }: TensorSpec,
    coordinates: readonly HostInt[],
  ): Line => lineAt(start.at(dot(coordinates, tensor.columns)), spacing, lastOf(tensor.columns));

  // Channels that run along the columns are folded once for the block, into scratch memory.
  const folded = new KeptAffine(precision, PITCH.accumulators);
  if (spec.channelsAlong === "columns") {
    forEachRun(columnAxes, firstColumn, columns, ({ coordinates, done, length }) => {
      const lines = mapChannels(p.channels, (tensor, name) =>
        lineOf(originOf(tensor), tensor, spec.channels[name] as TensorSpec, coordinates),
      );
      sweep(length, (index, count) => {
        const values = mapChannels(lines, (line) => line.load(index, count));
        folded.store(done.add(index), foldChannel(values, p));
      });
    });
  }
  const outputOrigin = originOf(p.output);
  const addendOrigin = p.addend && originOf(p.addend);

  return (row, accumulators) => {
    const rowCoordinates = unravel(row, p.sizes.rows);
    const inRow = (origin: HostPointer, tensor: TensorParams): HostPointer =>
      origin.at(dot(rowCoordinates, tensor.rows));
    const ofRow =
      spec.channelsAlong === "rows"
        ? foldChannel(
            mapChannels(p.channels, (tensor) => inRow(originOf(tensor), tensor).splat()),
            p,
          )
        : undefined;
    forEachRun(columnAxes, firstColumn, columns, ({ coordinates, done, length }) => {
      const output = lineOf(inRow(outputOrigin, p.output), p.output, spec.output, coordinates);
      const addend =
        addendOrigin &&
        p.addend &&
        spec.addend &&
        lineOf(inRow(addendOrigin, p.addend), p.addend, spec.addend, coordinates);
      const scales =
        p.crossScale &&
        spec.crossScale &&
        lineOf(inRow(originOf(p.crossScale), p.crossScale), p.crossScale, spec.crossScale, coordinates);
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

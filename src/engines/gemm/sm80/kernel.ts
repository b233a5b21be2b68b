import { WARP_SIZE } from "../../../compiler/ptx/targets.js";
import { chunked, memoize } from "../../../core/collections.js";
import { type DType, type Precision, sizeOf } from "../../../core/dtypes.js";
import {
  block,
  comment,
  divisor,
  elementType,
  exit,
  type Float,
  input,
  kernel,
  type ParamsOf,
  pipeline,
  type Schema,
  shared,
  thread,
  type U32,
  u8,
  u32,
  unravel,
  type Value,
  Vec,
} from "../../../kernel.js";
import { rowTileAt } from "../groups.js";
import { operandParams } from "../operand.js";
import { type ResultSpec, resultParams } from "../result.js";
import { type Core, fmaCore, tensorCore } from "./cores.js";
import { gatherLoader, type Loader, type LoaderSpec, type Strip } from "./loader.js";
import { prepareStores } from "./store.js";
import { TILE_ORDER_PARAMS, tileAt } from "./tile-order.js";
import { sharedLayout, type Tiling } from "./tilings.js";
import { type ColumnWriter, columnWriter } from "./writer.js";

export interface GemmSpec {
  readonly core: "mma" | "fma";
  /** The operands' type in shared memory. 8-bit operands each keep their own type, so e4m3 can multiply e5m2. */
  readonly element: DType;
  readonly precision: Precision;
  readonly tiling: Tiling;
  readonly a: LoaderSpec;
  readonly b: LoaderSpec;
  readonly result: ResultSpec;
  /** Columns in one access to the result. */
  readonly width: number;
  /** Whether a block takes only one part of K. */
  readonly isSplitK?: boolean;
  readonly isGrouped?: boolean;
}

/** How a kernel loads B. The quantized kernels supply their own loader. */
interface SourceOfB<S extends Schema> {
  /** Ends the kernel's name. */
  readonly suffix?: string;
  readonly params: S;
  loader(p: ParamsOf<S>, strip: Strip, chunk: number): Loader;
  /** Merges each two neighbouring columns into one column of the result. `n` counts the columns before merging. */
  merge?(first: Float, second: Float): Float;
}

export const gemmKernel = memoize((spec: GemmSpec) =>
  gemmKernelFrom(spec, {
    params: operandParams(spec.b),
    loader: (p, strip, chunk) => gatherLoader(spec.b, p, strip, chunk),
  }),
);

/** One block multiplies one tile of the result, streaming both operands through a ring of shared-memory stages. */
export function gemmKernelFrom<S extends Schema>(spec: GemmSpec, source: SourceOfB<S>) {
  const { rows, columns, depthBytes, warpsDown, warpsAcross, stages } = spec.tiling;
  const element = elementType(spec.element);
  const real = elementType(spec.precision);
  const elementOfB = element.bits === 8 ? elementType(spec.b.dtype) : element;
  const depth = depthBytes / sizeOf(spec.element);
  const warps = warpsDown * warpsAcross;
  const params = {
    a: operandParams(spec.a),
    b: source.params,
    result: resultParams(spec.result, spec.precision),
    m: u32,
    n: u32,
    k: u32,
    splitK: spec.isSplitK ? { batches: divisor, partDepth: u32 } : undefined,
    rowTiles: spec.isGrouped ? input(u32) : undefined,
    ...TILE_ORDER_PARAMS,
  };
  const name = `product_${spec.core}_${spec.element}_${rows}x${columns}x${depth}${source.suffix ?? ""}`;

  return kernel({ name, threads: warps * WARP_SIZE, params, minBlocks: 1 }, (p) => {
    const { patch, bytes } = sharedLayout(spec.tiling, spec.precision);
    const memory = shared(u8, bytes, { align: 128 });

    const [batch, tileRow, tileColumn] = tileAt(p, block.x);
    const listed = p.rowTiles && rowTileAt(p.rowTiles, tileRow);
    const firstRow = listed?.firstRow ?? tileRow.mul(rows);
    const firstColumn = tileColumn.mul(columns);
    const m = listed?.endRow ?? p.m;
    if (listed) exit(firstRow.ge(m));
    const [part, operandBatch] = p.splitK ? unravel(batch, [p.splitK.batches]) : [u32.of(0), listed?.group ?? batch];
    const firstDepth = part.mul(p.splitK?.partDepth ?? 0);
    const ownDepth = p.splitK ? p.k.sub(firstDepth).min(p.splitK.partDepth) : p.k;
    const strip = { batch: operandBatch, depthSize: firstDepth.add(ownDepth), stageDepth: depth };
    const chunk = 16 / sizeOf(spec.element);
    const a = gatherLoader(spec.a, p.a, { ...strip, first: firstRow, extent: rows, outerSize: m }, chunk);
    const b = source.loader(p.b, { ...strip, first: firstColumn, extent: columns, outerSize: p.n }, chunk);
    const tilesOf = (stage: U32) => {
      const start = memory.as(element).at(stage.mul((rows + columns) * depth));
      return [a.tile(start), b.tile(start.at(rows * depth).as(elementOfB))] as const;
    };

    const warpRow = thread.warp.div(warpsAcross).mul(rows / warpsDown);
    const warpColumn = thread.warp.rem(warpsAcross).mul(patch.columns);
    const strips = [
      { major: spec.a.major, start: warpRow, extent: rows / warpsDown },
      { major: spec.b.major, start: warpColumn, extent: patch.columns },
    ] as const;
    const core: Core<Value> =
      spec.core === "mma" ? tensorCore(element, ...strips, elementOfB) : fmaCore(real, ...strips);

    const accumulators = pipeline<Value, Value>({
      stages,
      steps: ownDepth.add(depth - 1).div(depth),
      slices: depth / core.sliceDepth,
      readAhead: core.readAhead,
      initial: core.places.map(() => core.zero),
      fill(stage, step) {
        const [tileA, tileB] = tilesOf(stage);
        const from = step.mul(depth).add(firstDepth);
        return [a.start(tileA, from), b.start(tileB, from)];
      },
      read: (stage, slice) => core.read(...tilesOf(stage), slice * core.sliceDepth),
      use: core.multiply,
    });

    comment("Epilogue.");
    const merged = source.merge ? 2 : 1;
    const writerFor = (column: U32): ColumnWriter => {
      const options = { spec: spec.result, real, width: spec.width, batch, m, n: p.n.div(merged) };
      const write = columnWriter(p.result, options, column.div(merged));
      return (row, { lanes }) =>
        write(row, Vec.of(chunked(lanes, merged).map(([first, second]) => source.merge?.(first, second) ?? first)));
    };
    const sums = accumulators.map((sum) => sum.to(real));
    const ownPatch = memory.as(real).at(thread.warp.mul(patch.elements));
    const top = firstRow.add(warpRow);
    const warpColumns = { core, patch, firstColumn: firstColumn.add(warpColumn), width: merged * spec.width };
    prepareStores({ ...warpColumns, writerFor })(sums, ownPatch, (row) => top.add(row));
  });
}

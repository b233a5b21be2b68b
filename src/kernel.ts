// `warpsmith/kernel`: the kernel language.

export { block } from "./compiler/dsl/block.js";
export { cluster } from "./compiler/dsl/cluster.js";
export {
  comment,
  exit,
  type LoopBounds,
  loop,
  loopWhile,
  range,
  type Variable,
  variable,
  when,
} from "./compiler/dsl/control.js";
export { type Divisor, unravel } from "./compiler/dsl/divisor.js";
export { elementType } from "./compiler/dsl/dtypes.js";
export {
  bf16,
  e4m3,
  e5m2,
  type F32,
  type F64,
  type Float,
  type FloatName,
  type FloatOperand,
  f16,
  f32,
  f64,
} from "./compiler/dsl/float.js";
export { grid, thread } from "./compiler/dsl/geometry.js";
export { inlinePtx, type ValuesOf } from "./compiler/dsl/inline.js";
export {
  type I32,
  type I64,
  type Int,
  type IntName,
  type IntOperand,
  i8,
  i16,
  i32,
  i64,
  type U32,
  type U64,
  u8,
  u16,
  u32,
  u64,
} from "./compiler/dsl/int.js";
export { type Kernel, type KernelBody, type KernelOptions, kernel } from "./compiler/dsl/kernel.js";
export { fence, local, shared } from "./compiler/dsl/memory.js";
export { NamedBarrier } from "./compiler/dsl/named-barrier.js";
export {
  type ArgumentsOf,
  type DivisorParam,
  divisor,
  input,
  type MapParam,
  output,
  type Param,
  type ParamsOf,
  type PointerParam,
  type Schema,
} from "./compiler/dsl/params.js";
export type {
  AtomicOperation,
  ConstPointer,
  Pointer,
  PointerLoadOptions,
  PointerStoreOptions,
  Space,
  VectorLoadOptions,
} from "./compiler/dsl/pointer.js";
export { allOf, type Pred, pred } from "./compiler/dsl/predicate.js";
export type { UntypedSelect } from "./compiler/dsl/untyped-select.js";
export type { Type, Value } from "./compiler/dsl/value.js";
export { type Numeric, Vec } from "./compiler/dsl/vec.js";
export { type Combine, type Summable, warp } from "./compiler/dsl/warp.js";
export type { Target, TargetName } from "./compiler/ptx/targets.js";
export { asyncCopy } from "./compiler/tile/async-copy.js";
export { type ArriveOptions, Mbarrier } from "./compiler/tile/mbarrier.js";
export { type Fragment, loadMatrices, type Major, Mma, storeMatrices, type TileSlice } from "./compiler/tile/mma.js";
export { type PipelineOptions, pipeline } from "./compiler/tile/pipeline.js";
export { type Consumer, type Producer, Ring, type RingOptions } from "./compiler/tile/ring.js";
export { type Coordinates, SharedTile } from "./compiler/tile/shared-tile.js";
export {
  im2colMap,
  type TileMap,
  type TileMapOptions,
  type TileMapParam,
  tensorMap,
  tma,
} from "./compiler/tile/tensor-map.js";
export { type Deposit, type Source, TileCopy } from "./compiler/tile/tile-copy.js";
export { Accumulator, type TileOperand, type WgmmaOptions, warpgroup } from "./compiler/tile/warpgroup.js";

import { copy, type Device, type DType, type Layout, type Shape, type Tensor } from "warpsmith";
import { BLOCK_FORMATS, isBlock, product, randomBlocks, sizeOf } from "#internal/core";

export interface InputSpec {
  readonly shape: Shape;
  readonly layout?: Layout;
  /** Default: the workload's. The peer gets a block format dequantized to that. */
  readonly dtype?: DType;
  /** Values are uniform between these. Default ±1. */
  readonly range?: readonly [number, number];
  /** A weight: both sides may prepare it before the clock starts. */
  readonly isWeight?: boolean;
}

export interface OnnxNode {
  readonly op: string;
  readonly domain?: string;
  readonly inputs: readonly string[];
  readonly outputs: readonly string[];
  /** A number is an integer; wrap a float. */
  readonly attributes?: Readonly<Record<string, number | readonly number[] | { readonly float: number }>>;
}

export interface Workload {
  readonly name: string;
  /** Workloads of one suite are reported as one row: the geometric mean of their ratios. */
  readonly suite?: string;
  /** The ratio to the peer that the project aims for. */
  readonly goal?: number;
  /** On a GPU it runs before the others. Its peer must be quick to start, so it cannot have `compile`. */
  readonly isHeadline?: boolean;
  readonly dtype: DType;
  readonly work: { readonly flops: number } | { readonly bytes: number };
  readonly inputs: Readonly<Record<string, InputSpec>>;
  /** Takes over the tensors, and gives the call to time. */
  prepare(tensors: Readonly<Record<string, Tensor>>): () => Tensor;
  /** The same work for onnxruntime. The graph's result is named `y`; it also returns any named `y_…`. */
  readonly onnx?: readonly OnnxNode[];
  /** The same work for PyTorch: an expression of the inputs, `torch` and `F`. It is the peer where there is no `onnx`. */
  readonly torch?: string;
  /** Also tries `torch.compile`, and takes the faster. */
  readonly compile?: boolean;
  /** Also tries these members of `SDPBackend`, and takes the fastest. */
  readonly attentionBackEnds?: readonly string[];
}

/** Picks the real size, or with `--small` a tiny one that only proves that the benchmark runs. */
export type Size = (full: number, small: number) => number;

export interface Family {
  cpu(size: Size): Workload[];
  gpu(size: Size): Workload[];
}

/** The calls that are timed as one. They take turns among some sets of inputs. On the CPU there is one of each. */
export interface Pass {
  readonly sets: number;
  readonly calls: number;
}

/** One side of a comparison, ready to run. */
export interface Runner {
  /** Milliseconds for this many passes in a row. */
  time(passes: number): Promise<number>;
  close(): Promise<void> | void;
}

export interface PeerMethod {
  /** The fastest of the ways that were tried. */
  readonly variant: string;
  /** Why each of the others could not run, if so. */
  readonly unavailable: Readonly<Record<string, string>>;
  /** On a GPU, why it is not timed as a graph. Its time then includes the host's. */
  readonly whyNotCaptured?: string;
}

export interface PeerRunner extends Runner {
  readonly method?: PeerMethod;
  /** The largest difference from our result, relative to the typical size of its own. */
  errorOf(ours: Tensor): Promise<number>;
}

export interface Peer {
  readonly name: string;
  readonly version: string;
  prepare(workload: Workload, tensors: Readonly<Record<string, Tensor>>, pass: Pass): Promise<PeerRunner>;
  close(): void;
}

/** Longer inputs repeat, with a period that lines up with no power of two. */
const RANDOM_PERIOD = 1_000_003;
const BLOCK_PERIOD = 4099;

export function randomTensor(
  device: Device,
  { shape, layout, dtype, range: [low, high] = [-1, 1] }: InputSpec,
  fallback: DType,
): Tensor {
  const count = product(shape);
  if (isBlock(dtype)) {
    const format = BLOCK_FORMATS[dtype];
    const [blocks] = randomBlocks(format, Math.min(count, BLOCK_PERIOD * format.blockSize));
    return device.tensorFromBytes(Buffer.alloc(count * sizeOf(dtype), blocks), { shape, dtype });
  }
  const values = new Float32Array(Math.min(count, RANDOM_PERIOD)).map(() => low + (high - low) * Math.random());
  return device.scope(() =>
    repeated(device.tensor(values, { shape: [values.length], dtype: dtype ?? fallback }), shape, layout),
  );
}

/** Made on the device: rounding a layer's billion weights in JavaScript would take a minute. */
export function repeated(period: Tensor, shape: Shape, layout: Layout = "contiguous"): Tensor {
  const { device, dtype } = period;
  const count = product(shape);
  return device.scope(() => {
    const repeats = device.empty({ shape: [Math.ceil(count / period.shape[0]), period.shape[0]], dtype });
    return copy(copy(period, { out: repeats }).reshape([-1]).slice(0, 0, count).reshape(shape), { layout });
  });
}

/** The values that a `randomTensor` repeats. A peer can rebuild the input from them far faster than it could read it. */
export function firstPeriod(tensor: Tensor, { shape, dtype }: InputSpec): Tensor {
  const period = isBlock(dtype) ? BLOCK_PERIOD * BLOCK_FORMATS[dtype].blockSize : RANDOM_PERIOD;
  return tensor.device.scope(() =>
    copy(tensor, { layout: "contiguous" })
      .reshape([-1])
      .slice(0, 0, Math.min(product(shape), period)),
  );
}

import { obtaining } from "../backends/system.js";
import { limitArguments } from "../core/arity.js";
import { RecentMap, remember } from "../core/collections.js";
import { type ArrayOf, type DType, decodeValues, encodeValues, isBlock, sizeOf, type Values } from "../core/dtypes.js";
import { fail, messageOf, show, within } from "../core/errors.js";
import { commonAlignment, product } from "../core/integers.js";
import { checkWritable, type Placed } from "../core/overlap.js";
import { type Shape, showShape } from "../core/shapes.js";
import { checkWholeBlocks } from "./blocks.js";
import type { Device } from "./device.js";
import { Resource } from "./memory/resource.js";
import type { Storage } from "./memory/storage.js";
import { StridedTransfer } from "./memory/strided-transfer.js";
import { dispatch } from "./operator/dispatch.js";
import { EXPAND, PERMUTE, RESHAPE, SLICE } from "./operator/views.js";
import { MAX_ALIGNMENT } from "./plan/view.js";
import { printValues } from "./print-tensor.js";

export function encodeAll(values: Values, shape: Shape, dtype: DType): Uint8Array {
  if (!Array.isArray(values) && (!ArrayBuffer.isView(values) || values instanceof DataView)) {
    fail("INVALID_ARGUMENT", `values must be an array or typed array, got ${show(values)}`);
  }
  if (values.length !== product(shape)) {
    fail("INVALID_SHAPE", `the shape ${showShape(shape)} holds ${product(shape)} values, got ${values.length}`);
  }
  return obtaining("the values", () => encodeValues(values, dtype));
}

const signatures = new RecentMap<string, string>(1024);
/** Every call compares its tensors' signatures, which takes no time when equal ones are the very same string. */
const interned = (signature: string): string => remember(signatures, signature, () => signature);

/** An array of up to 8 axes on a device. Views of one tensor share its memory, and keep it alive. */
export class Tensor extends Resource {
  readonly shape: Shape;
  /** The distance between neighbours along each axis, in elements. */
  readonly strides: readonly number[];
  /** @internal In elements, from the start of the storage. */
  readonly offset: number;
  readonly #address: number;
  #signature: string | undefined;

  /** @internal */
  constructor(
    device: Device,
    storage: Storage,
    readonly dtype: DType,
    { shape, strides, offset }: Placed,
    /** Given if an earlier tensor had this very shape and these strides, and so has frozen them. */
    signature?: string,
  ) {
    super(device, storage);
    this.#signature = signature;
    this.shape = signature ? shape : Object.freeze(shape);
    this.strides = signature ? strides : Object.freeze(strides);
    this.offset = offset;
    this.#address = storage.allocation.address + offset * sizeOf(dtype);
    device.adopt(this);
  }

  /** @internal Callers have checked that it is resident. */
  get address(): number {
    return this.#address;
  }

  /** @internal The alignment of the first element, in bytes. */
  get alignment(): number {
    return commonAlignment(MAX_ALIGNMENT, [this.offset * sizeOf(this.dtype)]);
  }

  /** @internal All that a plan may depend on. */
  get signature(): string {
    this.#signature ??= interned(`<${this.dtype} ${this.shape} ${this.strides} ${this.alignment}>`);
    return this.#signature;
  }

  /**
   * The values in logical row-major order. Narrow floats and blocks come as a `Float32Array`, and `bool` as 0 or 1.
   * `i64` comes as a `BigInt64Array`; since a tensor's type does not carry its dtype, write `read<"i64">()` for that type.
   */
  read<D extends DType = Exclude<DType, "i64">>(): Promise<ArrayOf<D>>;
  read(): Promise<ArrayOf<Exclude<DType, "i64">>>;
  read<D extends DType>(): Promise<ArrayOf<D>> {
    // Thrown and not rejected, since a captured function cannot await it.
    this.device.checkNotCapturing("a read");
    return this.readBytes().then((bytes) => within("read", () => this.decode<D>(bytes)));
  }

  /** Like `read`, but blocks until the device has caught up. */
  readSync<D extends DType = Exclude<DType, "i64">>(): ArrayOf<D>;
  readSync(): ArrayOf<Exclude<DType, "i64">>;
  readSync<D extends DType>(): ArrayOf<D> {
    return within("readSync", () => {
      const values = this.peek<D>();
      this.device.rangeFlag.throwIfRaised();
      return values;
    });
  }

  /** @internal Leaves the error of an earlier call for the next read, so that logging cannot swallow it. */
  peek<D extends DType = DType>(): ArrayOf<D> {
    const { transfer, pieces } = this.startReading((...range) => this.device.backend.readSync(...range));
    return this.decode<D>(transfer.assemble(pieces));
  }

  /** @internal The stored bits, in logical row-major order. */
  async readBytes(): Promise<Uint8Array> {
    const { transfer, pieces } = within("read", () =>
      this.startReading((...range) => this.device.backend.read(...range)),
    );
    return transfer.assemble(await this.device.settle("read", Promise.all(pieces)));
  }

  /** Overwrites the tensor, in order with the launches around it. */
  write(values: Values): void {
    this.device.checkNotCapturing("a write from the host");
    within("write", () => this.writeBytes(encodeAll(values, this.shape, this.dtype)));
  }

  /** @internal */
  writeBytes(bytes: Uint8Array): void {
    const { storage } = checkWritable("the tensor", this);
    const transfer = new StridedTransfer(this, this.dtype, "write");
    storage.version++;
    for (const [i, { device }] of transfer.pieces.entries())
      this.device.backend.write(storage.allocation, device, transfer.extract(bytes, i));
  }

  /** A view whose axis i is this tensor's axis `axes[i]`. */
  permute(axes: readonly number[]): Tensor {
    return dispatch(PERMUTE, [this, axes]) as this;
  }

  /** A view of every `step`-th index from `start` up to `end` along one axis. Negative ones count from the end. */
  slice(axis: number, start: number, end?: number, step = 1): Tensor {
    return dispatch(SLICE, [this, axis, start, end, step]) as this;
  }

  /** A view of the same elements in another shape. One size may be −1, and is then worked out. */
  reshape(shape: Shape): Tensor {
    return dispatch(RESHAPE, [this, shape]) as this;
  }

  /**
   * A view that repeats this tensor along new leading axes, and along axes of size 1. A size of −1 keeps its axis as it
   * is. The view can be read, but not written to.
   */
  expand(shape: Shape): Tensor {
    return dispatch(EXPAND, [this, shape]) as this;
  }

  /** @internal */
  viewAt(placed: Placed): Tensor {
    const { device, storage, dtype } = this;
    return new Tensor(device, storage, dtype, isBlock(dtype) ? checkWholeBlocks(dtype, placed) : placed);
  }

  override toString(): string {
    return `tensor ${this.dtype}${showShape(this.shape)}`;
  }

  /** @internal */
  override describe(depth: number | null): string {
    const title = super.describe(depth);
    if (this.isDisposed || (depth !== null && depth < 0)) return title;
    try {
      this.device.checkNotCapturing("a read");
      const values = printValues(this);
      return `${title}${values.includes("\n") ? "\n" : " "}${values}`;
    } catch (error) {
      // Logging must be safe anywhere, even in a captured function or on a device that has failed.
      return `${title} (no values: ${messageOf(error)})`;
    }
  }

  private decode<D extends DType>(bytes: Uint8Array): ArrayOf<D> {
    return obtaining("a read", () => decodeValues(bytes, this.dtype) as ArrayOf<D>);
  }

  private startReading<T>(read: (from: Storage["allocation"], offset: number, length: number) => T): {
    transfer: StridedTransfer;
    pieces: T[];
  } {
    this.device.checkNotCapturing("a read");
    const { allocation, version, unfilledVersion } = this.storage;
    if (version === unfilledVersion)
      fail("INVALID_ARGUMENT", `${this} holds no values yet, since capturing runs nothing; replay its graph first`);
    const transfer = new StridedTransfer(this, this.dtype, "read");
    return { transfer, pieces: transfer.pieces.map(({ device }) => read(allocation, device, transfer.pieceBytes)) };
  }
}

limitArguments(Tensor, { read: 0, readSync: 0, write: 1, permute: 1, slice: 4, reshape: 1, expand: 1 });

// Moves a view's elements between the device and a row-major array on the host.
import { readBuffer } from "../../backends/system.js";
import { type DType, isBlock, sizeOf } from "../../core/dtypes.js";
import { product } from "../../core/integers.js";
import type { Placed } from "../../core/overlap.js";
import { coalesce, denseStrides, type JointAxis, jointAxes } from "../../core/shapes.js";
import { bytesOfBlocks } from "../blocks.js";

/** Reading a gap this small is cheaper than making another transfer. */
const READABLE_GAP_BYTES = 64 * 1024;
const DEVICE = 0;
const HOST = 1;

function wordsOf(bytes: Uint8Array, size: number): Uint8Array | Uint16Array | Uint32Array {
  const Words = size === 1 ? Uint8Array : size === 2 ? Uint16Array : Uint32Array;
  return new Words(bytes.buffer as ArrayBuffer, bytes.byteOffset, bytes.length / Words.BYTES_PER_ELEMENT);
}

function forEachIndex(
  axes: readonly JointAxis[],
  device: number,
  host: number,
  visit: (device: number, host: number) => void,
  depth = 0,
): void {
  if (depth === axes.length) visit(device, host);
  else {
    const { size, strides } = axes[depth];
    for (let i = 0; i < size; i++)
      forEachIndex(axes, device + i * strides[DEVICE], host + i * strides[HOST], visit, depth + 1);
  }
}

/** A view, cut into pieces that each lie in one range of device memory. */
export class StridedTransfer {
  /** Where each piece starts: in bytes on the device, and in words on the host. */
  readonly pieces: { readonly device: number; readonly host: number }[] = [];
  readonly pieceBytes: number;
  private readonly totalBytes: number;
  private readonly wordBytes: number;
  private readonly inner: JointAxis[] = [];

  /** A write must not touch the gaps between elements. A read may. */
  constructor(placed: Placed, dtype: DType, direction: "read" | "write") {
    const [view, size] = isBlock(dtype) ? [bytesOfBlocks(dtype, placed), 1] : [placed, sizeOf(dtype)];
    this.wordBytes = Math.min(size, 4);
    this.totalBytes = product(view.shape) * size;
    const words = size / this.wordBytes;
    const axes = jointAxes(view.shape, [view, { shape: view.shape, strides: denseStrides(view.shape) }]).map(
      (axis): JointAxis => ({ size: axis.size, strides: axis.strides.map((stride) => stride * words) }),
    );
    const outer = coalesce([
      ...axes.sort((a, b) => b.strides[DEVICE] - a.strides[DEVICE]),
      { size: words, strides: [1, 1] },
    ]);
    const allowedGap = direction === "read" ? READABLE_GAP_BYTES / this.wordBytes : 0;
    let span = 1;
    for (let axis = outer.at(-1); axis && axis.strides[DEVICE] - span <= allowedGap; axis = outer.at(-1)) {
      this.inner.unshift(axis);
      span += (axis.size - 1) * axis.strides[DEVICE];
      outer.pop();
    }
    this.pieceBytes = span * this.wordBytes;
    if (this.totalBytes > 0)
      forEachIndex(outer, view.offset * words, 0, (device, host) =>
        this.pieces.push({ device: device * this.wordBytes, host }),
      );
  }

  /** The row-major bytes, from what was read for each piece. */
  assemble(pieces: readonly Uint8Array[]): Uint8Array {
    if (this.isIdentity) return pieces[0];
    const result = readBuffer(this.totalBytes);
    for (const [i, piece] of pieces.entries()) this.copy(piece, result, this.pieces[i].host, "read");
    return result;
  }

  /** What to write for one piece, from row-major bytes. */
  extract(bytes: Uint8Array, index: number): Uint8Array {
    if (this.isIdentity) return bytes;
    const piece = new Uint8Array(this.pieceBytes);
    this.copy(
      piece,
      bytes.byteOffset % this.wordBytes === 0 ? bytes : Uint8Array.from(bytes),
      this.pieces[index].host,
      "write",
    );
    return piece;
  }

  private get isIdentity(): boolean {
    return (
      this.pieces.length === 1 &&
      this.inner.every(({ strides }) => strides[DEVICE] === strides[HOST]) &&
      this.pieceBytes === this.totalBytes
    );
  }

  private copy(pieceBytes: Uint8Array, wholeBytes: Uint8Array, start: number, direction: "read" | "write"): void {
    const piece = wordsOf(pieceBytes, this.wordBytes);
    const whole = wordsOf(wholeBytes, this.wordBytes);
    const { size, strides } = this.inner.at(-1) ?? { size: 1, strides: [1, 1] };
    const [deviceStep, hostStep] = strides;
    forEachIndex(this.inner.slice(0, -1), 0, start, (device, host) => {
      if (direction === "read")
        for (let i = 0; i < size; i++) whole[host + i * hostStep] = piece[device + i * deviceStep];
      else for (let i = 0; i < size; i++) piece[device + i * deviceStep] = whole[host + i * hostStep];
    });
  }
}

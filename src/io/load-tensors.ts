// What the loaders share once a header has said where each tensor lies.
import type { FileHandle } from "node:fs/promises";
import { checkFunction, checkOptions } from "../core/check.js";
import type { DType } from "../core/dtypes.js";
import { fail } from "../core/errors.js";
import { checkDevice, type Device } from "../runtime/device.js";
import type { Tensor } from "../runtime/tensor.js";
import { type Extent, readExactly, withFile } from "./files.js";
import { describeShortage, heapRoom } from "./heap-room.js";

/** Tensors stream through a buffer of this size, so loading never holds a second copy of the weights. */
const BUFFER_BYTES = 4 * 2 ** 20;
/** The most JavaScript heap that a tensor and its entry take, however few bytes it has in the file. */
const TENSOR_HEAP_BYTES = 2048;

export interface LoadOptions {
  /** Loads only the tensors whose names pass. */
  readonly filter?: (name: string) => boolean;
}

export interface StoredTensor extends Extent {
  readonly dtype: DType;
  /** Turns a piece of what the file holds into the tensor's dtype. */
  convert?(bytes: Uint8Array): Uint8Array;
}

export interface StoredFile {
  readonly path: string;
  readonly entries: readonly StoredTensor[];
}

/** Returns the filter. `others` names the options that the caller checks itself. */
export function checkLoadArguments<O extends LoadOptions>(
  device: Device,
  options: O,
  others: readonly (keyof O & string)[] = [],
): (name: string) => boolean {
  checkDevice(device);
  return checkFunction("filter", checkOptions("the options", options, ["filter", ...others]).filter ?? (() => true));
}

export function checkRoomForTensors(path: string, count: number): void {
  const room = heapRoom();
  if (count * TENSOR_HEAP_BYTES > room) fail("INVALID_FILE", `${path}: ${describeShortage(`${count} tensors`, room)}`);
}

async function fill(tensor: Tensor, entry: StoredTensor, file: FileHandle, buffer: Uint8Array): Promise<void> {
  for (let read = 0, written = 0; read < entry.bytes; read += buffer.length) {
    const piece = await readExactly(file, buffer.subarray(0, entry.bytes - read), entry.start + read);
    const bytes = entry.convert?.(piece) ?? piece;
    tensor.device.backend.write(tensor.storage.allocation, written, bytes);
    written += bytes.length;
  }
}

/** On an error nothing stays allocated. */
export async function loadTensors(device: Device, files: readonly StoredFile[]): Promise<Map<string, Tensor>> {
  const tensors = new Map<string, Tensor>();
  const buffer = new Uint8Array(BUFFER_BYTES);
  try {
    for (const { path, entries } of files) {
      checkRoomForTensors(path, entries.length);
      await withFile(path, "r", async (file) => {
        for (const entry of entries) {
          const tensor = device.empty({ shape: entry.shape, dtype: entry.dtype });
          tensors.set(entry.name, tensor);
          await fill(tensor, entry, file, buffer);
        }
      });
    }
  } catch (error) {
    for (const tensor of tensors.values()) tensor.dispose();
    throw error;
  }
  return tensors;
}

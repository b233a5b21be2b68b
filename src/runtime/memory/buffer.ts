import { limitArguments } from "../../core/arity.js";
import { fail, show, within } from "../../core/errors.js";
import type { Device } from "../device.js";
import { Resource } from "./resource.js";
import { Storage } from "./storage.js";

export function checkBytes(name: string, bytes: unknown): Uint8Array {
  if (!ArrayBuffer.isView(bytes)) fail("INVALID_ARGUMENT", `${name} must be a Uint8Array, got ${show(bytes)}`);
  return new Uint8Array(bytes.buffer, bytes.byteOffset, bytes.byteLength);
}

/** Device memory without a type or shape: a workspace, or an argument of a raw kernel. */
export class DeviceBuffer extends Resource {
  /** @internal */
  constructor(
    device: Device,
    readonly bytes: number,
  ) {
    super(device, new Storage(device.backend, bytes));
  }

  /** @internal */
  get address(): number {
    return this.storage.allocation.address;
  }

  /** Overwrites the start of the buffer, in order with the launches around it. */
  write(bytes: Uint8Array): void {
    within("write", () => {
      this.device.checkNotCapturing("a write from the host");
      const data = checkBytes("bytes", bytes);
      if (data.length > this.bytes) fail("INVALID_SHAPE", `${data.length} bytes do not fit in a ${this}`);
      this.device.backend.write(this.storage.allocation, 0, data);
    });
  }

  read(): Promise<Uint8Array> {
    this.device.checkNotCapturing("a read");
    return this.readAll();
  }

  private async readAll(): Promise<Uint8Array> {
    const { allocation } = within("read", () => this.storage);
    return this.device.settle("read", this.device.backend.read(allocation, 0, this.bytes));
  }

  override toString(): string {
    return `buffer of ${this.bytes} bytes`;
  }
}

limitArguments(DeviceBuffer, { read: 0, write: 1 });

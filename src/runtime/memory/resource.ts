import { fail } from "../../core/errors.js";
import type { Device } from "../device.js";
import { checkMayDispose } from "../operator/dispatch.js";
import type { Storage } from "./storage.js";

/** What tensors and buffers have in common: a share of some device memory. */
export abstract class Resource implements Disposable {
  #storage: Storage | undefined;
  #whyDisposed = "";

  /** @internal */
  constructor(
    readonly device: Device,
    storage: Storage,
  ) {
    storage.retain();
    this.#storage = storage;
  }

  /** @internal Throws if this, or its device, has been disposed. */
  get storage(): Storage {
    this.device.checkOpen();
    return this.#storage ?? fail("DISPOSED", `${this} ${this.fate}`);
  }

  /** @internal */
  get isDisposed(): boolean {
    return this.#storage === undefined;
  }

  /** @internal For the error of one that is disposed. */
  get fate(): string {
    return `has been disposed${this.#whyDisposed}`;
  }

  /** @internal Disposes it. `why` goes at the end of the error that a later use gets. */
  endWith(why: string): void {
    if (!this.isDisposed) this.#whyDisposed = why;
    this.dispose();
  }

  /** @internal The device address of its first byte. */
  abstract get address(): number;

  /** Lets go of the memory. Doing so twice, or during a pending read, is safe. */
  dispose(): void {
    checkMayDispose(this);
    this.#storage?.release();
    this.#storage = undefined;
  }

  [Symbol.dispose](): void {
    this.dispose();
  }

  abstract toString(): string;

  /** @internal What `console.log` shows, with `depth` levels of nesting left. */
  describe(_depth: number | null): string {
    return `<${this} on ${this.device.kind}${this.#storage ? "" : ", disposed"}>`;
  }

  [Symbol.for("nodejs.util.inspect.custom")](depth: number | null): string {
    return this.describe(depth);
  }
}

/** Checks that an argument is usable on `device`. */
export function checkResident(name: string, resource: Resource, device: Device): void {
  if (resource.device !== device) {
    const other = resource.device.kind === device.kind ? `another ${device.kind}` : `the ${resource.device.kind}`;
    fail(
      "INVALID_ARGUMENT",
      `${name} is on ${other} device, but the call runs on the ${device.kind} device; read it and make a tensor there`,
    );
  }
  device.checkOpen();
  if (resource.isDisposed) fail("DISPOSED", `${name} (${resource}) ${resource.fate}`);
}

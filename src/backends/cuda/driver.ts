// The driver's calls, checked: a result other than success becomes a WarpsmithError.
import { lazy, mapValues } from "../../core/collections.js";
import { type ErrorCode, type FaultKind, WarpsmithError } from "../../core/errors.js";
import { koffi } from "../ffi.js";
import { libraryNames, loadSymbols, type SymbolName, type Symbols } from "./symbols.js";

export const RESULT = { success: 0, outOfMemory: 2, notReady: 600 } as const;

const POISONED = "The CUDA context is now unusable until the process restarts; the emulator can find the faulty line";
const fault = (kind?: FaultKind): Meaning => ({ code: "KERNEL_FAULT", advice: POISONED, kind });

interface Meaning {
  readonly code: ErrorCode;
  readonly advice?: string;
  readonly kind?: FaultKind;
}

const MEANINGS: Readonly<Record<number, Meaning>> = {
  [RESULT.outOfMemory]: { code: "OUT_OF_MEMORY" },
  100: { code: "NO_DEVICE" },
  200: { code: "INVALID_PTX" },
  209: { code: "UNSUPPORTED", advice: "The PTX's .target does not run on this GPU" },
  218: { code: "INVALID_PTX" },
  222: { code: "UNSUPPORTED", advice: "The PTX's .version is newer than the NVIDIA driver; update the driver" },
  700: fault("out-of-bounds"),
  716: fault("misaligned"),
  ...Object.fromEntries([702, 710, 714, 715, 717, 718, 719].map((result) => [result, fault()])),
};

export type Calls = { readonly [N in SymbolName]: (...args: Parameters<Symbols[N]>) => void };

export class Driver {
  readonly call: Calls;
  /** The unchecked calls, for cases in which a result other than success is not an error. */
  readonly raw: Symbols;

  constructor(readonly libraries: readonly string[]) {
    this.raw = loadSymbols(libraries);
    const unchecked = this.raw as Record<SymbolName, (...args: unknown[]) => number>;
    this.call = mapValues(
      unchecked,
      (symbol, name) =>
        (...args: unknown[]) =>
          this.check(name, symbol(...args)),
    );
  }

  check(name: SymbolName, result: number, detail = ""): void {
    if (result === RESULT.success) return;
    const { code, advice, kind }: Meaning = MEANINGS[result] ?? { code: "DRIVER" };
    const message = `${name} failed with ${this.errorName(result)} (${result})${advice ? `. ${advice}` : ""}`;
    throw new WarpsmithError(code, detail ? `${message}\n${detail}` : message, kind && { kind });
  }

  private errorName(result: number): string {
    const pointer = new BigUint64Array(1);
    return this.raw.cuGetErrorName(result, pointer) === RESULT.success
      ? koffi().decode.string(pointer[0])
      : "an unknown error";
  }
}

/** The handle, address or size that a call writes through its first argument. */
export function handleFrom(call: (out: BigUint64Array) => void): number {
  const out = new BigUint64Array(1);
  call(out);
  return Number(out[0]);
}

export function intFrom(call: (out: Int32Array) => void): number {
  const out = new Int32Array(1);
  call(out);
  return out[0];
}

export function textOf(bytes: Uint8Array): string {
  return Buffer.from(bytes.subarray(0, Math.max(bytes.indexOf(0), 0))).toString();
}

export const loadDriver: () => Driver = lazy(() => {
  const driver = new Driver(libraryNames());
  driver.call.cuInit(0);
  return driver;
});

import { type Entry, packVariables, type Variable } from "../../compiler/ptx/model.js";
import { parsePtx } from "../../compiler/ptx/parser.js";
import { remember } from "../../core/collections.js";
import { type Launcher, MAIN_STREAM } from "../backend.js";
import { addressOf } from "../ffi.js";
import type { Context } from "./context.js";
import { handleFrom, textOf } from "./driver.js";

const JIT_ERROR_LOG_BUFFER = 5;
const JIT_ERROR_LOG_BUFFER_SIZE_BYTES = 6;
const MAX_DYNAMIC_SHARED_SIZE_BYTES = 8;
const LOG_BYTES = 16384;

/**
 * The `kernelParams` of `cuLaunchKernel`, for parameters that lie in `buffer`. Handing over the bytes as one block
 * would go wrong: the compiler aligns a tensor map within the constant bank, whose parameters do not start at a
 * multiple of 64. koffi passes an address faster than an array, and the address is valid while the array is kept.
 */
function pointersInto(buffer: Uint8Array, params: readonly Variable[]): { array: BigUint64Array; address: number } {
  const start = addressOf(buffer);
  const array = BigUint64Array.from(packVariables(params).offsets, (offset) => BigInt(start + offset));
  return { array, address: array.length > 0 ? addressOf(array) : 0 };
}

/** PTX that the driver has compiled. */
export class Module {
  private readonly handle: number;
  private readonly entries: readonly Entry[];
  /** The dynamic shared memory that each entry may use. The limit is the function's, which all its launchers share. */
  private readonly optIns = new Map<string, { bytes: number }>();

  constructor(
    private readonly context: Context,
    ptx: string,
  ) {
    this.entries = parsePtx(ptx, { bodies: false }).entries;
    const driver = context.enter();
    const log = new Uint8Array(LOG_BYTES);
    const options = Int32Array.of(JIT_ERROR_LOG_BUFFER, JIT_ERROR_LOG_BUFFER_SIZE_BYTES);
    const values = BigUint64Array.of(BigInt(addressOf(log)), BigInt(log.length));
    this.handle = handleFrom((out) => {
      const result = driver.raw.cuModuleLoadDataEx(out, ptx, options.length, options, values);
      driver.check("cuModuleLoadDataEx", result, textOf(log).trim());
    });
  }

  /** `streams` has the handle of each stream, by its number. The driver copies the parameters from `buffer`. */
  launcher(entry: string, streams: readonly number[], buffer: Uint8Array): Launcher {
    const { context } = this;
    const handle = handleFrom((out) => context.enter().call.cuModuleGetFunction(out, this.handle, entry));
    const pointers = pointersInto(buffer, this.entries.find(({ name }) => name === entry)?.params ?? []);
    const optIn = remember(this.optIns, entry, () => ({ bytes: 0 }));
    return ({ grid, block, sharedBytes }, params, stream = MAIN_STREAM) => {
      const driver = context.enter();
      // Past 48 KiB, static and dynamic together, a kernel has to opt in.
      if (sharedBytes > optIn.bytes) {
        driver.call.cuFuncSetAttribute(handle, MAX_DYNAMIC_SHARED_SIZE_BYTES, sharedBytes);
        optIn.bytes = sharedBytes;
      }
      buffer.set(params);
      const result = driver.raw.cuLaunchKernel(
        handle,
        grid[0],
        grid[1],
        grid[2],
        block[0],
        block[1],
        block[2],
        sharedBytes,
        streams[stream],
        pointers.address,
        0,
      );
      driver.check("cuLaunchKernel", result);
    };
  }

  dispose(): void {
    this.context.enter().raw.cuModuleUnload(this.handle);
  }
}

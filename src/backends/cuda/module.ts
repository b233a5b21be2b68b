import { type Entry, packVariables, type Variable } from "../../compiler/ptx/model.js";
import { parsePtx } from "../../compiler/ptx/parser.js";
import { LIMITS } from "../../compiler/ptx/targets.js";
import { remember } from "../../core/collections.js";
import { type Launcher, MAIN_STREAM } from "../backend.js";
import { addressOf } from "../ffi.js";
import type { Context } from "./context.js";
import { handleFrom, textOf } from "./driver.js";

const JIT_ERROR_LOG_BUFFER = 5;
const JIT_ERROR_LOG_BUFFER_SIZE_BYTES = 6;
const MAX_DYNAMIC_SHARED_SIZE_BYTES = 8;
const LOG_BYTES = 16384;

/** koffi passes an address faster than an array. The address is valid for as long as the array is kept. */
interface PointerList {
  readonly array: BigUint64Array;
  readonly address: number;
}

/** Where a launch's parameters lie while the driver copies them. */
export class ParamBuffer {
  readonly bytes = new Uint8Array(LIMITS.paramBytes);

  /**
   * The `kernelParams` of `cuLaunchKernel`. Handing over the bytes as one block would go wrong: the compiler aligns a
   * tensor map within the constant bank, whose parameters do not start at a multiple of 64.
   */
  pointersTo(params: readonly Variable[]): PointerList {
    const start = addressOf(this.bytes);
    const array = BigUint64Array.from(packVariables(params).offsets, (offset) => BigInt(start + offset));
    return { array, address: array.length > 0 ? addressOf(array) : 0 };
  }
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

  /** `streams` has the handle of each stream, by its number. */
  launcher(entry: string, streams: readonly number[], buffer: ParamBuffer): Launcher {
    const { context } = this;
    const handle = handleFrom((out) => context.enter().call.cuModuleGetFunction(out, this.handle, entry));
    const pointers = buffer.pointersTo(this.entries.find(({ name }) => name === entry)?.params ?? []);
    const optIn = remember(this.optIns, entry, () => ({ bytes: 0 }));
    return ({ grid, block, sharedBytes }, params, stream = MAIN_STREAM) => {
      const driver = context.enter();
      // Past 48 KiB, static and dynamic together, a kernel has to opt in.
      if (sharedBytes > optIn.bytes) {
        driver.call.cuFuncSetAttribute(handle, MAX_DYNAMIC_SHARED_SIZE_BYTES, sharedBytes);
        optIn.bytes = sharedBytes;
      }
      buffer.bytes.set(params);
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

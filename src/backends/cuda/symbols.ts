// The driver's entry points, unchecked. Names carry the version suffix that `cuda.h` adds with macros.
import { mapValues, remember } from "../../core/collections.js";
import { fail, messageOf } from "../../core/errors.js";
import { koffi } from "../ffi.js";

/** Handles and addresses travel as numbers. An `out` is a typed array that the driver fills. */
const TYPES = {
  int: "int",
  uint: "unsigned int",
  byte: "uint8_t",
  size: "size_t",
  flags: "unsigned long long",
  handle: "uintptr_t",
  device: "uint64_t",
  text: "const char *",
  out: "void *",
} as const;

const SIGNATURES = {
  cuInit: ["uint"],
  cuDriverGetVersion: ["out"],
  cuGetErrorName: ["int", "out"],
  cuDeviceGetCount: ["out"],
  cuDeviceGet: ["out", "int"],
  cuDeviceGetName: ["out", "int", "int"],
  cuDeviceGetAttribute: ["out", "int", "int"],
  cuDeviceTotalMem_v2: ["out", "int"],
  cuDevicePrimaryCtxRetain: ["out", "int"],
  cuDevicePrimaryCtxRelease_v2: ["int"],
  cuCtxSetCurrent: ["handle"],
  cuCtxSynchronize: [],
  cuModuleLoadDataEx: ["out", "text", "uint", "out", "out"],
  cuModuleUnload: ["handle"],
  cuModuleGetFunction: ["out", "handle", "text"],
  cuFuncSetAttribute: ["handle", "int", "int"],
  cuLaunchKernel: ["handle", "uint", "uint", "uint", "uint", "uint", "uint", "uint", "handle", "handle", "handle"],
  cuStreamCreate: ["out", "uint"],
  cuStreamSynchronize: ["handle"],
  cuStreamWaitEvent: ["handle", "handle", "uint"],
  cuStreamDestroy_v2: ["handle"],
  cuStreamBeginCapture_v2: ["handle", "int"],
  cuStreamEndCapture: ["handle", "out"],
  cuGraphInstantiateWithFlags: ["out", "handle", "flags"],
  cuGraphLaunch: ["handle", "handle"],
  cuGraphExecDestroy: ["handle"],
  cuGraphDestroy: ["handle"],
  cuEventCreate: ["out", "uint"],
  cuEventRecord: ["handle", "handle"],
  cuEventQuery: ["handle"],
  cuEventSynchronize: ["handle"],
  // CUDA 13's header maps this to `_v2`, which drivers before 570 lack; they all keep the original.
  cuEventElapsedTime: ["out", "handle", "handle"],
  cuEventDestroy_v2: ["handle"],
  cuMemAlloc_v2: ["out", "size"],
  cuMemFree_v2: ["device"],
  cuMemAllocHost_v2: ["out", "size"],
  cuMemFreeHost: ["handle"],
  cuMemcpyHtoDAsync_v2: ["device", "handle", "size", "handle"],
  cuMemcpyDtoHAsync_v2: ["handle", "device", "size", "handle"],
  cuMemcpyDtoDAsync_v2: ["device", "device", "size", "handle"],
  cuMemsetD8Async: ["device", "byte", "size", "handle"],
  // biome-ignore format: the map, its type, rank and address; its arrays; the interleave, swizzle, L2 promotion and fill
  cuTensorMapEncodeTiled: ["handle", "int", "uint", "device", "out", "out", "out", "out", "int", "int", "int", "int"],
  // biome-ignore format: as above, with the corners, channels and pixels in place of the box
  cuTensorMapEncodeIm2col:
    ["handle", "int", "uint", "device", "out", "out", "out", "out", "uint", "uint", "out", "int", "int", "int", "int"],
} as const;

/** The symbols that drivers before 525 lack. Everything else works on such a driver. */
const RECENT: readonly string[] = ["cuTensorMapEncodeTiled", "cuTensorMapEncodeIm2col"];

export type SymbolName = keyof typeof SIGNATURES;

type Argument<T> = T extends "out" ? ArrayBufferView : T extends "text" ? string : number;
type Arguments<T> = { -readonly [K in keyof T]: Argument<T[K]> };

/** Each returns a `CUresult`. */
export type Symbols = { readonly [N in SymbolName]: (...args: Arguments<(typeof SIGNATURES)[N]>) => number };

/** Where to look for the driver. `WARPSMITH_CUDA_LIBRARY` names one file instead. */
export function libraryNames(platform: string = process.platform): string[] {
  if (process.env.WARPSMITH_CUDA_LIBRARY) return [process.env.WARPSMITH_CUDA_LIBRARY];
  if (platform === "win32") return ["nvcuda.dll"];
  return platform === "linux" ? ["libcuda.so.1", "/usr/lib/wsl/lib/libcuda.so.1"] : [];
}

type NativeCall = (...args: unknown[]) => number;

function bindAll(name: string): Symbols {
  const library = koffi().load(name);
  const bind = (symbol: string, types: readonly (keyof typeof TYPES)[]): NativeCall => {
    const parameters = types.map((type) => TYPES[type]);
    try {
      return library.func(symbol, "int", parameters);
    } catch (cause) {
      if (!RECENT.includes(symbol)) throw cause;
      return () => fail("UNSUPPORTED", `the NVIDIA driver has no ${symbol}; update the driver`, { cause });
    }
  };
  return mapValues(SIGNATURES, (types, symbol) => bind(symbol, types));
}

/**
 * Each library's symbols, or why it has none. A failure is cached too, since any use of koffi's loader is unsafe in a
 * worker that may be terminated.
 */
const loaded = new Map<string, Symbols | string>();

function tryLibrary(name: string): Symbols | string {
  try {
    return bindAll(name);
  } catch (error) {
    return messageOf(error).split("\n")[0];
  }
}

export function loadSymbols(libraries: readonly string[] = libraryNames()): Symbols {
  const problems: string[] = [];
  for (const name of libraries) {
    const found = remember(loaded, name, tryLibrary);
    if (typeof found !== "string") return found;
    problems.push(found);
  }
  return fail("NO_DEVICE", `no NVIDIA driver was found (${problems[0] ?? `there is none for ${process.platform}`})`);
}

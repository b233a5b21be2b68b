import type * as WasmEmitter from "../compiler/host/wasm/emitter.js";
import { lazy } from "../core/collections.js";
import { loadEntry } from "../core/package.js";
import type * as Cuda from "./cuda/backend.js";
import type * as Emulator from "./emulator/index.js";

export const emulator: () => typeof Emulator = lazy(() => loadEntry("backends/emulator/index"));
export const cuda: () => typeof Cuda = lazy(() => loadEntry("backends/cuda/backend"));
export const wasmEmitter: () => typeof WasmEmitter = lazy(() => loadEntry("compiler/host/wasm/emitter"));

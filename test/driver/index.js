// Loads the test driver, with the emulator behind it, and points the CUDA device at it.
import koffi from "koffi";
import { EmulatorBackend } from "#internal/backends";
import {
  archOf,
  byteSize,
  packVariables,
  parsePtx,
  staticSharedBytes,
  TARGETS,
  targetForArch,
} from "#internal/compiler";
import { buildTestDriver, LIBRARY } from "./build.js";

const RESULTS = { "out-of-bounds": 700, misaligned: 716 };
const LAUNCH_FAILED = 719;
const WINDOW = 2 ** 32;

const viewOf = (address, bytes) => new Uint8Array(koffi.view(BigInt(address), bytes));

function resultOf(work) {
  try {
    work();
    return 0;
  } catch (error) {
    console.error(`test driver: ${error.message}`);
    return RESULTS[error.kind] ?? LAUNCH_FAILED;
  }
}

/** Reads a `MapFields`. */
function layoutAndAddressOf(fields) {
  const [address, elementBytes, rank, swizzle, pixels, ...lists] = new Float64Array(viewOf(fields, 8 * 35).buffer);
  const list = (index, from, to) => lists.slice(5 * index + from, 5 * index + to);
  const dtype = { 1: "u8", 2: "f16", 4: "f32", 8: "f64" }[elementBytes];
  const layout = { dtype, dims: list(0, 0, rank), strideBytes: list(1, 0, rank - 1), box: list(2, 0, rank), swizzle };
  const im2col = { lower: list(4, 0, rank - 2), upper: list(5, 0, rank - 2), strides: list(3, 1, rank - 1) };
  return [pixels ? { ...layout, box: [layout.box[0], pixels], im2col } : layout, address];
}

function callbacksFor(target, arch) {
  const backend = new EmulatorBackend(target);
  const modules = [];
  const launchers = [];
  const place = (address) => [{ address: address - (address % WINDOW) }, address % WINDOW];
  return {
    allocate: ["uint64_t", ["size_t"], (size) => backend.allocate(size).address],
    release: ["void", ["uint64_t"], (address) => backend.free({ address })],
    copy: [
      "void",
      ["uint64_t", "uintptr_t", "size_t", "int"],
      (device, host, size, toDevice) =>
        toDevice
          ? backend.write(...place(device), viewOf(host, size))
          : viewOf(host, size).set(backend.readSync(...place(device), size)),
    ],
    fill: [
      "void",
      ["uint64_t", "int", "size_t"],
      (device, value, size) => backend.write(...place(device), new Uint8Array(size).fill(value)),
    ],
    load: [
      "int",
      ["const char *", "uintptr_t", "size_t"],
      (ptx, log, logSize) => {
        try {
          const module = parsePtx(ptx);
          if (archOf(module.target) > arch) throw new Error(`the GPU is older than ${module.target}`);
          return modules.push({ module, launcherOf: backend.load(ptx) }) - 1;
        } catch (error) {
          if (logSize > 0)
            viewOf(log, logSize).set(Buffer.from(`ptxas fatal: ${error.message}`.slice(0, logSize / 4).concat("\0")));
          return -1;
        }
      },
    ],
    find: [
      "int",
      ["int", "const char *", "uintptr_t"],
      (id, name, sizes) => {
        const { module, launcherOf } = modules[id];
        const entry = module.entries.find((it) => it.name === name);
        if (!entry) return -1;
        const { offsets, bytes } = packVariables(entry.params);
        const places = entry.params.flatMap((param, i) => [offsets[i], byteSize(param)]);
        const facts = [staticSharedBytes(module, entry), bytes, offsets.length, ...places];
        new Int32Array(viewOf(sizes, 4 * facts.length).buffer).set(facts);
        return launchers.push(launcherOf(name)) - 1;
      },
    ],
    launch: [
      "int",
      ["int", "uintptr_t", "uintptr_t", "size_t", "int"],
      (id, shape, params, size, stream) => {
        const numbers = [...new Uint32Array(viewOf(shape, 28).buffer)];
        const launchShape = { grid: numbers.slice(0, 3), block: numbers.slice(3, 6), sharedBytes: numbers[6] };
        return resultOf(() => launchers[id](launchShape, size ? viewOf(params, size) : new Uint8Array(), stream));
      },
    ],
    copyWithin: ["int", ["uint64_t", "uint64_t", "size_t", "int"], (...args) => resultOf(() => backend.copy(...args))],
    wait: ["void", ["int", "int"], (stream, on) => backend.prepareWait(stream, on)()],
    nanoseconds: ["uint64_t", [], () => process.hrtime.bigint()],
    encode: [
      "void",
      ["uintptr_t", "uintptr_t"],
      (map, fields) => backend.encodeTensorMap(...layoutAndAddressOf(fields), viewOf(map, 128)),
    ],
  };
}

let installed;

/** Once per process. Gives `{ skip }` with the reason if the driver cannot be built. */
export function installTestDriver({
  count = 1,
  arch = 90,
  version = 13000,
  newestIsa = 90,
  memoryBytes = 2 ** 30,
} = {}) {
  if (installed) return installed;
  const skip = buildTestDriver();
  if (skip) return { skip };
  const library = koffi.load(LIBRARY);
  const target = targetForArch(arch) ?? TARGETS.sm_75;
  const pointers = BigUint64Array.from(Object.values(callbacksFor(target, arch)), ([result, parameters, callback]) =>
    koffi.register(callback, koffi.pointer(koffi.proto(result, parameters))),
  );
  const gpu = new Int32Array(8);
  gpu.set([count, arch, target.multiprocessors, target.sharedBytes, version, newestIsa]);
  new BigUint64Array(gpu.buffer)[3] = BigInt(memoryBytes);
  library.func("void test_driver_connect(void *, void *)")(pointers, gpu);
  process.env.WARPSMITH_CUDA_LIBRARY = LIBRARY;
  installed = {
    misuse: library.func("const char *test_driver_misuse()"),
    liveObjects: library.func("int test_driver_live_objects()"),
    graphLaunches: library.func("int test_driver_graph_launches()"),
    dropLaunches: library.func("void test_driver_drop_launches()"),
    stayBusy: library.func("void test_driver_stay_busy(int)"),
    queries: library.func("int test_driver_queries()"),
    failNext: library.func("void test_driver_fail_next(const char *, int)"),
    setCurrent: library.func("int cuCtxSetCurrent(uintptr_t)"),
  };
  return installed;
}

// The entry points of the build, as paths under `src`.

/** What users import. `package.json` lists the same under `exports`. */
export const PUBLIC = {
  warpsmith: "index",
  "warpsmith/kernel": "kernel",
  "warpsmith/io": "io/index",
  "warpsmith/onnx": "onnx/index",
};

/** Entries whose exports are also their default export, as those of the CommonJS package that they stand in for are. */
export const WITH_DEFAULT = ["onnx/index"];

/**
 * Files of re-exports whose functions are loaded at their first call, where a public entry re-exports them. The lines
 * that name files of one folder make a family, which is loaded as a whole.
 */
export const LAZY = ["ops/registry", "graph/index"];

/** What `loadEntry` may be asked for. */
export const ON_DEMAND = [
  "backends/cuda/backend",
  "backends/emulator/index",
  "compiler/host/wasm/emitter",
  "runtime/tuning/tune",
];

export const COMMAND = "cli/main";

/** `warpsmith/transformers`, which exports nothing. `import` has more to do than `require`, and calls the installer. */
export const TRANSFORMERS = { entry: "transformers/index", installer: "transformers/install" };

/** Loading one of these runs it, so each stays in a file of its own. */
export const PROGRAMS = [COMMAND, TRANSFORMERS.entry, "backends/cpu/worker", "backends/cuda/waiter-thread"];

/**
 * Chunks, by the entry that needs them. Each holds all that its entry needs and the earlier ones lack, since every file
 * costs time at start-up.
 */
export const FOUNDATIONS = { worker: "backends/cpu/worker", runtime: "index", map: "families/elementwise" };

const assert = require("node:assert/strict");
const { add, openDevice } = require("warpsmith");

const x = openDevice("cpu").tensor([1, 2], { shape: [2] });
assert.deepEqual([...add(x, x).readSync()], [2, 4]);
assert.equal(require("warpsmith/kernel").f32.bits, 32);
assert.rejects(require("warpsmith/io").loadGguf(x.device, "missing.gguf"), { name: "WarpsmithError" });
assert.rejects(require("warpsmith/onnx").InferenceSession.create(Uint8Array.of(8, 1)), { message: /no graph/ });
assert.throws(() => require("warpsmith/transformers"), { name: "WarpsmithError", message: /Install @huggingface/ });
assert.rejects(import("warpsmith/transformers"), { name: "WarpsmithError", message: /Install @huggingface/ });
import("warpsmith").then((imported) => assert.equal(imported.openDevice, openDevice));

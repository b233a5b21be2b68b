const assert = require("node:assert/strict");
const { add, openDevice } = require("warpsmith");

const x = openDevice("cpu").tensor([1, 2], { shape: [2] });
assert.deepEqual([...add(x, x).readSync()], [2, 4]);
assert.equal(require("warpsmith/kernel").f32.bits, 32);
assert.rejects(require("warpsmith/io").loadGguf(x.device, "missing.gguf"), { name: "WarpsmithError" });
assert.rejects(require("warpsmith/onnx").InferenceSession.create(Uint8Array.of(8, 1)), { message: /no graph/ });
import("warpsmith").then((imported) => assert.equal(imported.openDevice, openDevice));

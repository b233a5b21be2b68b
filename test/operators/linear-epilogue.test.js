// `linear`'s batch norm and residual. test/models/linear-epilogue.js takes every kind of weight through every algorithm.
import { test } from "node:test";
import { linear } from "warpsmith";
import { onEachDevice } from "../support/devices.js";
import { checkLinear, KINDS } from "../support/linear-epilogue.js";
import { assertThrows, checkProperty, seed, upTo } from "../support/tensors.js";

onEachDevice("linear's epilogue", (device) => {
  test("agrees with the reference", () =>
    checkProperty(device, 1, { kind: upTo(0, KINDS.length - 1), seed }, (drawn) =>
      checkLinear(device, KINDS[drawn.kind], drawn.seed),
    ));

  test("refuses a residual that does not broadcast to the result", () =>
    device.scope(() => {
      const [x, weight] = [2, 3].map((rows) => device.zeros({ shape: [rows, 4] }));
      assertThrows(() => linear(x, weight, { residual: x }), "INVALID_SHAPE", /residual/);
    }));
});

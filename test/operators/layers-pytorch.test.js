// The layer operators and their gradients against PyTorch's, from test/fixtures/make_layers.py.
import { join } from "node:path";
import fc from "fast-check";
import * as warpsmith from "warpsmith";
import { loadSafetensors } from "warpsmith/io";
import { Dense } from "../support/arrays.js";
import { onEachDevice } from "../support/devices.js";
import { assertClose, checkProperty, placed, placement, TOLERANCES } from "../support/tensors.js";
import { ROOT } from "../support/tools.js";
import { takingTurns } from "../support/turns.js";

const operators = new Map(Object.entries(warpsmith));
const reader = warpsmith.openDevice("emulator");
const { tensors, metadata } = await loadSafetensors(reader, join(ROOT, "test/fixtures/layers.safetensors"));
const stored = new Map(
  [...tensors].map(([name, it]) => [name, { isIndex: it.dtype === "i32", dense: new Dense(it.shape, it.readSync()) }]),
);
reader.dispose();

function withTensors(value, make) {
  if (Array.isArray(value)) return value.map((item) => withTensors(item, make));
  if (typeof value !== "object") return value;
  if (value.tensor) return make(stored.get(value.tensor));
  return Object.fromEntries(Object.entries(value).map(([key, item]) => [key, withTensors(item, make)]));
}

const nextDevice = takingTurns();

onEachDevice("layers against PyTorch", (device) => {
  const testInTurn = nextDevice();

  for (const [index, { operator, args, results }] of JSON.parse(metadata.cases).entries()) {
    testInTurn(`${operator} (case ${index})`, () => {
      const dtypes = fc.constantFrom("f64", "f32", "f16", "bf16");
      checkProperty(
        device,
        1,
        { choices: fc.array(fc.tuple(dtypes, placement), { minLength: 23, maxLength: 23 }) },
        ({ choices }) => {
          // Every test starts from the same seed, so the cases take turns among the choices.
          const [dtype, where] = choices[index % choices.length];
          const given = withTensors(args, ({ isIndex, dense }) => {
            const tensor = isIndex
              ? device.empty({ shape: dense.shape, dtype: "i32" })
              : placed(device, dense.shape, dtype, where);
            tensor.write(dense.values);
            return tensor;
          });
          const got = operators.get(operator)(...given);
          const want = withTensors(results, ({ dense }) => dense);
          if (want instanceof Dense) return assertClose(got, want);
          // Running statistics are updated among the options.
          for (const [key, values] of Object.entries(want))
            assertClose(got[key] ?? given.at(-1)[key], values, key === "indices" ? 0 : TOLERANCES[dtype]);
        },
      );
    });
  }
});

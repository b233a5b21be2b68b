// The formats by their definitions, in f64, and the fixture that test/fixtures/make_quantizers.py makes.
import { join } from "node:path";
import fc from "fast-check";
import { openDevice } from "warpsmith";
import { loadSafetensors } from "warpsmith/io";
import { Dense } from "./arrays.js";
import { placed } from "./tensors.js";
import { ROOT } from "./tools.js";

const reader = openDevice("emulator");
const file = await loadSafetensors(reader, join(ROOT, "test/fixtures/quantizers.safetensors"));
const stored = [...file.tensors].map(([name, it]) => [name, it.dtype, new Dense(it.shape, it.readSync())]);
reader.dispose();

/** The options, apart from tensors, of each packed weight. */
export const CHECKPOINTS = JSON.parse(file.metadata.weights);

/** The arrays of one case, each with a method that puts it on a device. */
export function fixture(name) {
  const own = stored.filter(([key]) => key.startsWith(`${name}.`));
  return Object.fromEntries(
    own.map(([key, usual, { shape, values }]) => {
      const on = (device, dtype = usual, where = "contiguous") => {
        // `placed` fills with NaN, which integers cannot hold.
        const integers = (size) => device.zeros({ shape: size, dtype });
        const tensor = !/^[iu]/.test(dtype)
          ? placed(device, shape, dtype, where)
          : where === "contiguous"
            ? integers(shape)
            : integers([...shape.toReversed(), 2])
                .slice(-1, 1, 2)
                .reshape(shape.toReversed())
                .permute([...shape.keys()].toReversed());
        tensor.write(values);
        return tensor;
      };
      return [key.slice(name.length + 1), { shape, values: Array.from(values), on }];
    }),
  );
}

/** Every test on a device draws from one seed. This makes the `index`th draw differently from the others. */
export const varied = (index, arbitraries) => ({
  skipped: fc.array(fc.nat(), { minLength: index, maxLength: index }),
  ...arbitraries,
});

/** Compiling takes most of these tests' time, so the default run leaves their sweeps to one GPU and the CPU. */
export const sweeps = (device) =>
  Boolean(process.env.WARPSMITH_TEST_DEVICES) ||
  device.kind === "cpu" ||
  (device.kind === "emulator" && device.info.target === "sm_80");

export const nibbles = (bytes) => Array.from(bytes).flatMap((byte) => [byte & 15, byte >> 4]);
export const isPacked = (format) => format.endsWith("4");

const integers = (first, count) => Array.from({ length: count }, (_, i) => first + i);
const finite = (name) => fixture(name).values.values.filter(Number.isFinite);
/** In the order of the codes, where there are 16. */
export const LEVELS = {
  int8: integers(-128, 256),
  int4: integers(0, 16),
  e4m3: finite("e4m3"),
  e5m2: finite("e5m2"),
  mxfp4: finite("e2m1"),
  nvfp4: finite("e2m1"),
  nf4: fixture("nf4").levels.values,
};

/** The number of the block that each element is in. */
export function blockNumbers(shape, { axis, block }) {
  const given = block === undefined ? shape.map((size, i) => (i === axis ? 1 : size)) : [block].flat();
  const sizes = [...shape.slice(given.length).fill(1), ...given];
  return Dense.from(shape, (index) =>
    index.reduce((flat, i, at) => flat * Math.ceil(shape[at] / sizes[at]) + Math.floor(i / sizes[at]), 0),
  ).values;
}

/** Each element's level, and its block's scale and zero point. */
export function unpack(quantized) {
  const { format, codes, scale, zeroPoint, globalScale } = quantized;
  const shape = isPacked(format) ? codes.shape.with(-1, 2 * codes.shape.at(-1)) : codes.shape;
  const levels = isPacked(format) ? nibbles(codes.readSync()).map((code) => LEVELS[format][code]) : codes.readSync();
  const blocks = blockNumbers(shape, quantized);
  const zeros = zeroPoint?.readSync();
  const factor = globalScale?.readSync()[0];
  const scales = Array.from(scale.readSync(), (it) => (format === "mxfp4" ? 2 ** (it - 127) : it * (factor ?? 1)));
  const zeroOf = (block) => zeros?.[block] ?? (format === "int4" ? 8 : 0);
  const values = Dense.from(shape, (_, i) => (levels[i] - zeroOf(blocks[i])) * scales[blocks[i]]);
  return { levels, blocks, scales, zeroOf, values };
}

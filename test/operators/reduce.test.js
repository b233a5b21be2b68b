import assert from "node:assert/strict";
import { test } from "node:test";
import fc from "fast-check";
import { concat, cumsum, gather, openDevice, pad, reduce } from "warpsmith";
import { Dense, forEachIndex } from "../support/arrays.js";
import { onMostDevices } from "../support/devices.js";
import {
  assertClose,
  assertThrows,
  checkProperty,
  placed,
  placement,
  realDType,
  sampler,
  seed,
  size,
} from "../support/tensors.js";
import { list, pytorch, shareOf, tensorsOn, upload } from "../support/training.js";

const sum = (values) => values.reduce((a, b) => a + b, 0);
const variance = (values) => {
  const mean = sum(values) / values.length;
  return sum(values.map((it) => (it - mean) ** 2)) / (values.length - 1);
};
const REDUCTIONS = {
  sum,
  mean: (values) => sum(values) / values.length,
  prod: (values) => values.reduce((a, b) => a * b, 1),
  max: (values) => values.reduce((a, b) => Math.max(a, b)),
  min: (values) => values.reduce((a, b) => Math.min(a, b)),
  norm: (values) => Math.sqrt(sum(values.map((it) => it * it))),
  variance,
  std: (values) => Math.sqrt(variance(values)),
  logSumExp: (values) => Math.log(sum(values.map(Math.exp))),
};

function reduced(x, axes, keepAxes, combine) {
  const kept = x.shape.map((extent, axis) => (axes.includes(axis) ? 1 : extent));
  const places = Dense.from(kept, (_, flat) => flat);
  const groups = Array.from(places.values, () => []);
  forEachIndex(x.shape, (index, flat) => groups[places.at(index)].push(x.values[flat]));
  return new Dense(keepAxes ? kept : kept.filter((_, axis) => !axes.includes(axis)), groups.map(combine));
}

function runningSums(x, axis) {
  const sums = new Dense(x.shape, x.values);
  const step = x.shape.slice(axis + 1).reduce((a, b) => a * b, 1);
  forEachIndex(x.shape, (index, flat) => {
    if (index[axis] > 0) sums.values[flat] += sums.values[flat - step];
  });
  return sums;
}

const shape = fc.oneof(
  fc.array(size(9), { minLength: 1, maxLength: 4 }),
  fc.tuple(size(3), size(2600)),
  fc.tuple(size(1300), size(9)),
);
const NAN = Number.NaN;

onMostDevices("reductions and shaping", (device) => {
  const t = tensorsOn(device);
  const typed = (tensor) => [tensor.dtype, ...list(tensor)];

  test("reduce over any axes of any view", () => {
    const drawn = {
      seed,
      shape,
      dtype: realDType,
      x: placement,
      out: placement,
      picks: fc.nat(15),
      keepAxes: fc.boolean(),
      name: fc.constantFrom(...Object.keys(REDUCTIONS)),
    };
    checkProperty(device, device.kind === "cpu" ? 12 : 5, drawn, (it) => {
      const draw = it.name === "prod" ? (u) => 1 + u / 100 : (u) => u + 0.5;
      const x = sampler(device, it.seed)(it.shape, it.dtype, it.x, draw);
      const axes = [...it.shape.keys()].filter((axis) => !((it.picks >> axis) & 1)).reverse();
      const want = reduced(x.dense, axes, it.keepAxes, REDUCTIONS[it.name]);
      assertClose(
        reduce(x.tensor, it.name, { axes, keepAxes: it.keepAxes, out: placed(device, want.shape, it.dtype, it.out) }),
        want,
      );
    });
  });

  test("long sums are cut into parts, and kept in f32", () => {
    for (const [sizes, axes] of shareOf(device, [
      [[70000], [0]],
      [[3000, 8], [0]],
      [
        [40, 2, 900],
        [0, 2],
      ],
      [[2, 2050, 3], [1]],
    ])) {
      const x = sampler(device, 1)(sizes, "f16", "contiguous", (u) => 2 + u);
      const want = reduced(x.dense, axes, false, REDUCTIONS.mean);
      assertClose(reduce(x.tensor, "mean", { axes, out: device.empty({ shape: want.shape }) }), want, 1e-6);
    }
  });

  test("special values, integers and empty axes", () => {
    const empty = device.zeros({ shape: [2, 0] });
    const truths = t(
      [
        [true, false],
        [true, true],
        [false, false],
      ],
      "bool",
    );
    for (const [call, want] of shareOf(device, [
      [
        () =>
          reduce(
            t([
              [1, NAN, 3],
              [-Infinity, -Infinity, -Infinity],
            ]),
            "max",
            { axes: -1 },
          ),
        ["f32", NAN, -Infinity],
      ],
      [
        () =>
          reduce(
            t([
              [NAN, 2],
              [1, 3],
            ]),
            "min",
            { axes: 0 },
          ),
        ["f32", NAN, 2],
      ],
      [
        () =>
          reduce(
            t([
              [1000, -Infinity],
              [-Infinity, -Infinity],
              [Infinity, 0],
            ]),
            "logSumExp",
            { axes: 1 },
          ),
        ["f32", 1000, -Infinity, Infinity],
      ],
      [() => reduce(t([1e6 + 1, 1e6 + 3]), "variance", { correction: 0 }), ["f32", 1]],
      [() => reduce(t(5), "variance", { axes: 0 }), ["f32", NAN]],
      [() => reduce(empty, "sum", { axes: 1 }), ["f32", 0, 0]],
      [() => reduce(empty, "mean"), ["f32", NAN]],
      [() => reduce(empty, "all"), ["bool", 1]],
      [() => reduce(empty, "logSumExp"), ["f32", -Infinity]],
      [() => reduce(empty, "max", { axes: 0 }), ["f32"]],
      [() => reduce(truths, "any", { axes: 1 }), ["bool", 1, 1, 0]],
      [() => reduce(truths, "all", { axes: 1 }), ["bool", 0, 1, 0]],
      [() => reduce(truths, "sum"), ["i32", 3]],
      [() => reduce(truths, "mean"), ["f32", 0.5]],
      [() => reduce(t([2 ** 30 + 1, 2], "i32"), "sum"), ["i32", 2 ** 30 + 3]],
      [() => reduce(t([2 ** 31 - 1, 3], "i32"), "sum", { out: t(0, "f64") }), ["f64", 2 ** 31 + 2]],
      [() => reduce(t([-100, -7, -128], "i8"), "max"), ["i8", -7]],
      [() => reduce(t([2 ** 32 - 1, 2 ** 31], "u32"), "min"), ["u32", 2 ** 31]],
      [() => reduce(t([200, 200], "u8"), "prod"), ["i32", 40000]],
      [() => cumsum(truths, { axis: 0 }), ["i32", 1, 0, 2, 1, 2, 1]],
      [() => cumsum(t([1, Infinity, 1, -Infinity])), ["f32", 1, Infinity, Infinity, NAN]],
      [() => cumsum(empty), ["f32"]],
      [() => cumsum(t(3)), ["f32", 3]],
    ]))
      assert.deepEqual(typed(call()), want, String(call));
  });

  test("cumsum along any axis of any view, in place too", () => {
    checkProperty(
      device,
      device.kind === "cpu" ? 8 : 3,
      { seed, shape, dtype: realDType, x: placement, out: placement, axis: fc.nat(), inPlace: fc.boolean() },
      (it) => {
        const x = sampler(device, it.seed)(it.shape, it.dtype, it.x);
        const axis = it.axis % it.shape.length;
        assertClose(
          cumsum(x.tensor, { axis, out: it.inPlace ? x.tensor : placed(device, it.shape, it.dtype, it.out) }),
          runningSums(x.dense, axis),
        );
      },
    );
    for (const dtype of shareOf(device, ["f32", "i32", "f64"])) {
      const x = Dense.from([2, 4700], (_, flat) => (flat % 7) - 2);
      assertClose(cumsum(device.tensor(x.values, { shape: x.shape, dtype })), runningSums(x, 1), 0);
    }
  });

  test("cumsum down long columns cuts them into segments", () => {
    const x = Dense.from([300, 3], (_, flat) => (flat % 7) - 2);
    const tensor = device.tensor(x.values, { shape: x.shape });
    assertClose(cumsum(tensor, { axis: 0, out: tensor }), runningSums(x, 0), 0);
  });

  test("pad crops in every mode", () => {
    const x = t([1, 2, 3, 4, 5]);
    for (const [mode, border] of Object.entries({ reflect: [3, 2], replicate: [1, 1], circular: [3, 4] }))
      assert.deepEqual(list(pad(x, { padding: [[2, -1]], mode })), [...border, 1, 2, 3, 4], mode);
    assertThrows(() => pad(x, { padding: [[2, -3]], mode: "reflect" }), "INVALID_ARGUMENT", /axis that keeps 2/);
  });

  test("concat joins any views, and promotes dtypes", () => {
    checkProperty(
      device,
      2,
      {
        seed,
        dtype: realDType,
        places: fc.tuple(placement, placement, placement),
        axis: fc.nat(2),
        sizes: fc.tuple(size(9), size(9, 0)),
      },
      (it) => {
        const sample = sampler(device, it.seed);
        const base = [2, 3, 8];
        const parts = it.sizes.map((extent, i) => sample(base.with(it.axis, extent), it.dtype, it.places[i]));
        const want = Dense.from(base.with(it.axis, sum(it.sizes)), (index) =>
          index[it.axis] < it.sizes[0]
            ? parts[0].dense.at(index)
            : parts[1].dense.at(index.with(it.axis, index[it.axis] - it.sizes[0])),
        );
        assertClose(
          concat(
            parts.map(({ tensor }) => tensor),
            { axis: it.axis - 3, out: placed(device, want.shape, it.dtype, it.places[2]) },
          ),
          want,
          0,
        );
      },
    );
    assert.deepEqual(typed(concat([t([1], "i32"), t([]), t([0.5])])), ["f32", 1, 0.5]);
  });

  test("pad in each mode is PyTorch's", () => {
    for (const mode of shareOf(device, ["constant", "reflect", "replicate", "circular"])) {
      const options =
        mode === "constant"
          ? {
              padding: [
                [2, 1],
                [-1, 3],
              ],
              value: -7,
            }
          : {
              padding: [
                [2, 1],
                [0, 3],
              ],
              mode,
            };
      const want = pytorch(`pad.${mode}`);
      for (const out of [undefined, placed(device, want.shape, "f32", "padded-channels-last")])
        assertClose(pad(upload(device, "pad.x"), { ...options, out }), want, 0);
    }
    assert.deepEqual(typed(pad(t([], "i32"), { padding: [1], value: 2 ** 31 - 1 })), ["i32", 2 ** 31 - 1, 2 ** 31 - 1]);
  });

  test("gather picks elements or slices, and on request gives zero for a stray index", () => {
    checkProperty(
      device,
      4,
      { seed, dtype: realDType, x: placement, out: placement, axis: fc.nat(2), count: size(200), isList: fc.boolean() },
      (it) => {
        const x = sampler(device, it.seed)([3, 5, 4], it.dtype, it.x);
        const limit = x.dense.shape[it.axis];
        const picks = Dense.from(
          it.isList ? [it.count] : [2, 5, 3].with(it.axis, it.count),
          (_, flat) => ((flat * 5 + (flat >> 2)) % (limit + 2)) - 1,
        );
        const want = Dense.from(it.isList ? x.dense.shape.with(it.axis, it.count) : picks.shape, (index, flat) => {
          const pick = picks.values[it.isList ? index[it.axis] : flat];
          return pick >= 0 && pick < limit ? x.dense.at(index.with(it.axis, pick)) : 0;
        });
        const indices = device.tensor(picks.values, { shape: picks.shape, dtype: "i32" });
        assertClose(
          gather(x.tensor, indices, {
            axis: it.axis,
            outOfRange: "zero",
            out: placed(device, want.shape, it.dtype, it.out),
          }),
          want,
          0,
        );
      },
    );
    for (const [dtype, columns] of [
      ["f16", 40],
      ["f64", 11],
    ]) {
      const x = sampler(device, 1)([3, columns], dtype, "padded");
      const want = Dense.from([3, columns], ([row, column]) => (row === 1 ? 0 : x.dense.at([2 - row, column])));
      assertClose(
        gather(x.tensor, t([2, 3, 0], "i32"), { outOfRange: "zero", out: placed(device, want.shape, dtype, "padded") }),
        want,
        0,
      );
    }
    assert.deepEqual(
      typed(gather(t([-5, 6], "i8"), t([1, 2 ** 32 - 1, 0], "u32"), { outOfRange: "zero", out: t([9, 9, 9]) })),
      ["f32", 6, 0, -5],
    );
  });

  test("bad input is refused by name", () => {
    const z = (...sizes) => device.zeros({ shape: sizes });
    const ids = (...sizes) => device.zeros({ shape: sizes, dtype: "i32" });
    for (const [call, code, message] of [
      [() => reduce(z(2), "median"), "INVALID_ARGUMENT", /^reduce: reduction must be one of/],
      [() => reduce(z(2, 2), "sum", { axes: [1, -1] }), "INVALID_ARGUMENT", /twice/],
      [() => reduce(z(2), "sum", { axes: 1 }), "INVALID_ARGUMENT", /axes must be an integer from -1 to 0/],
      [() => reduce(z(2, 0), "max"), "INVALID_SHAPE", /max of no elements/],
      [() => reduce(z(2), "sum", { correction: 0 }), "INVALID_ARGUMENT", /correction is for/],
      [() => reduce(z(2), "sum", { out: z(1) }), "INVALID_SHAPE", /out must be \[\]/],
      [() => cumsum(z(2), { axis: 1 }), "INVALID_ARGUMENT", /^cumsum: axis/],
      [() => concat([]), "INVALID_ARGUMENT", /^concat: tensors must be a tensor or hold one/],
      [() => concat([z(2), 1]), "INVALID_ARGUMENT", /tensors\[1\] must be a tensor/],
      [() => concat([z(2, 2), z(2, 3)]), "INVALID_SHAPE", /tensors\[1\] is \[2, 3\]/],
      [() => pad(z(2), { padding: [1, 1] }), "INVALID_ARGUMENT", /up to 1 axes/],
      [
        () => pad(z(2), { padding: [2], mode: "reflect" }),
        "INVALID_ARGUMENT",
        /padding\[0\], for "reflect" .* from 0 to 1/,
      ],
      [() => pad(z(3), { padding: [-2] }), "INVALID_ARGUMENT", /crops more/],
      [() => pad(z(3), { padding: [1], mode: "circular", value: 1 }), "INVALID_ARGUMENT", /value is for/],
      [() => pad(ids(3), { padding: [1], value: 0.5 }), "INVALID_ARGUMENT", /that i32 can hold/],
      [() => gather(z(2), z(2)), "INVALID_ARGUMENT", /indices is f32/],
      [() => gather(z(2, 2), ids(1, 3)), "INVALID_SHAPE", /no larger than x/],
      [() => gather(z(0), ids(1)), "INVALID_SHAPE", /nothing to pick/],
    ])
      assertThrows(call, code, message);
  });

  test("the moments of 32-bit integers keep their low bits", () => {
    const of = (values, dtype, reduction) =>
      reduce(device.tensor(values, { shape: [3], dtype }), reduction).readSync()[0];
    assert.equal(of([2 ** 30 + 3, -(2 ** 30), 0], "i32", "mean"), 1);
    assert.equal(of([2 ** 30, 2 ** 30 + 2, 2 ** 30 + 4], "i32", "variance"), 4);
    assert.equal(of([2 ** 31, 2 ** 31 + 2, 2 ** 31 + 4], "u32", "std"), 2);
  });
});

test("cumsum down the columns of a matrix fills a GPU", async () => {
  const device = openDevice("emulator", { target: "sm_90a", execute: false });
  const launches = await device.record(() => cumsum(device.empty({ shape: [4096, 4096] }), { axis: 0 }));
  assert.ok(launches.at(-1).grid[0] >= 4 * 132);
  device.dispose();
});

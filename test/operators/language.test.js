// Users' own kernels, on every device.
import assert from "node:assert/strict";
import { test } from "node:test";
import * as k from "warpsmith/kernel";
import { Dense } from "../support/arrays.js";
import { onEachDevice } from "../support/devices.js";
import { referenceProduct } from "../support/product.js";
import { assertClose, assertValuesClose, randomSource, sampler } from "../support/tensors.js";

const { block, f32, f64, i32, input, kernel, output, range, thread, u32, warp } = k;
const ARRAYS = {
  i8: Int8Array,
  u8: Uint8Array,
  i16: Int16Array,
  u16: Uint16Array,
  i32: Int32Array,
  u32: Uint32Array,
  i64: BigInt64Array,
  u64: BigUint64Array,
  f32: Float32Array,
  f64: Float64Array,
};

onEachDevice("the kernel language", (device) => {
  /** Runs one thread per element of the columns, and gives each result of `body` as an array. */
  async function perThread(type, columns, count, body) {
    const Stored = ARRAYS[type.name];
    const threads = columns[0].length;
    const [from, to] = [columns.length, count].map((rows) => device.alloc(rows * threads * Stored.BYTES_PER_ELEMENT));
    from.write(new Uint8Array(Stored.from(columns.flat()).buffer));
    const each = kernel({ name: "each", threads, params: { from: input(type), to: output(type) } }, (p) => {
      const results = body(...columns.map((_, i) => p.from.at(i * threads).load(thread.x)));
      for (const [i, result] of results.entries()) p.to.at(i * threads).store(thread.x, result);
    });
    device.launch(each, { grid: 1 }, { from, to });
    const all = [...new Stored((await to.read()).buffer)];
    return range(count).map((i) => all.slice(i * threads, (i + 1) * threads));
  }

  for (const type of [k.i8, k.u8, k.i16, k.u16, i32, u32, k.i64, k.u64]) {
    test(`${type.name} arithmetic wraps, at run time and when folded`, async () => {
      const wrap = (value) => (type.kind === "signed" ? BigInt.asIntN : BigInt.asUintN)(type.bits, value);
      const edges = [1n, 3n, 8n, -7n, 100n, 2n ** BigInt(type.bits - 1) - 1n, 0x123456789abcdefn].map(wrap);
      const left = edges.flatMap((a) => edges.map(() => a));
      const right = edges.flatMap(() => edges);
      const operations = [
        [(a, b) => a.add(b), (a, b) => a + b],
        [(a, b) => a.sub(b), (a, b) => a - b],
        [(a, b) => a.mul(b), (a, b) => a * b],
        [(a, b) => a.div(b), (a, b) => a / b],
        [(a, b) => a.rem(b), (a, b) => a % b],
        [(a, b) => a.min(b).xor(a.max(b).shl(1)), (a, b) => (a < b ? a ^ (b << 1n) : b ^ (a << 1n))],
        [(a, b) => a.and(b).or(a.shr(2).not()), (a, b) => (a & b) | ~(a >> 2n)],
        [
          (a, b) => a.le(b).xor(a.ne(b)).select(a.neg(), b.abs()),
          (a, b) => (a <= b !== (a !== b) ? -a : b < 0n ? -b : b),
        ],
        [(a) => a.to(k.i8).to(type), (a) => BigInt.asIntN(8, a)],
        [(a) => a.div(8).add(a.rem(8)), (a) => a / 8n + (a % 8n)],
      ];
      const stored = (values) => (type.bits === 64 ? values : values.map(Number));
      const results = await perThread(type, [left, right].map(stored), 2 * operations.length, (a, b) => [
        ...operations.map(([operation]) => operation(a, b)),
        ...operations.map(([operation]) => operation(type.of(edges[3]), type.of(edges[5]))),
      ]);
      for (const [i, [, exact]] of operations.entries()) {
        assert.deepEqual(results[i], stored(left.map((a, j) => wrap(exact(a, right[j])))), `operation ${i}`);
        assert.deepEqual(
          [results[operations.length + i][0]],
          stored([wrap(exact(edges[3], edges[5]))]),
          `folded operation ${i}`,
        );
      }
    });
  }

  test("division by a launch constant is exact over all of u32", () => {
    const dividends = [0, 1, 6, 7, 641, 2 ** 31 - 1, 2 ** 31, 2 ** 32 - 2, 2 ** 32 - 1];
    const divide = kernel(
      { name: "divide", threads: dividends.length, params: { x: output(u32), by: k.divisor } },
      ({ x, by }) => x.store(thread.x, x.load(thread.x).div(by)),
    );
    for (const by of [1, 2, 3, 7, 641, 65536, 2 ** 31 - 1, 2 ** 31 + 1, 2 ** 32 - 1]) {
      const x = device.tensor(dividends, { shape: [dividends.length], dtype: "u32" });
      device.launch(divide, { grid: 1 }, { x, by });
      assert.deepEqual(
        [...x.readSync()],
        dividends.map((n) => Math.floor(n / by)),
      );
    }
  });

  for (const [type, tolerance] of [
    [f32, 1e-6],
    [f64, 1e-15],
  ]) {
    test(`${type.name} functions`, async () => {
      const erf = (x) =>
        range(60).reduce(([sum, term], n) => [sum + term, (term * 2 * x * x) / (2 * n + 3)], [0, x])[0] *
        Math.exp(-x * x) *
        (2 / Math.sqrt(Math.PI));
      const positive = { sqrt: Math.sqrt, rsqrt: (x) => x ** -0.5, log: Math.log, log2: Math.log2 };
      const signed = {
        exp: Math.exp,
        exp2: (x) => 2 ** x,
        quickExp2: (x) => 2 ** x,
        tanh: Math.tanh,
        erf,
        floor: Math.floor,
        ceil: Math.ceil,
        trunc: Math.trunc,
        round: Math.round,
        ...(type === f32 && { sin: Math.sin, cos: Math.cos }),
      };
      const random = randomSource(1);
      for (const [functions, draw] of [
        [positive, () => 2 ** (8 * random())],
        [signed, () => 3 * random()],
      ]) {
        const values = range(96).map(() => Math.fround(draw()));
        const results = await perThread(type, [values], Object.keys(functions).length, (x) =>
          Object.keys(functions).map((name) => x[name]()),
        );
        for (const [i, exact] of Object.values(functions).entries())
          assertValuesClose(results[i], values.map(exact), tolerance);
      }
      const [logs, exps] = await perThread(type, [[0, -1, Infinity, -Infinity, Number.NaN]], 2, (x) => [
        x.log(),
        x.mul(1e4).exp(),
      ]);
      assert.deepEqual(
        [logs, exps],
        [
          [-Infinity, Number.NaN, Infinity, Number.NaN, Number.NaN],
          [1, 0, Infinity, 0, Number.NaN],
        ],
      );
    });
  }

  test("a loop ends even if its next step would wrap, and narrow integers count their own bits", async () => {
    const trips = (type, from, to, step) => {
      const count = k.variable(u32.of(0));
      k.loop({ from, to: k.variable(type.of(to)).get(), step }, () => count.update((n) => n.add(1)));
      return count.get();
    };
    const results = await perThread(u32, [[0x80]], 7, (x) => [
      trips(k.u8, 0, 255, 2),
      trips(u32, 0, 4e9, 2 ** 30),
      trips(u32, 0, 3, 8),
      trips(k.i8, -128, 127, 100),
      trips(k.i8, -128, -127, 5),
      x.to(k.i8).countOnes(),
      x.to(k.u16).countLeadingZeros(),
    ]);
    assert.deepEqual(results.flat(), [128, 4, 1, 3, 1, 1, 8]);
  });

  test("narrow floats round after each operation", async () => {
    const results = await perThread(f32, [[2048, 256]], 2, (x) => [
      x.to(k.f16).add(1).to(f32),
      x.to(k.bf16).add(1).to(f32),
    ]);
    assert.deepEqual(results, [
      [2048, 257],
      [2048, 256],
    ]);
  });

  test("shuffles, votes, reductions and scans", async () => {
    const values = range(96).map((i) => ((i * 37) % 101) - 50);
    const sum = (items) => items.reduce((a, b) => a + b, 0);
    const add = (a, b) => a.add(b);
    const cases = [
      [(x) => warp.shuffle(x, 3, 8), (_, lane, own) => own[(lane & ~7) + 3]],
      [(x) => warp.shuffleUp(x, 2), (_, lane, own) => own[lane < 2 ? lane : lane - 2]],
      [(x) => warp.shuffleDown(x.to(k.f16), 5).to(f64), (_, lane, own) => own[lane > 26 ? lane : lane + 5]],
      [(x) => warp.ballot(x.gt(0)).countOnes().to(f64), (_i, _lane, own) => own.filter((x) => x > 0).length],
      [
        (x) =>
          warp
            .any(x.eq(-50))
            .or(warp.all(x.gt(-49)))
            .to(f64),
        (_i, _lane, own) => Number(own.includes(-50) || own.every((x) => x > -49)),
      ],
      [(x) => warp.sum(x, 4), (_, lane, own) => sum(own.slice(lane & ~3, (lane & ~3) + 4))],
      [(x) => warp.scan(x, add), (_, lane, own) => sum(own.slice(0, lane + 1))],
      [(x) => block.max(x).sub(block.min(x.to(i32)).to(f64)), () => Math.max(...values) - Math.min(...values)],
      [(x) => block.scan(x, add), (i) => sum(values.slice(0, i + 1))],
      [(x) => block.scan(x, (first) => first), () => values[0]],
      [
        (x) => {
          const total = k.variable(x);
          k.loop(2, () => total.update(block.sum));
          return total.get();
        },
        () => 96 * sum(values),
      ],
    ];
    const results = await perThread(f64, [values], cases.length, (x) => cases.map(([body]) => body(x)));
    for (const [n, [, want]] of cases.entries())
      assert.deepEqual(
        results[n],
        values.map((_, i) => want(i, i % 32, values.slice(i & ~31, (i & ~31) + 32))),
        `case ${n}`,
      );
  });

  test("divergent loops, branches, local memory and inline PTX", async () => {
    const seeds = range(40).map((i) => i + 1);
    const [steps, digits, reversed] = await perThread(u32, [seeds], 3, (seed) => {
      const value = k.variable(seed);
      const count = k.variable(u32.of(0));
      const table = k.local(u32, 8);
      k.loopWhile(
        () => value.get().ne(1),
        () => {
          k.when(
            value.get().rem(2).eq(0),
            () => value.update((n) => n.div(2)),
            () => value.update((n) => n.mul(3).add(1)),
          );
          count.update((n) => n.add(1));
        },
      );
      k.loop({ from: 1, to: 8, step: 2 }, (i) => table.store(i, seed.mul(i)));
      const twice = (x) =>
        k.inlinePtx("{ .reg .b32 t; brev.b32 t, $1; bra done; trap; done: mov.b32 $0, t; }", [u32], [x])[0];
      return [count.get(), table.load(seed.rem(8).or(1)), twice(twice(seed))];
    });
    const collatz = (n) => (n === 1 ? 0 : 1 + collatz(n % 2 ? 3 * n + 1 : n / 2));
    assert.deepEqual([steps, digits, reversed], [seeds.map(collatz), seeds.map((n) => n * ((n % 8) | 1)), seeds]);
  });

  test("atomics in global and shared memory, from a 3-D launch", () => {
    const params = { ints: output(i32), total: output(f32), scale: { by: [f32, k.f16] } };
    const tally = kernel({ name: "tally", threads: [8, 2, 2], params }, ({ ints, total, scale }) => {
      const own = thread.index.to(i32);
      const count = k.shared(i32, 1);
      count.store(0, 0, { mask: own.eq(0) });
      block.sync();
      count.atomic("add", 0, 1);
      block.sync();
      for (const [i, operation] of ["min", "max", "or", "xor"].entries())
        ints.atomic(operation, i, own.sub(block.z.add(block.y).to(i32)));
      ints.compareAndSwap(4, 0, count.load());
      total.atomic("add", 0, scale.by[0].mul(scale.by[1].to(f32)));
    });
    const ints = device.zeros({ shape: [5], dtype: "i32" });
    const total = device.zeros({ shape: [1] });
    device.launch(tally, { grid: [1, 2, 3] }, { ints, total, scale: { by: [0.5, 3] } });
    const xor = [0, 1, 2, 1, 2, 3].flatMap((shift) => range(32).map((i) => i - shift)).reduce((a, b) => a ^ b);
    assert.deepEqual([[...ints.readSync()], total.readSync()[0]], [[-3, 31, -1, xor, 32], 288]);
  });

  test("vector loads with a mask and a fill", () => {
    const x = device.tensor(range(32), { shape: [32], dtype: "f16" });
    const sums = kernel({ name: "sums", threads: 3, params: { x: input(k.f16), y: output(f32) } }, (p) => {
      const values = p.x.load(thread.x.mul(16), { width: 16, mask: thread.x.lt(2), fill: -1 }).to(f32);
      p.y.store(thread.x, values.add(1).dot(values.sub(values).add(2)));
    });
    const y = device.empty({ shape: [3] });
    device.launch(sums, { grid: 1 }, { x, y });
    assertClose(y, new Dense([3], [272, 784, 0]), 0);
  });

  test("the tile layer multiplies on tensor cores", () => {
    const product = kernel(
      { name: "tiles", threads: 32, params: { a: input(k.f16), b: input(k.f16), c: output(f32) } },
      (p) => {
        const [a, b] = [p.a, p.b].map((source) => {
          const tile = new k.SharedTile(k.shared(k.f16, 256, { align: 128 }), 16, 16);
          tile.at([thread.x.div(2), thread.x.rem(2).mul(8)]).store(0, source.load(thread.x.mul(8), { width: 8 }));
          return tile;
        });
        warp.sync();
        const mma = new k.Mma(k.f16);
        const [left] = mma.loadA({ tile: a, major: "k", start: 0, k: 0 }, 16);
        const corner = p.c.at(mma.position[0].mul(16).add(mma.position[1]));
        for (const [half, right] of mma.loadB({ tile: b, major: "mn", start: 0, k: 0 }, 16).entries()) {
          for (const [i, sum] of mma
            .multiply(
              left,
              right,
              range(4).map(() => f32.of(0)),
            )
            .entries())
            corner.store((i >> 1) * 128 + 8 * half + (i & 1), sum);
        }
      },
    );
    const sample = sampler(device, 4);
    const a = sample([16, 16], "f16");
    const b = sample([16, 16], "f16");
    const c = device.empty({ shape: [16, 16] });
    device.launch(product, { grid: 1 }, { a: a.tensor, b: b.tensor, c });
    assertClose(c, referenceProduct(a.dense, b.dense));
  });
});

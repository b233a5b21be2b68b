// Runs a program directly and compiled, at several sizes, and draws random programs from the motifs.
import assert from "node:assert/strict";
import * as warpsmith from "warpsmith";
import { Compiler, PASSES, printNode, schedule } from "#internal/graph";
import { countOf } from "./arrays.js";
import { FORMS, NEAR_MISSES, ODD_FORMS, WIDTH } from "./motifs.js";
import { REAL_DTYPES, randomSource, sampler } from "./tensors.js";

const operators = { ...warpsmith };

/** A fused call skips the roundings between its parts. These are shares of a result's largest element, plus one. */
const TOLERANCES = { f64: 1e-11, f32: 2e-5, f16: 1e-2, bf16: 8e-2 };
const WHOLE = { bool: (u) => Number(u > 0), i8: (u) => Math.round(2 * u), i32: (u) => Math.round(2 * u) };

/** The names of the rules that have fired. */
export const fired = new Set();
export const RULES = new Set(PASSES.flatMap(({ rules = [] }) => rules));
for (const rule of RULES) {
  const { apply } = rule;
  rule.apply = (node, graph) => {
    const result = apply(node, graph);
    if (result) fired.add(rule.name);
    return result;
  };
}

/** Plans every call of the optimised graph, to see that each value has the type that it was given. */
function assertTypes({ device, variant: { graph }, bindings }, inputs) {
  const nodes = [...graph.setup, ...graph.nodes];
  const results = nodes.flatMap(({ outputs }) => outputs.map(({ value }) => value));
  const given = [];
  for (const [{ id }, tensor] of graph.closedOver) given[id] = tensor;
  for (const [i, { id }] of graph.inputs.entries()) given[id] = inputs[i];
  for (const [i, { block, placed }] of schedule(
    { ...graph, nodes, results },
    device,
    given,
    bindings,
  ).results.entries()) {
    const { id, dtype, shape } = results[i];
    const sizes = shape.map((size) => (typeof size === "number" ? size : bindings.unknowns[size.id]));
    assert.equal(`%${id}: ${block.dtype}[${placed.shape}]`, `%${id}: ${dtype}[${sizes}]`);
  }
}

function assertSame(got, want, tolerance) {
  assert.deepEqual(
    [got.dtype, got.shape, got.strides.filter((_, axis) => got.shape[axis] > 1)],
    [want.dtype, want.shape, want.strides.filter((_, axis) => want.shape[axis] > 1)],
  );
  const [values, wanted] = [got, want].map((it) => Array.from(it.readSync(), Number));
  const largest = Math.max(0, ...wanted.map(Math.abs).filter((it) => it < 1e4));
  for (const [i, value] of wanted.entries()) {
    const isClose =
      Object.is(values[i], value) || Math.abs(values[i] - value) <= tolerance * (1 + largest + Math.abs(value));
    if (!isClose) assert.fail(`element ${i} is ${values[i]}, and should be ${value}`);
  }
}

/**
 * Compares `program(builder, x, y)`, which returns tensors, with one compiled function for each list of passes. `sizes`
 * are `[batch, length]`. Gives the last graph, or nothing if `mayFail` and the direct calls were refused.
 */
export function compare(
  device,
  program,
  { sizes, dtype = "f32", seed = 1, lists = [PASSES], placements = ["contiguous"], mayFail, beforeRun },
) {
  const sample = sampler(device, seed);
  const dtypes = new Set([dtype]);
  const weights = [];
  const draw = (shape, own, i) => {
    if (!(own in WHOLE)) return sample(shape, own, placements[i % placements.length], (u) => 0.7 * u).tensor;
    const random = randomSource(seed + i);
    return device.tensor(
      Array.from({ length: countOf(shape) }, () => WHOLE[own](random())),
      { shape, dtype: own },
    );
  };
  // The direct run comes first, and draws the tensors.
  const fn = (inputs, size) => {
    const counts = { input: 0, weight: 0 };
    const taking =
      (kind, list) =>
      (shape, own = dtype) => {
        const i = counts[kind]++;
        list[i] ??= draw(shape, own, i);
        return list[i];
      };
    const builder = { input: taking("input", inputs), weight: taking("weight", weights), dtypes };
    return program(builder, builder.input([...size, WIDTH]), builder.input([...size, WIDTH]));
  };
  const compilers = lists.map((passes) => new Compiler(passes));
  const functions = compilers.map((compiler) => compiler.compile(fn));
  let graph;
  const run = (size) => {
    const inputs = [];
    let wanted;
    try {
      wanted = fn(inputs, size);
    } catch (error) {
      if (mayFail && error instanceof operators.WarpsmithError) return;
      throw error;
    }
    const tolerance = Math.max(...[...dtypes].map((it) => TOLERANCES[it] ?? 0));
    for (const [i, compiled] of functions.entries()) {
      graph = undefined;
      try {
        beforeRun?.(size);
        const { specialization } = compiled.explain([inputs, size]);
        ({ graph } = specialization.variant);
        assertTypes(specialization, inputs);
        for (const [j, got] of compiled.run([inputs, size]).entries()) assertSame(got, wanted[j], tolerance);
      } catch (error) {
        const passes = lists[i] === PASSES ? "all passes" : lists[i].map(({ name }) => name);
        const listing = graph?.nodes.map(printNode).join("\n");
        throw new Error(`seed ${seed}, ${dtype} at ${size}, with ${passes}: ${error.message}\n${listing}`, {
          cause: error,
        });
      }
    }
  };
  try {
    device.scope(() => void sizes.forEach(run));
  } finally {
    for (const compiler of compilers) compiler.dispose();
  }
  return graph;
}

/** Stands for the operators, and hands each call's name and arguments to `call`. */
const intercepted = (call) =>
  new Proxy(
    {},
    {
      get:
        (_, name) =>
        (...args) =>
          call(name, args),
    },
  );

/** A program of one motif. */
export const programOf = (motif) => (builder, x, y) => {
  const noting = intercepted((name, args) => {
    const result = operators[name](...args);
    builder.dtypes.add(result.dtype);
    return result;
  });
  return [motif(noting, builder, x, y)];
};

const MOTIFS = [
  ...Object.values(FORMS).flatMap((forms) => forms.map(([, motif]) => motif)),
  ...Object.values(NEAR_MISSES).flat(),
  ...ODD_FORMS,
];
const SWAPS = { add: "sub", sub: "add", mul: "add", layerNorm: "rmsNorm" };

/** Motifs that feed each other. Now and then a call is changed, or its result is shared, returned or written to. */
function randomProgram(seed) {
  return (builder, x, y) => {
    const random = randomSource(seed);
    const chance = (share) => Math.abs(random()) < share;
    const pick = (list) => list[Math.floor(Math.abs(random()) * list.length) % list.length];
    const pool = [x, y];
    const returned = [];
    const w = intercepted((name, given) => {
      const isArithmetic = ["add", "sub", "mul"].includes(name);
      const args = [...given];
      if (isArithmetic && typeof args[1] === "object") {
        if (chance(0.3)) args.reverse();
        if (chance(0.02)) args[1] = operators.copy(args[1], { dtype: pick(REAL_DTYPES) });
        if (chance(0.02)) args[1] = builder.input(pick([[], [1], [1, 1, 1]]), pick([x.dtype, "f32", "i32", "bool"]));
      } else if (isArithmetic && chance(0.05)) args[1] *= 1 + (x.shape[1] % 3) / 2;
      const result = operators[(chance(0.02) && SWAPS[name]) || name](...args);
      for (const it of [...args, result]) builder.dtypes.add(it?.dtype);
      if (REAL_DTYPES.includes(result.dtype)) {
        if (chance(0.02)) operators.mul(result, 0.75, { out: result });
        if (chance(0.05)) returned.push(result);
      }
      return result;
    });
    const mixed = { ...builder, weight: (...spec) => builder[chance(0.1) ? "input" : "weight"](...spec) };
    for (let left = pick([2, 3, 4]); left > 0; left--) {
      const result = pick(MOTIFS)(w, mixed, chance(0.6) ? pool.at(-1) : pick(pool), pick(pool));
      pool.push(result.dtype === x.dtype ? result : operators.copy(result, { dtype: x.dtype }));
      if (chance(0.4)) returned.push(result);
    }
    return [...returned, pool.at(-1)];
  };
}

const DISTINCT = [...new Set(PASSES)];
const ALL_BUT_ONE = DISTINCT.map((pass) => PASSES.filter((it) => it !== pass));
const ONE_ALONE = DISTINCT.map((pass) => [pass]);

/** Checks a random program with all passes, and with every `stride`th of the lists that lack a pass or have only one. */
export function checkRandomProgram(device, seed, { stride = 1, dtypes = REAL_DTYPES } = {}) {
  const random = randomSource(Math.imul(seed, 0x9e3779b1));
  const pick = (list) => list[Math.floor(Math.abs(random()) * list.length) % list.length];
  const lists = [PASSES, ...[...ALL_BUT_ONE, ...ONE_ALONE].filter((_, i) => (i + seed) % stride === 0)];
  const sizes = [0, 1, 2].map(() => [pick([0, 1, 1, 2, 2, 2, 3, 3]), pick([0, 1, 2, 3, 5, 8, 8, 19])]);
  const placements = [0, 1, 2].map(() => pick(["contiguous", "contiguous", "reversed", "offset", "channels-last"]));
  const options = { sizes, seed, lists, placements, dtype: pick(dtypes), mayFail: true };
  return compare(device, randomProgram(Math.imul(seed, 0x85ebca6b)), options) !== undefined;
}

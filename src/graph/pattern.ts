// Traces of one function at other sizes mostly differ only in numbers. A pattern is what such traces have in common, with
// an unknown wherever they differ. The passes see only the pattern, so their result is right for every trace that fits it.
import { types } from "node:util";
import { remember } from "../core/collections.js";
import { isPlainObject } from "../core/errors.js";
import { type Dataflow, type Size, Unknown, Value } from "./ir.js";
import { keyOf } from "./key.js";
import { mapLeaves, valuesIn } from "./tree.js";

export interface Pattern {
  /** Operations, wiring, dtypes, ranks, constants and every argument that is no number. */
  readonly structure: readonly unknown[];
  /** Sizes, numeric arguments and the contents of new tensors. */
  readonly leaves: readonly unknown[];
}

const [LEAF, LIST, END] = ["leaf", "list", "end"].map(Symbol);

const mayVary = (leaf: unknown): boolean =>
  typeof leaf === "number" || typeof leaf === "bigint" || leaf instanceof Uint8Array;

function isSame(a: unknown, b: unknown): boolean {
  return Object.is(a, b) || (a instanceof Uint8Array && b instanceof Uint8Array && Buffer.compare(a, b) === 0);
}

/** The pattern that only this trace fits. */
export function patternOf({ values, constants, nodes, result }: Dataflow): Pattern {
  const structure: unknown[] = [];
  const leaves: unknown[] = [];
  const visit = (tree: unknown): void => {
    if (tree instanceof Value) structure.push(tree.id);
    else if (mayVary(tree)) {
      structure.push(LEAF);
      leaves.push(tree);
    } else if (Array.isArray(tree)) {
      structure.push(LIST);
      for (const item of tree) visit(item);
      structure.push(END);
    } else if (typeof tree === "object" && (isPlainObject(tree) || types.isMap(tree))) {
      structure.push(types.isMap(tree) ? Map : Object);
      for (const [key, item] of types.isMap(tree) ? tree : Object.entries(tree)) {
        structure.push(key);
        visit(item);
      }
      structure.push(END);
    } else structure.push(tree);
  };
  for (const { dtype, shape } of values) {
    structure.push(dtype, shape.length);
    for (const size of shape) leaves.push(size);
  }
  for (const { operation, args } of nodes) {
    structure.push(operation);
    visit(args);
  }
  for (const [{ id }, tensor] of constants) structure.push(id, tensor);
  structure.push(values[0]?.device);
  visit(valuesIn(result));
  return { structure, leaves };
}

export function haveSameStructure({ structure: a }: Pattern, { structure: b }: Pattern): boolean {
  return a.length === b.length && a.every((token, i) => token === b[i]);
}

/** What the unknowns of `general` stand for in a trace of the same structure, if that fits. */
export function match(general: Pattern, { leaves }: Pattern): unknown[] | undefined {
  const bindings: unknown[] = [];
  for (let i = 0; i < leaves.length; i++) {
    let wanted = general.leaves[i];
    if (wanted instanceof Unknown) {
      bindings[wanted.id] ??= leaves[i];
      wanted = bindings[wanted.id];
    }
    if (!isSame(wanted, leaves[i])) return undefined;
  }
  return bindings;
}

/** The narrowest pattern that both fit (their anti-unification). Leaves that changed alike share an unknown. */
export function generalize(known: Pattern, { structure, leaves }: Pattern): Pattern {
  const unknowns = new Map<string, Unknown>();
  const merge = (leaf: unknown, i: number): unknown =>
    isSame(leaf, known.leaves[i])
      ? leaf
      : remember(unknowns, keyOf([known.leaves[i], leaf], String), () => new Unknown(unknowns.size));
  return { structure, leaves: leaves.map(merge) };
}

/** A copy of a trace, with the leaves of a pattern that it fits. */
export function abstract(traced: Dataflow, { leaves }: Pattern): Dataflow {
  let next = 0;
  const values: Value[] = [];
  for (const { id, device, dtype, shape, base } of traced.values)
    values.push(
      new Value(id, device, { dtype, shape: shape.map(() => leaves[next++] as Size) }, base && values[base.id]),
    );
  const own = ({ id }: Value): Value => values[id];
  const ownValues = (leaf: unknown): unknown => (leaf instanceof Value ? own(leaf) : leaf);
  const nodes = traced.nodes.map(({ operation, args, inputs, written, outputs, origin }) => ({
    operation,
    origin,
    args: mapLeaves(args, (leaf) => (mayVary(leaf) ? leaves[next++] : ownValues(leaf))) as unknown[],
    inputs: inputs.map(own),
    written: written.map(own),
    outputs: outputs.map(({ value, leaf }) => ({ value: own(value), leaf })),
  }));
  return {
    values,
    parameters: mapLeaves(traced.parameters, ownValues) as unknown[],
    constants: new Map(Array.from(traced.constants, ([value, tensor]) => [own(value), tensor])),
    nodes,
    result: mapLeaves(traced.result, ownValues),
  };
}

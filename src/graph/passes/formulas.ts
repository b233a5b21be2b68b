// Joins neighbouring elementwise calls into one `map`, which reads each operand once and stores only the result.
import { remember } from "../../core/collections.js";
import { isReal, precisionOf, sizeOf } from "../../core/dtypes.js";
import { MAX_ARITY } from "../../engines/formula/program.js";
import { map } from "../../ops/elementwise/map.js";
import { type Node, Value } from "../ir.js";
import type { Rewriter } from "../rewriter.js";
import { ELEMENTWISE, isTerm, leavesOfTerm, type Operand, type Term, termOf } from "./elementwise.js";
import { formulaOf } from "./formula-builder.js";
import { type Rule, rewriting } from "./pass.js";
import { resultOf, sameSizes } from "./values.js";

/** Past these a GPU kernel runs short of registers. */
const MAX_TENSORS = 7;
const MAX_STEPS = 40;

/** Calls that are fused, each with its term, by the value that it makes. The first is the last to run. */
type Group = ReadonlyMap<Value, Term>;

function operandsOfGroup(group: Group): Operand[] {
  const leaves = [...group.values()].flatMap(leavesOfTerm).filter((it) => !group.has(it as Value));
  // A set would take −0 for 0.
  return leaves.filter((leaf, i) => leaves.findIndex((other) => Object.is(other, leaf)) === i);
}

function joined(group: Group): Term {
  const terms = new Map<unknown, Term>();
  const expand = (operand: Operand | Term): Operand | Term => {
    const own = isTerm(operand) ? operand : group.get(operand as Value);
    return own ? remember(terms, own, () => ({ name: own.name, operands: own.operands.map(expand) })) : operand;
  };
  return expand([...group.keys()][0]) as Term;
}

/** Whether `map` of these tensors has the dtype of the result, and computes as the calls did. */
function keepsDType(tensors: readonly Value[], { dtype }: Value): boolean {
  const floats = tensors.filter((it) => isReal(it.dtype));
  const deciding = floats.some(({ shape }) => shape.length > 0)
    ? floats.filter(({ shape }) => shape.length > 0)
    : floats;
  if (floats.length === 0) return dtype === "f32" && tensors.every((it) => sizeOf(it.dtype) === 1);
  return (
    deciding.some((it) => it.dtype === dtype) &&
    floats.every((it) => it.dtype === dtype || sizeOf(it.dtype) < sizeOf(dtype))
  );
}

function fits(group: Group, result: Value): boolean {
  const operands = operandsOfGroup(group);
  const tensors = operands.filter((it) => it instanceof Value);
  if (operands.length > MAX_ARITY || tensors.length > MAX_TENSORS || !keepsDType(tensors, result)) return false;
  return formulaOf(joined(group), operands).steps <= MAX_STEPS;
}

/** A producer joins only if nothing else needs its result, and if it is not broadcast, which would repeat its work. */
function grow(graph: Rewriter, node: Node, first: Term): Group {
  const result = resultOf(node);
  let group = new Map([[result, first]]);
  const pending = [...node.inputs];
  for (const value of pending) {
    const producer = graph.producer(value);
    const term = group.has(value) ? undefined : termOf(producer);
    if (!producer || !term || !sameSizes(value.shape, result.shape)) continue;
    if (precisionOf(value.dtype) !== precisionOf(result.dtype) || graph.countUsers(value) > group.size) continue;
    if (!graph.users(value).every((user) => !graph.isFrozen(user) && group.has(resultOf(user)))) continue;
    const larger = new Map(group).set(value, term);
    if (!fits(larger, result)) continue;
    group = larger;
    pending.push(...producer.inputs);
  }
  return group;
}

const JOIN: Rule = {
  name: "elementwise chain",
  on: ELEMENTWISE,
  apply(node, graph) {
    const result = resultOf(node);
    const term = isReal(result.dtype) && termOf(node);
    const group = term && grow(graph, node, term);
    if (!group || group.size === 1) return undefined;
    // Numbers stay operands, so that another value compiles nothing.
    const operands = operandsOfGroup(group);
    return graph.add(map, [operands, formulaOf(joined(group), operands).formula, {}], result);
  },
};

export const FORMULAS = rewriting("formulas", [JOIN]);

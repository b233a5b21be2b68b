// Whether a model can run, and if not, everything that it would need.
import { blame, fail, WarpsmithError } from "../core/errors.js";
import { product } from "../core/integers.js";
import { MAX_ELEMENTS, type Shape } from "../core/shapes.js";
import { Attributes } from "./attributes.js";
import { type ElementType, isWidened } from "./element-types.js";
import { type Interpreter, labelOf, type Typed } from "./interpreter.js";
import type { OnnxGraph, OnnxModel, OnnxNode, ValueInfo } from "./model.js";
import { TRANSLATIONS } from "./operators/index.js";
import { subgraphsOf } from "./schedule.js";
import { nameOfType } from "./tensor-types.js";

const MAX_LISTED = 500;

const isUnsupported = (error: unknown): error is WarpsmithError =>
  error instanceof WarpsmithError && error.code === "UNSUPPORTED";

export const graphsIn = (graph: OnnxGraph): OnnxGraph[] => [
  graph,
  ...graph.nodes.flatMap(subgraphsOf).flatMap(graphsIn),
];

/**
 * One sentence for each operator, attribute, type and opset that a model needs and Warpsmith lacks, in its subgraphs
 * and functions too. It needs no device. A model that lacks nothing but has a malformed node is `INVALID_FILE`.
 */
export function findUnsupported({ graph, constants, unsupported }: OnnxModel): string[] {
  const found = new Set(unsupported);
  const declared = new Map(graph.inputs.map(({ name, type }) => [name, type]));
  const typeOf = (name: string): ElementType | undefined => declared.get(name) ?? constants.get(name)?.type;
  let malformed: (() => void) | undefined;

  function examine(node: OnnxNode): void {
    const { operator } = node;
    const translation = TRANSLATIONS.get(operator);
    if (!translation) {
      found.add(`the operator ${operator} is not supported`);
      return;
    }
    for (const name of node.attributes.keys())
      if (!translation.attributes?.includes(name))
        found.add(`${operator}: the attribute ${name.slice(0, 200)} is not supported`);
    for (const type of translation.takesWidened ? [] : node.inputs.map(typeOf))
      if (type && isWidened(type)) found.add(`${operator}: inputs of ${type} are not supported`);
    try {
      translation.check?.(new Attributes(node));
    } catch (error) {
      if (isUnsupported(error)) found.add(`${operator}: ${error.message}`);
      else malformed ??= () => blame(labelOf(node), error);
    }
  }

  for (const { type } of [...graph.inputs, ...graph.outputs])
    if (type && !nameOfType(type)) found.add(`inputs and outputs of ${type} are not supported`);
  for (const { nodes } of graphsIn(graph)) for (const node of nodes) examine(node);
  if (found.size === 0) malformed?.();
  return [...found];
}

function isStatic(input: ValueInfo): input is ValueInfo & Typed {
  const { type, shape } = input;
  if (!type || !shape?.every((size) => typeof size === "number")) return false;
  return product((shape as Shape).filter(Boolean)) <= MAX_ELEMENTS;
}

/** What only the translation of a node refuses. It is found ahead of a run only if every input's shape is known. */
export function findUntranslatable(interpreter: Interpreter): string[] {
  const { inputs } = interpreter;
  const found: string[] = [];
  if (inputs.every(isStatic))
    interpreter.rehearse(inputs, new Map(), (error) => isUnsupported(error) && found.push(error.message));
  return found;
}

export function refuseIfAny(reasons: readonly string[]): void {
  if (reasons.length === 0) return;
  const lines = reasons.slice(0, MAX_LISTED);
  if (reasons.length > MAX_LISTED) lines.push(`and ${reasons.length - MAX_LISTED} more`);
  fail("UNSUPPORTED", ["the model cannot run:", ...lines].join(reasons.length > 1 ? "\n  " : " "));
}

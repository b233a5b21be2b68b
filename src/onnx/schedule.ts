// Which nodes a graph's outputs need, in what order they run, and how long each value lives.
import { remember } from "../core/collections.js";
import { isGraph } from "./attributes.js";
import type { OnnxGraph, OnnxNode } from "./model.js";
import { translationOf } from "./operators/index.js";

export const subgraphsOf = ({ attributes }: OnnxNode): OnnxGraph[] => [...attributes.values()].filter(isGraph);

const captures = new WeakMap<OnnxGraph, readonly string[]>();

/** The names that a graph reads and does not make: constants, and values of the graphs around it. */
export function capturedBy(graph: OnnxGraph): readonly string[] {
  return remember(captures, graph, ({ inputs, outputs, nodes }) => {
    const names = new Set([...nodes.flatMap(readBy), ...outputs.map(({ name }) => name)]);
    for (const { name } of inputs) names.delete(name);
    for (const node of nodes) for (const name of node.outputs) names.delete(name);
    return [...names];
  });
}

export function readBy(node: OnnxNode): readonly string[] {
  return node.inputs.filter(Boolean).concat(subgraphsOf(node).flatMap(capturedBy));
}

/**
 * A node that reads only constants is put just before the first that needs it. Otherwise a segment could end between
 * the two, and a dequantized weight would pass between them as data in every run.
 */
export function schedule({ nodes, outputs }: OnnxGraph, isConstant: (name: string) => boolean): OnnxNode[] {
  const derived = new Set<string>();
  for (const node of nodes) {
    const isFixed = !translationOf(node).run && readBy(node).every((name) => isConstant(name) || derived.has(name));
    if (isFixed) for (const name of node.outputs) if (name) derived.add(name);
  }
  const firstUses = new Map(outputs.map(({ name }) => [name, nodes.length]));
  const placed: { node: OnnxNode; place: number }[] = [];
  for (let index = nodes.length - 1; index >= 0; index--) {
    const node = nodes[index];
    const firstUse = node.outputs.reduce((first, name) => Math.min(first, firstUses.get(name) ?? first), Infinity);
    if (firstUse === Infinity) continue;
    const place = node.outputs.some((name) => derived.has(name)) ? firstUse : index;
    for (const name of readBy(node)) firstUses.set(name, Math.min(place, firstUses.get(name) ?? place));
    placed.push({ node, place });
  }
  return placed
    .reverse()
    .sort((a, b) => a.place - b.place)
    .map(({ node }) => node);
}

/** For each name, the last node that reads it. That of an output lies past the end. */
export function lastUsesOf({ nodes, outputs }: OnnxGraph): Map<string, number> {
  const lastUses = new Map<string, number>();
  for (const [index, node] of nodes.entries()) for (const name of readBy(node)) lastUses.set(name, index);
  for (const { name } of outputs) lastUses.set(name, nodes.length);
  return lastUses;
}

import { remember } from "../../core/collections.js";
import type { Node } from "../ir.js";
import { keyOf } from "../key.js";
import type { Pass } from "./pass.js";

/** Exporters compute a mask or a rotation table anew in each layer. */
export const COMMON_SUBEXPRESSIONS: Pass = {
  name: "common subexpressions",
  run(graph) {
    const known = new Map<string, Node>();
    graph.sweep((node) => {
      const key = `${node.operation.name} ${keyOf(node.args, ({ id }) => `%${id}`)}`;
      const first = remember(known, key, () => node);
      if (first !== node)
        for (const [i, { value }] of node.outputs.entries()) graph.replace(value, first.outputs[i].value);
    });
  },
};

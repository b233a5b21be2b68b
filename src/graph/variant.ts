// One optimised graph of a compiled function. It serves every trace that fits its pattern.
import type { Device } from "../runtime/device.js";
import type { Compiler } from "./compiler.js";
import type { Bindings } from "./executor.js";
import { Constants } from "./folding.js";
import type { Dataflow } from "./ir.js";
import { type Optimized, optimize } from "./optimize.js";
import { abstract, generalize, haveSameStructure, match, type Pattern, patternOf } from "./pattern.js";

export interface Variant {
  readonly pattern: Pattern;
  readonly graph: Optimized;
  readonly constants: Constants;
  /** How many signatures use it. */
  users: number;
}

export class Variants {
  /** The newest comes first, since it is the most general of its structure. */
  private readonly variants: Variant[] = [];

  constructor(private readonly compiler: Compiler) {}

  /** The passes run only if no earlier graph fits. The caller must release the variant. */
  acquire(traced: Dataflow, device: Device): { variant: Variant; bindings: Bindings } {
    const exact = patternOf(traced);
    let variant = this.variants.find(({ pattern }) => haveSameStructure(pattern, exact));
    let unknowns = variant && match(variant.pattern, exact);
    if (!variant || !unknowns) {
      const { compiler } = this;
      const pattern = variant ? generalize(variant.pattern, exact) : exact;
      const graph = optimize(abstract(traced, pattern), device, compiler.passes);
      variant = {
        pattern,
        graph,
        constants: new Constants(graph, device, compiler.workspaceOn(device).folded),
        users: 0,
      };
      unknowns = match(pattern, exact) as unknown[];
      this.variants.unshift(variant);
    }
    variant.users++;
    const strides = new Map(variant.graph.restored.map(({ id }) => [id, traced.values[id].strides as number[]]));
    return { variant, bindings: { unknowns, strides } };
  }

  release(variant: Variant): void {
    if (--variant.users > 0) return;
    variant.constants.dispose();
    this.variants.splice(this.variants.indexOf(variant), 1);
  }
}

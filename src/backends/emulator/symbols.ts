// Where an entry's variables live.

import { instructionsOf, staticSharedBytes, variablesOf } from "../../compiler/ptx/analysis.js";
import {
  byteSize,
  type Dim3,
  type Entry,
  type Module,
  packVariables,
  type Variable,
} from "../../compiler/ptx/model.js";
import { roundUp } from "../../core/integers.js";
import { clusterShapeOf } from "./cluster.js";

/** Shared arrays start on their own kibibyte, with an empty one between, so that an overrun hits nothing. */
export const SHARED_SPACING_BITS = 10;
const SPACING = 1 << SHARED_SPACING_BITS;

export interface SharedArray {
  readonly name: string;
  readonly start: number;
  /** Absent for the dynamic array, whose size comes with the launch. */
  readonly bytes?: number;
}

export class Symbols {
  /** Each variable's address in its own space. */
  readonly addresses = new Map<string, { readonly variable: Variable; readonly address: number }>();
  /** In ascending order; the dynamic array comes last. */
  readonly sharedArrays: SharedArray[] = [];
  /** The names of entries and functions, which have no address here. */
  readonly functions: ReadonlySet<string>;
  readonly dynamicSharedStart: number;
  readonly localBytes: number;
  readonly paramBytes: number;
  readonly cluster: Dim3;
  /** Whether the entry has a `wgmma` or a bulk copy. */
  readonly usesAsyncProxy: boolean;

  constructor(module: Module, entry: Entry, globalAddress: (variable: Variable) => number) {
    const variables = variablesOf(module, entry);
    const inSpace = (...spaces: string[]): Variable[] => variables.filter(({ space }) => spaces.includes(space));
    const defined = [...module.entries, ...(module.functions ?? [])].map(({ name }) => name);
    this.functions = new Set([...defined, ...(module.externals ?? [])]);
    this.cluster = clusterShapeOf(entry);
    this.usesAsyncProxy = instructionsOf(entry.body).some(({ opcode }) => /^(wgmma|cp\.async\.bulk)/.test(opcode));
    this.paramBytes = this.pack(entry.params);
    this.localBytes = roundUp(this.pack(inSpace("local")), 16);
    for (const variable of inSpace("global", "const")) this.place(variable, globalAddress(variable));

    let start = SPACING;
    for (const variable of inSpace("shared").filter(({ count }) => count !== 0)) {
      this.place(variable, start);
      this.sharedArrays.push({ name: variable.name, start, bytes: byteSize(variable) });
      start += (Math.floor(byteSize(variable) / SPACING) + 2) * SPACING;
    }
    const dynamic = inSpace("shared").filter(({ count }) => count === 0);
    // Swizzles depend on the address, so the dynamic array is aligned no better than it is after the static ones.
    const alignment = Math.max(16, ...dynamic.map(({ align }) => align));
    if (this.usesAsyncProxy) start += roundUp(staticSharedBytes(module, entry), alignment) % SPACING;
    for (const variable of dynamic) this.place(variable, start);
    if (dynamic.length > 0) this.sharedArrays.push({ name: dynamic[0].name, start });
    this.dynamicSharedStart = start;
  }

  private place(variable: Variable, address: number): void {
    this.addresses.set(variable.name, { variable, address });
  }

  private pack(variables: readonly Variable[]): number {
    const { offsets, bytes } = packVariables(variables);
    for (const [i, variable] of variables.entries()) this.place(variable, offsets[i]);
    return bytes;
  }
}

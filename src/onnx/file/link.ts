// Links a file's graphs and functions into one model: it inlines the functions, gives each value a name of its own, and
// gathers the constants.
import { remember } from "../../core/collections.js";
import { fail, show } from "../../core/errors.js";
import type { Attribute, ExternalTensor, Initializer, OnnxGraph, OnnxNode, ValueInfo } from "../model.js";
import { Budget, checkLimit } from "./limits.js";
import { checkOpset, domainOf, type Opsets, operatorOf, opsetsOf } from "./opsets.js";
import { sortNodes } from "./order.js";
import type { AttributeProto, FunctionProto, GraphProto, ModelProto, NodeProto, Signature } from "./schema.js";
import type { ValueReader } from "./values.js";

/** An attribute with the scope that it was written in, where a graph finds its outer values. */
type Bound = readonly [proto: AttributeProto, scope: Scope];

/** One graph, or one call of a function. */
interface Scope {
  /** From the file's names to the model's. */
  readonly names: Map<string, string>;
  readonly outer?: Scope;
  readonly opsets: Opsets;
  /** The attributes of the call that it is in. */
  readonly given: ReadonlyMap<string, Bound>;
}

interface Callee {
  readonly proto: FunctionProto;
  readonly opsets: Opsets;
}

/** A node with what is the same each time that its function is inlined. */
interface Step {
  readonly proto: NodeProto;
  readonly operator: string;
  readonly callee: Callee | undefined;
}

const keyOf = ({ domain, operator = "", overload = "" }: Signature): string =>
  JSON.stringify([domainOf(domain), operator, overload]);

function find(name: string, scope: Scope | undefined): string {
  if (!scope) return fail("INVALID_FILE", `nothing makes the value ${show(name)}`);
  return scope.names.get(name) ?? find(name, scope.outer);
}

function bind(name: string, linked: string, { names }: Scope): string {
  if (names.has(name)) fail("INVALID_FILE", `the value ${show(name)} is made twice`);
  if (name) names.set(name, linked);
  return linked;
}

export class Linker {
  readonly constants = new Map<string, Initializer>();
  /** The attributes that must still be read from other files. */
  readonly pending: { attributes: Map<string, Attribute>; name: string; tensor: ExternalTensor }[] = [];
  private readonly opsets: Opsets;
  private readonly functions = new Map<string, Callee>();
  private readonly calling = new Set<FunctionProto>();
  private readonly taken = new Set<string>();
  private readonly steps = new Map<readonly NodeProto[], Step[]>();
  private readonly nodeBudget = new Budget("nodes, with its functions inlined");
  private readonly partBudget = new Budget("inputs, outputs and attributes, with its functions inlined");
  private depth = 0;
  private renamed = 0;

  constructor(
    { opsets, functions = [] }: ModelProto,
    private readonly values: ValueReader,
  ) {
    this.opsets = opsetsOf(opsets);
    for (const proto of functions) {
      if (this.functions.has(keyOf(proto))) fail("INVALID_FILE", `the function ${operatorOf(proto)} is defined twice`);
      this.functions.set(keyOf(proto), { proto, opsets: opsetsOf(proto.opsets) });
    }
  }

  graph(proto: GraphProto, outer?: Scope): OnnxGraph {
    const { inputs = [], outputs = [], initializers = [], sparseInitializers = [] } = proto;
    const { values } = this;
    this.partBudget.spend(inputs.length + outputs.length + initializers.length + sparseInitializers.length);
    const scope: Scope = { opsets: this.opsets, given: new Map(), ...outer, names: new Map(), outer };
    for (const it of initializers) this.constant(it.name, values.initializer(it), scope);
    for (const it of sparseInitializers) this.constant(it.values?.name, values.sparseInitializer(it), scope);
    // Old files list their initializers as inputs too.
    const fed = inputs
      .filter(({ name = "" }) => !scope.names.has(name))
      .map((it): ValueInfo => ({ name: this.define(it.name, scope), ...values.declaration(it, !outer) }));
    if (!outer && fed.some(({ name }) => !name)) fail("INVALID_FILE", "an input has no name");
    const nodes: OnnxNode[] = [];
    this.body(proto.nodes, scope, nodes);
    return {
      inputs: fed,
      outputs: outputs.map((it) => ({ name: find(it.name ?? "", scope), ...values.declaration(it, !outer) })),
      nodes,
    };
  }

  private body(protos: readonly NodeProto[] = [], scope: Scope, nodes: OnnxNode[]): void {
    checkLimit("levels of subgraphs and function calls", this.depth++);
    this.nodeBudget.spend(protos.length);
    for (const step of remember(this.steps, protos, () => this.stepsOf(protos))) {
      const { inputs = [], outputs = [], attributes = [] } = step.proto;
      this.partBudget.spend(inputs.length + outputs.length + attributes.length);
      const linked = inputs.map((name) => name && find(name, scope));
      const bound = new Map<string, Bound>();
      for (const it of attributes) {
        // A reference to an attribute that the call leaves out is left out too.
        const value = it.reference ? scope.given.get(it.reference) : ([it, scope] as const);
        if (value) bound.set(it.name ?? "", value);
      }
      if (!step.callee) this.node(step, linked, bound, scope, nodes);
      else {
        const results = this.call(step.callee, linked, bound, nodes);
        if (outputs.length > results.length)
          fail("INVALID_FILE", `the function ${step.operator} has fewer than ${outputs.length} outputs`);
        for (const [i, name] of outputs.entries()) bind(name, results[i], scope);
      }
    }
    this.depth--;
  }

  private stepsOf(protos: readonly NodeProto[]): Step[] {
    return sortNodes(protos).map((proto) => ({
      proto,
      operator: proto.operator ? operatorOf(proto) : fail("INVALID_FILE", "a node has no operator"),
      callee: this.functions.size > 0 ? this.functions.get(keyOf(proto)) : undefined,
    }));
  }

  /** Adds a function's nodes, and gives the names of its results. */
  private call(
    { proto: callee, opsets }: Callee,
    actuals: readonly string[],
    given: Map<string, Bound>,
    nodes: OnnxNode[],
  ): string[] {
    const { inputs = [], outputs = [], attributes: defaults = [] } = callee;
    this.partBudget.spend(inputs.length + outputs.length + defaults.length);
    if (this.calling.has(callee)) fail("INVALID_FILE", `the function ${operatorOf(callee)} calls itself, in a cycle`);
    if (actuals.length > inputs.length)
      fail("INVALID_FILE", `the function ${operatorOf(callee)} has fewer than ${actuals.length} inputs`);
    const scope: Scope = { names: new Map(), opsets, given };
    for (const [i, name] of inputs.entries()) bind(name, actuals[i] ?? "", scope);
    for (const it of defaults) if (!given.has(it.name ?? "")) given.set(it.name ?? "", [it, scope]);
    this.calling.add(callee);
    this.body(callee.nodes, scope, nodes);
    this.calling.delete(callee);
    return outputs.map((name) => find(name, scope));
  }

  private node(
    { proto, operator }: Step,
    inputs: string[],
    bound: Map<string, Bound>,
    scope: Scope,
    nodes: OnnxNode[],
  ): void {
    const { name = "", outputs = [] } = proto;
    if (operator === "Constant") {
      if (bound.size !== 1 || outputs.length !== 1)
        fail("INVALID_FILE", `Constant ${show(name || outputs[0])} must have one attribute and one output`);
      const [[value]] = bound.values();
      this.constant(outputs[0], this.values.constant(value), scope);
      return;
    }
    const domain = domainOf(proto.domain);
    const opset = checkOpset(proto, scope.opsets.get(domain) ?? this.opsets.get(domain), this.values.unsupported);
    const attributes = new Map<string, Attribute>();
    for (const [key, [it, written]] of bound) {
      const value = it.graph ? this.graph(it.graph, written) : this.values.attribute(it);
      if (typeof value === "object" && "location" in value) this.pending.push({ attributes, name: key, tensor: value });
      else if (value !== undefined) attributes.set(key, value);
    }
    nodes.push({ name, operator, opset, inputs, outputs: outputs.map((it) => this.define(it, scope)), attributes });
  }

  private constant(name: string | undefined, value: Initializer | undefined, scope: Scope): void {
    const linked = this.define(name, scope);
    if (linked && value) this.constants.set(linked, value);
  }

  /** A value keeps its name if it is the first to have it. */
  private define(name = "", scope: Scope): string {
    let linked = name;
    while (this.taken.has(linked)) linked = `${name.slice(0, 40)}#${++this.renamed}`;
    if (linked) this.taken.add(linked);
    return bind(name, linked, scope);
  }
}

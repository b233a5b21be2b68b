// The graph as passes see it: pure values, each with its producer and its users. Nodes that nothing needs go at once.
import { remember } from "../core/collections.js";
import type { Device } from "../runtime/device.js";
import { operatorOf } from "../runtime/operator/define.js";
import type { Signature } from "../runtime/operator/definition.js";
import type { Operation } from "../runtime/operator/dispatch.js";
import { type Node, type Type, Unknown, Value } from "./ir.js";
import { type Isolated, rootOf } from "./isolate.js";
import { leavesOf, mapLeaves, valuesIn } from "./tree.js";

type Editable = { -readonly [Key in keyof Node]: Node[Key] };

export class Rewriter {
  private readonly values: Value[];
  private readonly frozen: Set<Node>;
  /** Each live node's place in the order. A new node takes that of the node being rewritten. */
  private readonly places = new Map<Node, number>();
  private readonly producers = new Map<Value, Node>();
  private readonly uses = new Map<Value, Set<Node>>();
  private readonly constants: Set<Value>;
  private added: Node[] = [];
  private place = 0;
  private visited: Node | undefined;

  constructor(
    { values, nodes, frozen, mutable }: Isolated,
    closedOver: Iterable<Value>,
    readonly device: Device,
  ) {
    this.values = values;
    this.frozen = new Set(frozen);
    this.constants = new Set([...closedOver].filter((value) => !mutable.has(rootOf(value))));
    for (const node of nodes) {
      this.place++;
      this.insert(node);
    }
    for (const node of nodes.toReversed()) this.removeIfDead(node);
  }

  /** The node that makes a value. Inputs, closed-over tensors and what frozen nodes make have none that a rule may see. */
  producer(value: unknown): Node | undefined {
    const node = this.producers.get(value as Value);
    return node && !this.frozen.has(node) ? node : undefined;
  }

  /** Frozen nodes are among them. A value that the function returns has one. */
  users(value: Value): Node[] {
    return [...(this.uses.get(value) ?? [])];
  }

  countUsers(value: Value): number {
    return this.uses.get(value)?.size ?? 0;
  }

  isFrozen(node: Node): boolean {
    return this.frozen.has(node);
  }

  /** Whether it is the same in every run. Such values are computed once, so a rule may do any work on them. */
  isConstant(value: unknown): boolean {
    return this.constants.has(value as Value);
  }

  /**
   * Adds a call of an operator's function, or of another operation. `args` must be complete, with the options object
   * if the operator takes one. Nothing checks `type`, which must be what the call gives.
   */
  add(operator: Signature | Operation, args: readonly unknown[], type: Type): Value {
    return this.addSeveral(operator, args, [type])[0];
  }

  /** The same for a call that returns several tensors. */
  addSeveral(operator: Signature | Operation, args: readonly unknown[], types: readonly Type[]): Value[] {
    const { values, device } = this;
    const made = types.map((type) => values[values.push(new Value(values.length, device, type)) - 1]);
    const operation = typeof operator === "function" ? operatorOf(operator) : operator;
    const inputs = valuesIn(args);
    const node = {
      operation,
      args,
      inputs,
      origin: this.originOf(operation, inputs),
      written: [],
      outputs: made.map((value, leaf) => ({ value, leaf })),
    };
    this.insert(node);
    this.added.push(node);
    return made;
  }

  /** Makes the users of `value` use `replacement`, which has its type and elements and must not be computed from them. */
  replace(value: Value, replacement: Value): void {
    for (const user of this.users(value) as Editable[]) {
      user.args = mapLeaves(user.args, (leaf) => (leaf === value ? replacement : leaf)) as unknown[];
      user.inputs = user.inputs.map((input) => (input === value ? replacement : input));
      this.uses.get(value)?.delete(user);
      remember(this.uses, replacement, () => new Set()).add(user);
    }
    this.removeIfDead(this.producers.get(value));
  }

  /** Calls `visit` on each node that is neither frozen nor gone by then. What it adds and leaves unused is dropped. */
  sweep(visit: (node: Node) => void): void {
    for (const node of this.sorted()) {
      const place = this.places.get(node);
      if (place === undefined || this.frozen.has(node)) continue;
      this.place = place;
      this.visited = node;
      // A replacement can make its users constant.
      this.noteIfConstant(node);
      visit(node);
      for (const added of this.added.splice(0).reverse()) this.removeIfDead(added);
    }
  }

  /** The live nodes, each after those that make its inputs, and otherwise in the order of the trace. */
  sorted(): Node[] {
    const sorted = new Set<Node>();
    const pending = [...this.places]
      .sort(([, a], [, b]) => a - b)
      .map(([node]) => node)
      .reverse();
    for (let node = pending.at(-1); node; node = pending.at(-1)) {
      const missing = sorted.has(node)
        ? []
        : node.inputs.flatMap((input) => this.producers.get(input) ?? []).filter((it) => !sorted.has(it));
      if (missing.length === 0) sorted.add(pending.pop() as Node);
      else if (pending.push(...missing) > this.values.length ** 2 + 2 ** 20)
        throw new RangeError("a rule made a cycle");
    }
    return [...sorted];
  }

  /** A product that only gains an epilogue keeps its origin. Any other new node takes that of the one being rewritten. */
  private originOf(operation: Operation, [first, second]: readonly Value[]): Node["origin"] {
    const isSame = (it: Node): boolean =>
      it.operation === operation && it.inputs[0] === first && it.inputs[1] === second;
    return (this.users(second).find(isSame) ?? this.visited)?.origin;
  }

  private insert(node: Node): void {
    this.places.set(node, this.place);
    for (const { value } of node.outputs) this.producers.set(value, node);
    for (const input of node.inputs) remember(this.uses, input, () => new Set()).add(node);
    this.noteIfConstant(node);
  }

  private noteIfConstant(node: Node): void {
    if (this.frozen.has(node) || !node.inputs.every((input) => this.constants.has(input))) return;
    if (leavesOf(node.args).some((leaf) => leaf instanceof Unknown)) return;
    for (const { value } of node.outputs) this.constants.add(value);
  }

  private removeIfDead(first: Node | undefined): void {
    const pending = [first];
    while (pending.length > 0) {
      const node = pending.pop();
      if (!node || this.frozen.has(node) || node.outputs.some(({ value }) => this.countUsers(value) > 0)) continue;
      if (!this.places.delete(node)) continue;
      for (const input of node.inputs) {
        this.uses.get(input)?.delete(node);
        pending.push(this.producers.get(input));
      }
    }
  }
}

// Constant folding. A folded tensor is known by the expression that makes it, so all the graphs of one compiler share it,
// and with it the packed forms that operators derive from it.
import { remember } from "../core/collections.js";
import type { Device } from "../runtime/device.js";
import type { Tensor } from "../runtime/tensor.js";
import { bindConstants } from "./bind.js";
import { Executor } from "./executor.js";
import type { Node, Value } from "./ir.js";
import { digestOf, keyOf } from "./key.js";
import type { Optimized } from "./optimize.js";

interface Entry {
  readonly tensor: Tensor;
  holders: number;
}

/** The folded tensors of one device. */
export class FoldedTensors {
  readonly entries = new Map<string, Entry>();
  private readonly ids = new WeakMap<Tensor, number>();
  private lastId = 0;

  /** A write makes another constant of a tensor. */
  keyOf(tensor: Tensor): string {
    return `${remember(this.ids, tensor, () => ++this.lastId)}@${tensor.storage.version}`;
  }

  release(keys: Iterable<string>): void {
    for (const key of keys) {
      const entry = this.entries.get(key) as Entry;
      if (--entry.holders > 0) continue;
      entry.tensor.dispose();
      this.entries.delete(key);
    }
  }
}

/** The nodes among `nodes` that `wanted` depends on. */
function nodesFor(wanted: readonly Value[], nodes: readonly Node[]): Node[] {
  const needed = new Set(wanted);
  const isNeeded = ({ inputs, outputs }: Node): boolean => {
    if (!outputs.some(({ value }) => needed.has(value))) return false;
    for (const input of inputs) needed.add(input);
    return true;
  };
  return nodes.toReversed().filter(isNeeded).reverse();
}

/** The constants of one optimised graph. */
export class Constants {
  /** The closed-over tensors that `setup` reads, and the versions that it saw. */
  private readonly sources: readonly Tensor[];
  private versions: readonly number[] | undefined;
  private held: readonly string[] = [];
  private tensors: readonly Tensor[] = [];

  constructor(
    private readonly graph: Optimized,
    private readonly device: Device,
    private readonly shared: FoldedTensors,
  ) {
    const inputs = graph.setup.flatMap((node) => node.inputs);
    this.sources = [...new Set(inputs.flatMap((input) => graph.closedOver.get(input) ?? []))];
  }

  get isStale(): boolean {
    const { versions, sources } = this;
    return !versions || sources.some(({ storage }, i) => storage.version !== versions[i]);
  }

  /** The closed-over and the folded tensors, by id. It is the same array until one of the sources is written. */
  current(): readonly Tensor[] {
    if (this.isStale) this.fold();
    return this.tensors;
  }

  dispose(): void {
    this.shared.release(this.held);
    this.held = [];
    this.versions = undefined;
  }

  private fold(): void {
    const { graph, device, shared } = this;
    const keys = new Map(Array.from(graph.closedOver, ([value, tensor]) => [value, shared.keyOf(tensor)]));
    const nameOf = (value: Value): string => keys.get(value) as string;
    for (const { operation, args, outputs } of graph.setup) {
      const call = digestOf(`${operation.name} ${keyOf(args, nameOf)}`);
      for (const { value, leaf } of outputs) keys.set(value, `${call}#${leaf}`);
    }
    const wanted = new Map(graph.folded.map((value) => [nameOf(value), value]));
    const missing = [...wanted.values()].filter((value) => !shared.entries.has(nameOf(value)));
    const compute = (): Tensor[] => {
      const made = new Executor(nodesFor(missing, graph.setup), missing).run(bindConstants(graph.closedOver, []));
      // A constant from a refused index must never be kept.
      device.rangeFlag.throwIfRaised();
      return made as Tensor[];
    };
    const made = missing.length > 0 ? device.unscoped(() => device.scope(compute)) : [];
    for (const [i, value] of missing.entries()) shared.entries.set(nameOf(value), { tensor: made[i], holders: 0 });
    for (const key of wanted.keys()) (shared.entries.get(key) as Entry).holders++;
    shared.release(this.held);
    const tensors = bindConstants(graph.closedOver, []);
    for (const value of graph.folded) tensors[value.id] = (shared.entries.get(nameOf(value)) as Entry).tensor;
    this.tensors = tensors;
    this.held = [...wanted.keys()];
    this.versions = this.sources.map(({ storage }) => storage.version);
  }
}

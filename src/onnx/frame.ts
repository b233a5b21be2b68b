// The values of one run of a graph. It owns every tensor that it is shown, except those that the run borrows.
import type { Tensor } from "../runtime/tensor.js";
import type { Operand } from "./operand.js";
import type { Store } from "./store.js";

const tensorsOf = (operands: Iterable<Operand>): Set<Tensor> =>
  new Set(Array.from(operands, ({ tensors }) => tensors).flat());

export class Frame {
  private readonly borrowed: ReadonlySet<Tensor>;
  private readonly owned = new Set<Tensor>();

  constructor(
    /** To begin with, what the run borrows. */
    readonly values: Map<string, Operand>,
    private readonly store: Store,
  ) {
    this.borrowed = tensorsOf(values.values());
  }

  adopt(operand: Operand): Operand {
    for (const tensor of operand.tensors)
      if (!this.borrowed.has(tensor) && !this.store.owns(tensor)) this.owned.add(tensor);
    return operand;
  }

  /** Forgets the other values, and disposes the tensors that only they had. */
  keep(isLive: (name: string) => boolean): void {
    for (const name of this.values.keys()) if (!isLive(name)) this.values.delete(name);
    if (this.owned.size === 0) return;
    const live = tensorsOf(this.values.values());
    for (const tensor of this.owned) if (!live.has(tensor) && this.owned.delete(tensor)) tensor.dispose();
  }

  dispose(): void {
    for (const tensor of this.owned) tensor.dispose();
  }
}

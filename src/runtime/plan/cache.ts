// Finds the plan for a call without building a key. The arguments spell out a path through a tree, a token at a time.
import { fail, isPlainObject } from "../../core/errors.js";
import { Resource } from "../memory/resource.js";
import { Tensor } from "../tensor.js";

const MAX_DEPTH = 6;
/** Each item grows a branch, so an array of values that was passed by mistake must not be walked. */
const MAX_ITEMS = 65_536;
const hasOwn = Object.prototype.hasOwnProperty;
/** Tokens that no argument can be equal to. */
const [TENSOR, BUFFER, ARRAY, OBJECT, END, OTHER] = ["tensor", "buffer", "array", "object", "end", "other"].map(Symbol);

/** `===` and `Map` take −0 for 0, but a product with it has another sign. */
const MINUS_ZERO = Symbol("-0");

class Branch<Value> {
  value: Value | undefined;
  /** The child that was visited last. Most branches have no other, and a loop visits the same one again. */
  lastToken: unknown = this;
  lastChild: Branch<Value> = this;
  children: Map<unknown, Branch<Value>> | undefined;
}

class Tree<Value> {
  /** How many branches it has grown. */
  size = 0;
  plans = 0;
  /** About how much of the JavaScript heap its plans take. */
  bytes = 0;
  readonly counted = new WeakSet<object>();
  private readonly root = new Branch<Value>();

  /** Two calls end at the same branch only if one plan serves both. Collects the tensors and buffers in `found`. */
  branchFor(operator: unknown, args: readonly unknown[], found: Resource[]): Branch<Value> {
    let branch = this.step(this.root, operator);
    for (let i = 0; i < args.length; i++) branch = this.descend(branch, args[i], found, 1);
    return branch;
  }

  private descend(from: Branch<Value>, value: unknown, found: Resource[], depth: number): Branch<Value> {
    if (typeof value !== "object" || value === null) return this.step(from, Object.is(value, -0) ? MINUS_ZERO : value);
    if (value instanceof Tensor) {
      // V8 calls `push` out of line here.
      found[found.length] = value;
      return this.step(this.step(from, TENSOR), value.signature);
    }
    if (depth > MAX_DEPTH) fail("INVALID_ARGUMENT", "the options are nested too deeply, or refer to themselves");
    if (Array.isArray(value)) {
      if (value.length > MAX_ITEMS)
        fail(
          "INVALID_ARGUMENT",
          `an array among the arguments has ${value.length} items, and the limit is ${MAX_ITEMS}`,
        );
      let branch = this.step(from, ARRAY);
      for (let i = 0; i < value.length; i++) branch = this.descend(branch, value[i], found, depth + 1);
      return this.step(branch, END);
    }
    if (isPlainObject(value)) {
      let branch = this.step(from, OBJECT);
      // V8 reads the values of this loop by position, with no array of keys and no lookup by name.
      for (const key in value)
        if (hasOwn.call(value, key)) branch = this.descend(this.step(branch, key), value[key], found, depth + 1);
      return this.step(branch, END);
    }
    if (value instanceof Map) {
      const items = Array.from(value).flatMap(([key, item]) => [String(key), item]);
      return this.descend(this.step(from, Map), items, found, depth);
    }
    if (!(value instanceof Resource)) return this.step(from, OTHER);
    found.push(value);
    return this.step(from, BUFFER);
  }

  private step(from: Branch<Value>, token: unknown): Branch<Value> {
    return from.lastToken === token ? from.lastChild : this.addOrFind(from, token);
  }

  private addOrFind(from: Branch<Value>, token: unknown): Branch<Value> {
    if (from.lastChild !== from) from.children ??= new Map([[from.lastToken, from.lastChild]]);
    let child = from.children?.get(token);
    if (!child) {
      child = new Branch();
      from.children?.set(token, child);
      this.size++;
    }
    from.lastToken = token;
    from.lastChild = child;
    return child;
  }
}

/** A call's tensors and buffers, in the order of their slots. */
export function resourcesOf(args: readonly unknown[]): Resource[] {
  const found: Resource[] = [];
  new Tree().branchFor(undefined, args, found);
  return found;
}

/** A new plan grows one branch or more, and refused calls grow some too. */
const BRANCHES_PER_PLAN = 32;

/**
 * Bounded by two generations: a full tree becomes the old one, and the one before it is dropped. A plan that is still
 * in use moves to the new tree at its next call.
 */
export class PlanCache<Value> {
  /** Goes up when the plans are dropped, so that whoever kept one knows. */
  epoch = 0;
  private young = new Tree<Value>();
  private old = new Tree<Value>();

  constructor(
    /** What one generation holds. */
    private readonly capacity: { readonly plans: number; readonly bytes: number },
    /** Kernels that plans share count only once, and are then noted in `counted`. */
    private readonly bytesOf: (value: Value, counted: WeakSet<object>) => number,
  ) {}

  /** `make` is called on a miss. The call's tensors and buffers are added to `found`. */
  get(make: (args: readonly unknown[]) => Value, args: readonly unknown[], found: Resource[]): Value {
    const branch = this.young.branchFor(make, args, found);
    if (branch.value !== undefined) return branch.value;
    try {
      branch.value = this.old.branchFor(make, args, []).value ?? make(args);
      this.young.plans++;
      this.young.bytes += this.bytesOf(branch.value, this.young.counted);
      return branch.value;
    } finally {
      if (this.isFull) this.age();
    }
  }

  clear(): void {
    this.epoch++;
    this.age();
    this.age();
  }

  private get isFull(): boolean {
    const { young, capacity } = this;
    return (
      young.plans >= capacity.plans || young.bytes >= capacity.bytes || young.size >= BRANCHES_PER_PLAN * capacity.plans
    );
  }

  private age(): void {
    this.old = this.young;
    this.young = new Tree();
  }
}

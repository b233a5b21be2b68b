interface Store<K, V> {
  get(key: K): V | undefined;
  set(key: K, value: V): unknown;
}

/** The value under `key`, made and stored if there is none. */
export function remember<K, V>(store: Store<K, V>, key: K, make: (key: K) => V): V {
  let value = store.get(key);
  if (value === undefined) {
    value = make(key);
    store.set(key, value);
  }
  return value;
}

/**
 * An approximate LRU cache with two generations. A generation is full at `capacity` keys, or when its string keys have
 * `characters` in all. A string key spells out its value, so a long key means a large value.
 */
export class RecentMap<K, V> implements Store<K, V> {
  private young = new Map<K, V>();
  private old = new Map<K, V>();
  private used = 0;

  constructor(
    private readonly capacity: number,
    private readonly characters = 2 ** 20,
  ) {}

  get(key: K): V | undefined {
    const recent = this.young.get(key);
    if (recent !== undefined) return recent;
    const value = this.old.get(key);
    if (value !== undefined) this.set(key, value);
    return value;
  }

  set(key: K, value: V): void {
    if (typeof key === "string") this.used += key.length;
    if (this.young.set(key, value).size < this.capacity && this.used < this.characters) return;
    this.old = this.young;
    this.young = new Map();
    this.used = 0;
  }
}

/** The capacity of `memoize`, which exceeds the variants of one kernel in a model. Plans keep evicted kernels alive. */
export const MEMOIZED = 256;

/** Memoises a function of plain data, so that equal arguments give the very same object while it is in recent use. */
export function memoize<A extends unknown[], R>(make: (...args: A) => R): (...args: A) => R {
  const results = new RecentMap<string, R>(MEMOIZED);
  return (...args) => remember(results, JSON.stringify(args), () => make(...args));
}

export function lazy<T>(make: () => T): () => T {
  let made: { value: T } | undefined;
  return () => {
    made ??= { value: make() };
    return made.value;
  };
}

export function mapValues<K extends string, A, B>(
  record: Readonly<Record<K, A>>,
  map: (value: A, key: K) => B,
): Record<K, B> {
  const entries = Object.entries<A>(record).map(([key, value]) => [key, map(value, key as K)]);
  return Object.fromEntries(entries) as Record<K, B>;
}

/** The item with the lowest score; the first of them on a tie. */
export function minBy<T>(items: readonly T[], score: (item: T) => number): T {
  const scores = items.map(score);
  return items[scores.indexOf(Math.min(...scores))];
}

export function chunked<T>(items: readonly T[], size: number): T[][] {
  return Array.from({ length: Math.ceil(items.length / size) }, (_, i) => items.slice(i * size, (i + 1) * size));
}

/** For a list that is known not to be empty. */
export function lastOf<T>(items: readonly T[]): T {
  return items[items.length - 1];
}

import { type HostInt, IntVariable, loopWhile, unravel } from "../../../compiler/host/index.js";

/** A stretch of a flat index during which only the last coordinate changes. */
export interface Run {
  /** The coordinates of the run's first element. */
  readonly coordinates: readonly HostInt[];
  /** How many elements came before it. */
  readonly done: HostInt;
  readonly length: HostInt;
}

/** Covers `count` values of a flat index from `first` on. `run` is the size of the last axis. */
export function forEachRun(
  { sizes, run }: { sizes: readonly HostInt[]; run: HostInt },
  first: HostInt,
  count: HostInt,
  body: (run: Run) => void,
): void {
  if (sizes.length === 0) {
    body({ coordinates: [first], done: count.mul(0), length: count });
    return;
  }
  const [line, start] = unravel(first, [run]).map((value) => new IntVariable(value));
  const done = new IntVariable(0);
  loopWhile(
    () => done.lt(count),
    () => {
      const length = run.sub(start).min(count.sub(done));
      body({ coordinates: [...unravel(line, sizes.slice(0, -1)), start], done, length });
      done.set(done.add(length));
      line.set(line.add(1));
      start.set(0);
    },
  );
}

// koffi aborts the process if its thread is ended while it loads, binds a function or throws. So Warpsmith's own
// workers do those things inside a gate, and their owner does not end them while one is inside.

/** The words of a gate. `HOLD` in `threads.ts` hard-codes the offsets of the first two. */
export const GATE = { open: 0, inside: 1, stopping: 2, words: 3 } as const;

/** Runs `action` once the gate is open, unless the owner is stopping its workers. */
export function insideGate<T>(gate: Int32Array, action: () => T): T | undefined {
  Atomics.add(gate, GATE.inside, 1);
  Atomics.notify(gate, GATE.inside);
  try {
    // Machine code opens the gate, and cannot notify.
    while (Atomics.load(gate, GATE.open) === 0) Atomics.wait(gate, GATE.open, 0, 1);
    return Atomics.load(gate, GATE.stopping) === 0 ? action() : undefined;
  } finally {
    Atomics.sub(gate, GATE.inside, 1);
    Atomics.notify(gate, GATE.inside);
  }
}

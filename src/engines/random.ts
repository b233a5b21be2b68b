// The counter-based generator behind every seeded operator. It keeps no state, so threads draw in any order.
import type { HostWords } from "../compiler/host/index.js";
import type { U32 } from "../kernel.js";

const PHILOX = { rounds: 10, multipliers: [0xd2511f53, 0xcd9e8d57], keySteps: [0x9e3779b9, 0xbb67ae85] } as const;

interface Word<W> {
  add(other: number): W;
  xor(other: W): W;
}

/** Philox4x32-10 (Salmon et al., 2011): four random words from a counter of four and a key of two. */
function philoxWith<W extends Word<W>>(
  multiply: (word: W, factor: number) => { low: W; high: W },
  counter: readonly W[],
  key: readonly W[],
): W[] {
  let [a, b, c, d] = counter;
  for (let round = 0; round < PHILOX.rounds; round++) {
    const keys = key.map((word, i) => word.add((round * PHILOX.keySteps[i]) % 2 ** 32));
    const [first, second] = [a, c].map((word, i) => multiply(word, PHILOX.multipliers[i]));
    [a, b, c, d] = [second.high.xor(b).xor(keys[0]), second.low, first.high.xor(d).xor(keys[1]), first.low];
  }
  return [a, b, c, d];
}

export function philox(counter: readonly U32[], key: readonly U32[]): U32[] {
  return philoxWith<U32>((word, factor) => ({ low: word.mul(factor), high: word.mulHigh(factor) }), counter, key);
}

/** The same on the CPU, with an independent draw in each 32-bit lane. */
export function philoxOnHost(counter: readonly HostWords[], key: readonly HostWords[]): HostWords[] {
  return philoxWith((word, factor) => word.mulWide(factor), counter, key);
}

/** The key that a seed stands for. */
export function keyOfSeed(seed: number): number[] {
  return [seed % 2 ** 32, Math.floor(seed / 2 ** 32)];
}

// Finding the largest elements of a row on a GPU, for sampling and for routing.
import { allOf, type Float, i32, i64, type Pred, type U32, u32, u64, variable } from "../kernel.js";
import type { RowReader } from "./row-reader.js";

const NO_INDEX = 2 ** 32 - 1;

/**
 * An unsigned integer that sorts as the number does, with the two zeros equal. The key of an f64 has 64 bits, but is
 * typed as `U32` too, so that one kernel serves both precisions.
 */
export function sortKey(value: Float, ofNaN: "lowest" | "highest"): U32 {
  const [signed, unsigned] = (value.precision === "f64" ? [i64, u64] : [i32, u32]) as [typeof i32, typeof u32];
  const bits = value.add(0).bitcast(signed);
  const topBit = 2n ** BigInt(signed.bits - 1);
  const key = bits.bitcast(unsigned).xor(
    bits
      .shr(signed.bits - 1)
      .bitcast(unsigned)
      .or(topBit),
  );
  return value.eq(value).select(key, unsigned.of(ofNaN === "lowest" ? 0n : 2n * topBit - 1n));
}

/** Gives each thread of a team the combination of all their values. */
export type TeamReduction = (value: U32, combine: (a: U32, b: U32) => U32) => U32;

/** The argmax of a row, among the elements for which `competes` holds. Ties go to the first, and NaN is the largest. */
export function firstOfBest(
  reader: RowReader,
  { lane, team, length }: { lane: U32; team: number; length: U32 },
  reduceTeam: TeamReduction,
  competes?: (key: U32, index: U32) => Pred,
): { key: U32; index: U32 } {
  const best = variable(sortKey(reader.real.of(Number.NaN), "lowest"));
  const at = variable(u32.of(NO_INDEX));
  reader.forEach(lane, team, { from: 0, to: length }, ({ value, index, exists }) => {
    const key = sortKey(value, "highest");
    const wins = allOf([exists, key.gt(best.get()), ...(competes ? [competes(key, index)] : [])]);
    best.update((before) => wins.select(key, before));
    at.update((before) => wins.select(index, before));
  });
  const key = reduceTeam(best.get(), (a, b) => a.max(b));
  return { key, index: reduceTeam(best.get().eq(key).select(at.get(), NO_INDEX), (a, b) => a.min(b)) };
}

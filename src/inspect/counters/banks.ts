const BANKS = 32;
const BANK_BYTES = 4;

const depths = new Uint8Array(BANKS);
/** For each bank, the distinct words that a pass asks of it. */
const words = new Int32Array(BANKS * 32);

/**
 * How many passes a warp's access to shared memory takes beyond the fewest. One pass serves 128 bytes: all lanes of a
 * 4-byte access, each half of an 8-byte one, each quarter of a 16-byte one. Lanes that name one word share it.
 */
export function bankConflicts(addresses: Int32Array, lanes: number, bytes: number): number {
  const width = Math.max(bytes, BANK_BYTES);
  const together = (BANKS * BANK_BYTES) / width;
  let conflicts = 0;
  for (let first = 0; first < 32; first += together) {
    let deepest = 1;
    depths.fill(0);
    for (let lane = first; lane < first + together; lane++) {
      if (((lanes >>> lane) & 1) === 0) continue;
      // Accesses are aligned, so two that conflict in any bank conflict in their first.
      const word = addresses[lane] >>> 2;
      const bank = word % BANKS;
      let slot = 0;
      while (slot < depths[bank] && words[32 * bank + slot] !== word) slot++;
      if (slot < depths[bank]) continue;
      words[32 * bank + slot] = word;
      deepest = Math.max(deepest, ++depths[bank]);
    }
    conflicts += deepest - 1;
  }
  return conflicts;
}

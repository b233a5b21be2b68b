// Shrinks a source map to what the kernel language reads from it: the file and the line of each position.
const DIGITS = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";

/**
 * A segment is a list of signed numbers in base-64 VLQ: five bits to a digit, the lowest first, and the sign in bit 0.
 */
function decode(segment) {
  const numbers = [];
  let value = 0;
  let shift = 0;
  for (const character of segment) {
    const digit = DIGITS.indexOf(character);
    value |= (digit & 31) << shift;
    shift += 5;
    if (digit >= 32) continue;
    numbers.push(value & 1 ? -(value >> 1) : value >> 1);
    value = 0;
    shift = 0;
  }
  return numbers;
}

function encode(number) {
  let text = "";
  let value = number < 0 ? (-number << 1) | 1 : number << 1;
  for (; value >= 32; value >>= 5) text += DIGITS[(value & 31) | 32];
  return text + DIGITS[value];
}

/** Drops the names, and each segment that stays on the source line of the one before it. */
export function linesOnly({ version, sources, mappings }) {
  // Every number is relative to the previous segment, so those of a dropped segment are carried to the next.
  const carried = [0, 0, 0, 0];
  const lines = mappings.split(";").map((line) => {
    const kept = [];
    carried[0] = 0;
    for (const segment of line ? line.split(",") : []) {
      for (const [field, number] of decode(segment).slice(0, 4).entries()) carried[field] += number;
      const [, fileStep, lineStep] = carried;
      if (kept.length > 0 && fileStep === 0 && lineStep === 0) continue;
      kept.push(carried.map(encode).join(""));
      carried.fill(0);
    }
    return kept.join(",");
  });
  return { version, sources, names: [], mappings: lines.join(";") };
}

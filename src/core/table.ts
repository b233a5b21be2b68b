import { clamp } from "./integers.js";

/** Lays rows out under their headings. Columns whose heading starts with ">" are aligned to the right. */
export function formatTable(headings: readonly string[], rows: readonly (readonly string[])[]): string {
  const titles = headings.map((heading) => heading.replace(/^>/, ""));
  const widths = titles.map((title, i) => Math.max(title.length, ...rows.map((row) => row[i].length)));
  const line = (cells: readonly string[]): string =>
    cells
      .map((cell, i) => (headings[i].startsWith(">") ? cell.padStart(widths[i]) : cell.padEnd(widths[i])))
      .join("  ")
      .trimEnd();
  return [titles, widths.map((width) => "─".repeat(width)), ...rows].map(line).join("\n");
}

const threeDigits = (value: number): string => (value >= 999.5 ? value.toFixed(0) : value.toPrecision(3));

export function formatTime(milliseconds: number): string {
  if (milliseconds < 1) return `${threeDigits(1000 * milliseconds)} µs`;
  return milliseconds < 1000 ? `${threeDigits(milliseconds)} ms` : `${threeDigits(milliseconds / 1000)} s`;
}

/** A count per second with its SI prefix, such as "84.0 GFLOP/s". */
export function formatRate(perSecond: number, unit: string): string {
  const power = clamp(Math.floor(Math.log10(perSecond) / 3), 0, 5);
  return `${threeDigits(perSecond / 1000 ** power)} ${["", "k", "M", "G", "T", "P"][power]}${unit}/s`;
}

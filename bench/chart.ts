// A bar chart of ratios to the peers, as SVG.
import { range } from "#internal/core";

export interface Bars {
  readonly name: string;
  readonly goal: number;
  /** One for each series. */
  readonly ratios: readonly number[];
}

const COLOURS = ["#2563eb", "#93c5fd"];
const LABELS = 340;
const SCALE = 150;
const BAR = 11;
const GAP = 9;
const TOP = 40;
/** Longer bars are cut here; their figure stands beside them. */
const MOST = 3;

const escaped = (text: string): string => text.replace(/[&<]/g, (sign) => `&#${sign.charCodeAt(0)};`);
const xOf = (ratio: number): number => Math.round(LABELS + SCALE * Math.min(ratio, MOST));
const label = (x: number, y: number, text: string, anchor = "start"): string =>
  `<text x="${x}" y="${y}" text-anchor="${anchor}">${escaped(text)}</text>`;
const box = (x: number, y: number, width: number, height: number, fill: string): string =>
  `<rect x="${x}" y="${y}" width="${width}" height="${height}" fill="${fill}"/>`;

export function ratioChart(series: readonly string[], rows: readonly Bars[]): string {
  const pitch = series.length * BAR + GAP;
  const width = xOf(MOST) + 60;
  const bottom = TOP + rows.length * pitch;
  const legend = [...series, "goal"].flatMap((name, i) => [
    box(LABELS + 100 * i, 12, i < series.length ? BAR : 2, BAR, i < series.length ? COLOURS[i] : "#dc2626"),
    label(LABELS + 100 * i + 16, 22, name),
  ]);
  const grid = range(MOST + 1).flatMap((ratio) => [
    box(xOf(ratio), TOP - 5, 1, bottom - TOP + 5, ratio === 1 ? "#6b7280" : "#e5e7eb"),
    label(xOf(ratio), bottom + 14, ratio === 1 ? "the peer" : `${ratio}×`, "middle"),
  ]);
  const bars = rows.flatMap(({ name, goal, ratios }, row) => {
    const top = TOP + row * pitch;
    return [
      label(LABELS - 8, top + (pitch - GAP) / 2 + 4, name, "end"),
      ...ratios.flatMap((ratio, i) => [
        box(LABELS, top + i * BAR, xOf(ratio) - LABELS, BAR - 1, COLOURS[i]),
        label(xOf(Math.max(ratio, goal)) + 6, top + i * BAR + 9, `${ratio.toFixed(2)}×`),
      ]),
      box(xOf(goal) - 1, top - 2, 2, pitch - GAP + 3, "#dc2626"),
    ];
  });
  return [
    `<svg xmlns="http://www.w3.org/2000/svg" width="${width}" height="${bottom + 24}" font-family="sans-serif" font-size="11">`,
    "<title>How many times as fast as each peer</title>",
    box(0, 0, width, bottom + 24, "#fff"),
    ...legend,
    ...grid,
    ...bars,
    "</svg>\n",
  ].join("\n");
}

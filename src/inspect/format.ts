import { printable } from "../core/errors.js";
import type { Place } from "./report.js";

/** Three significant digits, with an SI prefix from ten thousand on. */
export function count(value: number): string {
  if (value < 10_000) return String(Number.isInteger(value) ? value : Number(value.toPrecision(3)));
  const rounded = Number(value.toPrecision(3));
  const power = Math.min(Math.floor(Math.log10(rounded) / 3), 5);
  return `${Number((rounded / 1000 ** power).toPrecision(3))} ${" kMGTP"[power]}`;
}

/** Only the whole is 100%, and only nothing is 0%. */
export function percent(share: number): string {
  const rounded = Math.round(100 * share);
  if (rounded === 0 && share > 0) return "<1%";
  return rounded === 100 && share < 1 - 1e-9 ? ">99%" : `${rounded}%`;
}

export const clip = (text: string, most: number): string => (text.length > most ? `${text.slice(0, most - 1)}…` : text);

/** A name from a file, as one short line. Names that are paths differ at their ends, so the middle is what goes. */
export function plainName(name: string, most = 120): string {
  const start = Math.floor(most / 3);
  const cut = (text: string): string =>
    text.length > most ? `${text.slice(0, start)}…${text.slice(start + 1 - most)}` : text;
  return cut(printable(cut(name)).replace(/[\n\p{Zl}\p{Zp}]/gu, "\\n"));
}

export const placeName = ({ source, ptxLine }: Place): string => source ?? `PTX line ${ptxLine}`;

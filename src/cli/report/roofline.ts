// The roofline plot, as SVG. A kernel's mark lies on the roof: it is the most that the kernel could reach.

import type { Gpu, Pipe } from "../../compiler/ptx/gpus.js";
import { clamp, range } from "../../core/integers.js";
import { count } from "../../inspect/format.js";
import type { KernelReport } from "../../inspect/report.js";
import { rooflineOf } from "../../inspect/totals.js";
import { html, type Markup } from "./markup.js";

const WIDTH = 1040;
const HEIGHT = 380;
const PLOT = { left: 64, right: WIDTH - 12, top: 12, bottom: HEIGHT - 48 } as const;

/** A logarithmic axis over whole powers of ten. */
function axis(low: number, high: number, from: number, to: number) {
  const first = Math.floor(Math.log10(low));
  const last = Math.ceil(Math.log10(high));
  const at = (value: number): number =>
    Number((from + ((to - from) * (clamp(Math.log10(value), first, last) - first)) / (last - first)).toFixed(1));
  return { at, low: 10 ** first, ticks: range(last - first + 1).map((i) => Number(`1e${first + i}`)) };
}

export function rooflinePlot(kernels: readonly KernelReport[], gpu: Gpu): Markup | undefined {
  const marks = kernels.flatMap(({ name, counters }, index) => {
    const roofline = counters && rooflineOf(counters, gpu);
    return roofline ? [{ ...roofline, name, number: index + 1 }] : [];
  });
  if (marks.length === 0) return undefined;
  const slope = gpu.bytesPerSecond / 1e12;
  const peakOf = (pipe: Pipe): number => gpu.flopsPerSecond[pipe] / 1e12;
  const pipes = [...new Set<Pipe>([...marks.map(({ pipe }) => pipe), "f32", "tensor f16"])];
  const peaks = pipes.map(peakOf);
  const intensities = marks.flatMap((it) => [it.intensity, it.uncachedIntensity]);
  const highest = Math.max(...peaks);
  const x = axis(
    Math.min(0.2, ...intensities) / 2,
    4 * Math.max(highest / slope, ...intensities),
    PLOT.left,
    PLOT.right,
  );
  const y = axis(Math.min(x.low * slope, ...peaks), 1.6 * highest, PLOT.bottom, PLOT.top);
  const startX = PLOT.left;
  const startY = y.at(x.low * slope);
  const ridgeX = x.at(highest / slope);
  const ridgeY = y.at(highest);
  const angle = ((180 / Math.PI) * Math.atan2(ridgeY - startY, ridgeX - startX)).toFixed(1);

  const grid = [
    x.ticks.map(
      (tick) => html`<path class="grid" d="M${x.at(tick)} ${PLOT.top}V${PLOT.bottom}"/>
        <text x="${x.at(tick)}" y="${PLOT.bottom + 18}" text-anchor="${x.at(tick) === PLOT.right ? "end" : "middle"}">${count(tick)}</text>`,
    ),
    y.ticks.map(
      (tick) => html`<path class="grid" d="M${PLOT.left} ${y.at(tick)}H${PLOT.right}"/>
        <text x="${PLOT.left - 8}" y="${y.at(tick) + 4}" text-anchor="end">${count(tick)}</text>`,
    ),
  ];
  const roofs = [...new Set(peaks)].map((peak) => {
    const names = pipes.filter((pipe) => peakOf(pipe) === peak).join(", ");
    return html`<path class="roof" d="M${x.at(peak / slope)} ${y.at(peak)}H${PLOT.right}"/>
      <text class="peak" x="${PLOT.right - 8}" y="${y.at(peak) - 14}" text-anchor="end">${names}: ${count(peak)} TFLOP/s</text>`;
  });
  const taken: number[] = [];
  const drawn = marks.map(({ name, number, pipe, intensity, uncachedIntensity }) => {
    const place = (it: number): [number, number] => [x.at(it), y.at(Math.min(it * slope, peakOf(pipe)))];
    const [markX, markY] = place(intensity);
    const [uncachedX, uncachedY] = place(uncachedIntensity);
    // The badges of kernels with similar intensity are stacked, so that they do not overlap.
    const badgeY = markY + 26 * (1 + taken.filter((other) => Math.abs(other - markX) < 22).length);
    taken.push(markX);
    return html`<a href="#kernel-${number}"><title>${name}: ${count(intensity)} FLOP/B in ${pipe}</title>
      <path class="drop" d="M${markX} ${markY}V${PLOT.bottom}"/>
      ${markX - uncachedX > 10 && html`<circle class="uncached" cx="${uncachedX}" cy="${uncachedY}" r="5"/>`}
      <circle class="mark" cx="${markX}" cy="${markY}" r="5.5"/><circle class="badge" cx="${markX}" cy="${badgeY}" r="10"/>
      <text class="number" x="${markX}" y="${badgeY + 4}" text-anchor="middle">${number}</text></a>`;
  });
  return html`<svg viewBox="0 0 ${WIDTH} ${HEIGHT}" role="img" aria-label="Roofline of the ${gpu.name}">
    <path class="under" d="M${startX} ${startY}L${ridgeX} ${ridgeY}H${PLOT.right}V${PLOT.bottom}H${startX}Z"/>${grid}
    <path class="roof" d="M${startX} ${startY}L${ridgeX} ${ridgeY}"/>${roofs}
    <text class="peak" transform="translate(${startX} ${startY}) rotate(${angle})" x="24" y="-12">memory: ${count(1000 * slope)} GB/s</text>
    <text x="${(PLOT.left + PLOT.right) / 2}" y="${HEIGHT - 6}" text-anchor="middle">FLOP per byte</text>
    <text transform="translate(14 ${PLOT.bottom / 2}) rotate(-90)" text-anchor="middle">Ceiling in TFLOP/s</text>
    ${drawn}</svg>`;
}

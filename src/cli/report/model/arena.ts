// A segment's arena, as SVG. Each temporary is as wide as its life and as tall as its bytes.
import { ceilPowerOfTwo, formatBytes, range } from "../../../core/integers.js";
import { html, type Markup } from "../markup.js";
import type { Segment } from "./sections.js";

const WIDTH = 1040;
const HEIGHT = 320;
const PLOT = { left: 72, right: WIDTH - 12, top: 24, bottom: HEIGHT - 44 } as const;
/** The largest are drawn. The rest would be thinner than a line. */
const MAX_BLOCKS = 4000;

/** The least of 1, 2, 5, 10, 20 and so on that cuts `steps` into at most 12 parts. */
function tickFor(steps: number): number {
  const power = 10 ** Math.max(0, Math.floor(Math.log10(steps / 12)));
  return power * ([1, 2, 5].find((it) => 12 * it * power >= steps) ?? 10);
}

export function arenaChart({ start, steps, blocks, arenaBytes, peak }: Segment): Markup {
  const round = (value: number): number => Number(value.toFixed(2));
  const x = (step: number): number => round(PLOT.left + ((PLOT.right - PLOT.left) * step) / steps.length);
  const y = (bytes: number): number => round(PLOT.bottom - ((PLOT.bottom - PLOT.top) * bytes) / arenaBytes);
  const bytesPerTick = ceilPowerOfTwo(Math.ceil(arenaBytes / 6));
  const stepsPerTick = tickFor(steps.length);
  const offsets = range(Math.floor(arenaBytes / bytesPerTick) + 1).map(
    (i) => html`<path class="grid" d="M${PLOT.left} ${y(i * bytesPerTick)}H${PLOT.right}"/>
      <text x="${PLOT.left - 8}" y="${y(i * bytesPerTick) + 4}" text-anchor="end">${formatBytes(i * bytesPerTick)}</text>`,
  );
  const numbers = range(steps.length)
    .filter((step) => (start + step) % stepsPerTick === 0)
    .map(
      (step) => html`<text x="${x(step + 0.5)}" y="${PLOT.bottom + 18}" text-anchor="middle">${start + step}</text>`,
    );
  const drawn = blocks.slice(0, MAX_BLOCKS).map(({ holds, offset, bytes, firstStep, lastStep }) => {
    const [left, top] = [x(firstStep), y(offset + bytes)];
    const title = `${holds}, ${formatBytes(bytes)}, steps ${start + firstStep}–${start + lastStep}`;
    return html`<rect class="block${holds === "workspace" && " scratch"}" x="${left}" y="${top}" width="${round(x(lastStep + 1) - left)}" height="${round(y(offset) - top)}"><title>${title}</title></rect>\n`;
  });
  const peakX = x(peak.step + 0.5);
  return html`<svg viewBox="0 0 ${WIDTH} ${HEIGHT}" role="img" aria-label="Offsets in the arena against steps">
    ${offsets}${numbers}${drawn}<path class="summit" d="M${peakX} ${PLOT.top - 6}V${PLOT.bottom}"/>
    <text class="peak" x="${peakX}" y="${PLOT.top - 10}" text-anchor="${peakX > WIDTH / 2 ? "end" : "start"}">${formatBytes(peak.bytes)} alive at step ${start + peak.step}</text>
    <text x="${(PLOT.left + PLOT.right) / 2}" y="${HEIGHT - 6}" text-anchor="middle">Step</text></svg>`;
}

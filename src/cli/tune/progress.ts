import type { TuneOptions } from "../../index.js";

const BAR_CELLS = 24;
const ERASE_LINE = "\r\x1b[K";

/** A bar on a terminal, and a line for each problem anywhere else. */
export class ProgressBar {
  private readonly start = performance.now();
  private shown = "";

  constructor(private readonly seconds: number) {}

  readonly update: NonNullable<TuneOptions["onProgress"]> = ({ problem, done, total }) => {
    const { stderr } = process;
    if (!stderr.isTTY && problem === this.shown) return;
    this.shown = problem;
    const elapsed = (performance.now() - this.start) / 1000;
    // The work ends with the problems or with the budget, whichever runs out first.
    const filled = Math.round(BAR_CELLS * Math.min(Math.max(done / total, elapsed / this.seconds), 1));
    const line = `${"█".repeat(filled).padEnd(BAR_CELLS, "░")} ${done}/${total} done, ${elapsed.toFixed(0)} s  ${problem}`;
    // A line that wraps could not be erased.
    stderr.write(stderr.isTTY ? ERASE_LINE + line.slice(0, (stderr.columns || 80) - 1) : `${line}\n`);
  };

  close(): void {
    if (process.stderr.isTTY) process.stderr.write(ERASE_LINE);
  }
}

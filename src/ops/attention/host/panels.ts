// A panel is a few rows, transposed, so that each lane holds a row. A line of a panel is one element of every row. The
// softmax then never reduces across lanes, and keys and values need no transpose: their elements are broadcast.

import {
  HostInt,
  HostPointer,
  type HostTarget,
  HostVector,
  type IntLike,
  IntVariable,
  lanesOf,
  loop,
  scratch,
  VectorVariable,
} from "../../../compiler/host/index.js";
import { type Precision, sizeOf } from "../../../core/dtypes.js";
import { range, roundUp } from "../../../core/integers.js";
import { overlap, type Span } from "../problem.js";
import { forEachPiece, type Row, type ScratchMatrix, transposeInto } from "./rows.js";
import { spanAt } from "./sequence.js";

/** The lines in each of a product's last tiles. Fewer accumulators would leave the FMA units waiting. */
export const SHORT_TILE = 4;

export const panelWidth = (target: HostTarget, precision: Precision): number =>
  target.tile.vectors * lanesOf(target, precision);

/** What a product is added to, given what the result holds. It comes last, so that it does not swallow small terms. */
export type Initial = (old: HostVector, vector: number) => HostVector;
type RowAt = (row: HostInt) => Row;

interface PanelProduct {
  /** Its element (i, d) lies at `i·steps[0] + d·steps[1]`. Up to three lines past `lines` are read. */
  readonly matrix: HostPointer;
  readonly steps: readonly [line: number, depth: number];
  readonly lines: IntLike;
  readonly depth: IntLike;
  /** `panel` has `depth` lines. `result` receives `lines` lines, or up to three more. */
  readonly panel: HostPointer;
  readonly result: HostPointer;
  /** The elements from one line of `panel` to the next. Default: the width of a panel. */
  readonly pitch?: number;
  /** Default: zero. */
  readonly initial?: Initial;
}

export class Panels {
  readonly lanes: number;
  /** The rows of a panel, and so the elements in each of its lines. */
  readonly width: number;

  constructor(
    private readonly target: HostTarget,
    readonly precision: Precision,
  ) {
    this.lanes = lanesOf(target, precision);
    this.width = panelWidth(target, precision);
  }

  /** The elements of a panel of `lines` lines, with room to overshoot. */
  sizeOf(lines: number): number {
    return this.width * roundUp(lines + SHORT_TILE, this.lanes);
  }

  reserve(lines: number, panels = 1): HostPointer {
    return scratch(this.precision, panels * this.sizeOf(lines));
  }

  /** Rows of `columns` elements. The extra cache line leaves room to overshoot, and spreads a column over the cache. */
  reserveMatrix(rows: number, columns: number): ScratchMatrix {
    const pitch = roundUp(columns, 16) + 16;
    return { start: scratch(this.precision, (rows + SHORT_TILE) * pitch), pitch };
  }

  /** Cuts some rows into panels, and calls `body` with the rows and the index of each. */
  forEach(rows: Span<HostInt>, body: (own: Span<HostInt>, index: HostInt) => void): void {
    loop(rows.to.sub(rows.from).ceilDiv(this.width), (index) =>
      body(overlap(spanAt(rows.from.add(index.mul(this.width)), this.width), rows), index),
    );
  }

  /** The places of the vectors of one line. */
  vectorsAt(panel: HostPointer, line: IntLike = 0): HostPointer[] {
    const start = panel.at(HostInt.of(line).mul(this.width));
    return range(this.width / this.lanes).map((vector) => start.at(vector * this.lanes));
  }

  fill(panel: HostPointer, lines: IntLike, value: number): void {
    loop(lines, (line) => {
      for (const place of this.vectorsAt(panel, line)) place.store(HostVector.of(value));
    });
  }

  /** Fills a panel with the `lines` elements that `write` gives each row. The last row stands in for missing ones. */
  gather(
    panel: HostPointer,
    staging: ScratchMatrix,
    rows: Span<HostInt>,
    lines: IntLike,
    write: (row: HostInt, into: HostPointer) => void,
  ): void {
    loop(this.width, (i) => write(rows.from.add(i).min(rows.to.sub(1)), staging.start.at(i.mul(staging.pitch))));
    transposeInto({ start: panel, pitch: this.width }, staging, [this.width, lines], this.lanes);
  }

  /** Fills a panel with rows times `factor`. It also gives them as they were before the transpose. */
  load(panel: HostPointer, rows: Span<HostInt>, size: number, source: RowAt, factor?: HostVector): ScratchMatrix {
    const staging = this.reserveMatrix(this.width, size);
    this.gather(panel, staging, rows, size, (row, into) => this.copy(into, source(row), size, factor));
    return staging;
  }

  copy(into: HostPointer, row: Row, size: number, factor?: HostVector): void {
    forEachPiece(size, this.lanes, (piece) => into.at(piece.at).store(row.load(piece).mul(factor ?? 1)));
  }

  /** Stores each row, multiplied by its lane of the one line of `factors`. */
  store(panel: HostPointer, rows: Span<HostInt>, size: number, target: RowAt, factors: HostPointer): void {
    const staging = this.reserveMatrix(this.width, size);
    transposeInto(staging, { start: panel, pitch: this.width }, [size, this.width], this.lanes);
    loop(rows.to.sub(rows.from), (i) => {
      const from = staging.start.at(i.mul(staging.pitch));
      const to = target(rows.from.add(i));
      const factor = factors.at(i).splat();
      forEachPiece(size, this.lanes, (piece) => to.store(piece, from.at(piece.at).load().mul(factor)));
    });
  }

  /** result = matrix × panel. */
  multiply(product: PanelProduct): void {
    const { rows } = this.target.tile;
    // The last whole tile must not overshoot further than a short one does.
    const to = HostInt.of(product.lines).sub(Math.max(2 * SHORT_TILE, rows - SHORT_TILE));
    const from = loop({ to, step: rows }, (line) => this.multiplyTile(product, line, rows));
    loop({ from, to: product.lines, step: SHORT_TILE }, (line) => this.multiplyTile(product, line, SHORT_TILE));
  }

  private multiplyTile(product: PanelProduct, first: HostInt, lines: number): void {
    const { matrix, steps, depth, panel, pitch = this.width, result, initial } = product;
    const origin = result.at(first.mul(this.width));
    const places = range(lines).map((line) => this.vectorsAt(origin, line));
    const tile = places.map((line) => line.map(() => new VectorVariable(0)));
    const cursors = [matrix.at(first.mul(steps[0])), panel].map(({ address }) => new IntVariable(address));
    const [left, right] = cursors.map((cursor) => HostPointer.from(this.precision, cursor));

    const advance = (from: IntLike, count: number): HostInt =>
      loop({ from, to: HostInt.of(depth).sub(count - 1), step: count }, () => {
        for (const d of range(count)) {
          const vectors = this.vectorsAt(right.at(d * pitch)).map((place) => place.load());
          for (const [line, accumulators] of tile.entries()) {
            const element = left.at(line * steps[0] + d * steps[1]).splat();
            for (const [i, sum] of accumulators.entries()) sum.set(element.fma(vectors[i], sum));
          }
        }
        for (const [i, step] of [steps[1], pitch].entries())
          cursors[i].set(cursors[i].add(count * step * sizeOf(this.precision)));
      });
    advance(advance(0, this.target.unroll), 1);
    for (const [line, accumulators] of tile.entries())
      for (const [i, sum] of accumulators.entries())
        places[line][i].store(initial ? initial(places[line][i].load(), i).add(sum) : sum);
  }
}

import {
  HostInt,
  type HostParamsOf,
  type HostPointer,
  HostVector,
  type IntLike,
  IntVariable,
  loop,
  loopWhile,
  scratch,
  sweep,
  when,
} from "../../../compiler/host/index.js";
import { lineAt } from "../../../engines/host.js";
import { type AttentionSpec, type attentionParams, overlap, type Span, visibleKeys } from "../problem.js";
import { elementAt, type Row, rowAt } from "./rows.js";

type HostAttention = HostParamsOf<ReturnType<typeof attentionParams>>;

/** The keys of one sequence, as one group of heads sees them. Lengths and page numbers are clamped. */
export class Sequence {
  readonly length: HostInt;
  private readonly keyHead: HostInt;

  constructor(
    readonly p: HostAttention,
    readonly spec: AttentionSpec,
    readonly batch: HostInt,
    readonly group: HostInt,
  ) {
    this.length = p.lengths ? elementAt(p.lengths, [batch]).loadInt().max(0).min(p.capacity) : p.capacity;
    this.keyHead = group.div(p.groupsPerKeyHead);
  }

  /** A row's batch, head and query. */
  locate(row: HostInt): HostInt[] {
    const query = row.div(this.p.pack);
    return [this.batch, this.group.sub(query).mul(this.p.pack).add(row), query];
  }

  /** The keys that the band shows to any of `rows`, or to all of them. */
  keysOf(rows: Span<HostInt>, which: "any" | "all" = "any"): Span<HostInt> {
    const [first, last] = [rows.from, rows.to.sub(1)].map((row) =>
      visibleKeys(this.p.band, this.length, row.div(this.p.pack)),
    );
    return which === "any" ? { from: first.from, to: last.to } : { from: last.from, to: first.to };
  }

  /** Where the row of a key or its value starts. The last key stands in for later ones. */
  startOf(name: "k" | "v", key: HostInt): HostPointer {
    const { p, batch, keyHead } = this;
    const { pages } = p;
    const index = key.min(this.length.sub(1));
    if (!pages) return elementAt(p[name], [batch, keyHead, index]);
    const entry = index.div(pages.size);
    const page = elementAt(pages, [batch, entry]).loadInt().min(pages.last).max(0);
    return elementAt(p[name], [page, keyHead, index.sub(entry.mul(pages.size))]);
  }

  /** Calls `body` for each run of keys that lie within one page, with the address of the run's first. */
  forEachRun(name: "k" | "v", keys: Span<HostInt>, body: (run: Span<HostInt>, start: HostPointer) => void): void {
    const { pages } = this.p;
    if (!pages) {
      body(keys, this.startOf(name, keys.from));
      return;
    }
    const from = new IntVariable(keys.from);
    loopWhile(
      () => from.lt(keys.to),
      () => {
        const to = from.div(pages.size).add(1).mul(pages.size).min(keys.to);
        body({ from, to }, this.startOf(name, from));
        from.set(to);
      },
    );
  }

  forEachKey(name: "k" | "v", keys: Span<HostInt>, body: (key: HostInt, row: Row) => void): void {
    const tensor = this.p[name];
    this.forEachRun(name, keys, (run, start) =>
      loop(run, (key) => body(key, rowAt(start.at(key.sub(run.from).mul(tensor.strides[2])), tensor, this.spec[name]))),
    );
  }

  /** Runs `body` unless there are no keys, or the block mask hides them all from all the rows. */
  unlessEmpty(rows: Span<HostInt>, keys: Span<HostInt>, body: () => void): void {
    when(keys.from.lt(keys.to), () => {
      if (!this.p.blocks) return body();
      const visible = new IntVariable(0);
      loop(rows, (row) => this.forEachBlock(this.locate(row), keys, (flag) => visible.set(visible.max(flag))));
      when(visible.ne(0), body);
    });
  }

  get hasBias(): boolean {
    return this.spec.mask !== undefined || this.spec.isSparse;
  }

  /** Writes what the masks add to one row's scores, −∞ where they hide a key. It may overshoot by part of a vector. */
  writeBias(into: HostPointer, row: readonly HostInt[], keys: Span<HostInt>, lanes: number): void {
    const { mask } = this.p;
    const { precision } = this.spec;
    const count = keys.to.sub(keys.from);
    const choices = scratch(precision, lanes);
    choices.store(HostVector.of((lane) => (lane === 0 ? -Infinity : 0)));
    const start = mask && elementAt(mask, [...row, keys.from]);
    if (!mask || !start) loop({ to: count, step: lanes }, (i) => into.at(i).store(HostVector.of(0)));
    else if (this.spec.mask?.dtype === "bool" && this.spec.mask.isContiguous)
      sweep(count, (i, partial) => into.at(i).store(start.at(i).load({ count: partial }).eq(0).select(-Infinity, 0)));
    else if (this.spec.mask?.dtype === "bool")
      loop(count, (i) => into.at(i).copyFrom(choices.at(start.at(i.mul(mask.strides[3])).loadByte().min(1))));
    else {
      const line = lineAt(start, this.spec.mask?.isContiguous ? "contiguous" : "strided", mask.strides[3]);
      sweep(count, (i, partial) => into.at(i).store(line.load(i, partial)));
    }
    this.forEachBlock(row, keys, (flag, { from, to }) =>
      when(flag.eq(0), () =>
        loop({ from: from.sub(keys.from), to: to.sub(keys.from) }, (i) => into.at(i).copyFrom(choices)),
      ),
    );
  }

  /** Visits the elements of the block mask that cover `keys` in one row, each with the keys that it covers. */
  private forEachBlock(
    [batch, head, query]: readonly HostInt[],
    keys: Span<HostInt>,
    body: (flag: HostInt, keys: Span<HostInt>) => void,
  ): void {
    const { blocks } = this.p;
    if (!blocks) return;
    const flags = elementAt(blocks, [batch, head, query.div(blocks.queries)]);
    loop({ from: keys.from.div(blocks.keys), to: keys.to.ceilDiv(blocks.keys) }, (index) =>
      body(
        flags.at(index.mul(blocks.strides[3])).loadByte(),
        overlap(keys, spanAt(index.mul(blocks.keys), blocks.keys)),
      ),
    );
  }
}

export const spanAt = (from: IntLike, count: IntLike): Span<HostInt> => ({
  from: HostInt.of(from),
  to: HostInt.of(from).add(count),
});

/** A hidden key's score is −∞ even if the key holds NaN. */
export const biased = (score: HostVector, bias: HostVector): HostVector =>
  bias.eq(-Infinity).select(bias, score.add(bias));

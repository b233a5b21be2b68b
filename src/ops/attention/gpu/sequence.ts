import { WARP_SIZE } from "../../../compiler/ptx/targets.js";
import { offsetOf } from "../../../engines/gpu.js";
import {
  block,
  type ConstPointer,
  elementType,
  type Float,
  type I32,
  type I64,
  type Int,
  i32,
  i64,
  loop,
  type ParamsOf,
  type Pred,
  type Source,
  thread,
  type U32,
  u32,
  type Value,
  variable,
  warp,
} from "../../../kernel.js";
import { type AttentionSpec, type attentionParams, type Span, visibleKeys } from "../problem.js";

export type GpuAttention = ParamsOf<ReturnType<typeof attentionParams>>;

export interface GpuSpec extends AttentionSpec {
  /** Each tile of scores lies within one block of the block mask, so no single score needs to consult it. */
  readonly tilesFitBlocks: boolean;
  /**
   * The scale is applied before the softmax, and not fused into its exponent. That costs an instruction, but works with
   * any scale and mask.
   */
  readonly scalesFirst: boolean;
}

/** Whether the masks are consulted for every score, and not only in the tiles that the band cuts. */
export const masksEveryScore = ({ mask, isSparse, tilesFitBlocks }: Omit<GpuSpec, "scalesFirst">): boolean =>
  mask !== undefined || (isSparse && !tilesFitBlocks);

export interface Visibility {
  readonly isVisible: Pred;
  /** What an additive mask holds. */
  readonly bias?: Float;
}

/** `block.x` through a shuffle. Otherwise ptxas would keep every value derived from it in registers throughout. */
export const freshBlockIndex = (): U32 => warp.shuffle(block.x, 0);

/** The coordinates that are left out are zero. */
export function elementAt<P extends ConstPointer<Value, "global">>(
  { data, strides }: { readonly data: P; readonly strides: readonly I64[] },
  coordinates: readonly U32[],
): P {
  return data.at(offsetOf(coordinates, strides));
}

export const spanAt = (from: I32, count: I32 | number): Span<I32> => ({ from, to: from.add(count) });

/** The keys of one sequence, as one group of heads sees them. Lengths and page numbers are clamped. */
export class Sequence<Params extends GpuAttention = GpuAttention, Spec extends GpuSpec = GpuSpec> {
  readonly length: I32;
  readonly keyHead: U32;

  constructor(
    readonly p: Params,
    readonly spec: Spec,
    readonly batch: U32,
    readonly group: U32,
  ) {
    this.length = p.lengths ? elementAt(p.lengths, [batch]).load().to(i32).max(0).min(p.capacity) : p.capacity;
    this.keyHead = group.div(p.groupsPerKeyHead);
  }

  /** A row's batch, head and query. The last row stands in for those past it. */
  locate(row: U32): U32[] {
    const { pack, rows } = this.p;
    const inRange = row.min(rows.sub(1));
    return [this.batch, this.group.mul(pack.value).add(inRange.rem(pack)), inRange.div(pack)];
  }

  /** The keys that the band shows to any of `count` rows, or to all of them. */
  keysOf(first: U32, count: number, which: "any" | "all" = "any"): Span<I32> {
    const [top, bottom] = [first, first.add(count - 1)].map((row) =>
      visibleKeys(this.p.band, this.length, this.locate(row)[2].to(i32)),
    );
    return which === "any" ? { from: top.from, to: bottom.to } : { from: bottom.from, to: top.to };
  }

  /** The row of a key or its value. Outside `wanted` nothing is read, so no stale slot gets into a product. */
  keyRow(name: "k" | "v", key: I32, wanted?: Span<I32>): Source {
    const { p, batch, keyHead } = this;
    const index = key.to(u32);
    const mask = wanted && key.sub(wanted.from).to(u32).lt(wanted.to.sub(wanted.from).max(0).to(u32));
    if (!p.pages)
      return { pointer: elementAt(p[name], [batch, keyHead]).at(index.to(i64).mul(p[name].strides[2])), mask };
    const page = elementAt(p.pages, [batch, index.div(p.pages.size)])
      .load(0, { mask })
      .to(i32);
    const place = [page.min(p.pages.last).max(0).to(u32), keyHead, index.rem(p.pages.size)];
    return { pointer: elementAt(p[name], place), mask };
  }

  /** Whether the block mask shows any of some keys to any of `count` rows. Every warp works it out for itself. */
  seesAny(first: U32, count: number, keys: Span<I32>): Pred {
    const isEmpty = keys.to.le(keys.from);
    if (this.spec.tilesFitBlocks) return this.blockMaskAt(first, keys.from.to(u32), isEmpty.not());
    const { keys: size } = this.p.blocks as NonNullable<GpuAttention["blocks"]>;
    const visible = variable(u32.of(0));
    loop({ from: thread.lane, to: isEmpty.select(u32.of(0), count), step: WARP_SIZE }, (row) => {
      const from = keys.from.to(u32);
      loop({ from: from.sub(from.rem(size)), to: keys.to.to(u32), step: size.value }, (key) =>
        visible.update((flags) => flags.or(this.blockMaskAt(first.add(row), key).to(u32))),
      );
    });
    return warp.any(visible.get().ne(0));
  }

  /**
   * Whether a row sees the key `base + offset`, and the mask's bias for it. The slow path sets `isUntiled`, since no
   * check of a whole tile has consulted the block mask for it.
   */
  visibility(row: U32, base: I32, offset: number, isUntiled = false): Visibility {
    const { p, spec } = this;
    const { from, to } = this.keysOf(row, 1);
    let isVisible = from.sub(base).le(offset).and(to.sub(base).gt(offset));
    let bias: Float | undefined;
    if (p.mask) {
      const start = elementAt(p.mask, this.locate(row));
      const place = spec.mask?.isContiguous
        ? start.at(base).at(offset)
        : start.at(base.add(offset).to(i64).mul(p.mask.strides[3]));
      const entry = place.load(0, { mask: isVisible });
      if (spec.mask?.dtype === "bool") isVisible = (entry as Int).ne(0);
      else {
        bias = entry.to(elementType(spec.precision));
        isVisible = isVisible.and(bias.ne(-Infinity));
      }
    }
    if (p.blocks && (isUntiled || !spec.tilesFitBlocks))
      isVisible = this.blockMaskAt(row, base.add(offset).to(u32), isVisible);
    return { isVisible, bias };
  }

  private blockMaskAt(row: U32, key: U32, mask?: Pred): Pred {
    const blocks = this.p.blocks as NonNullable<GpuAttention["blocks"]>;
    const [batch, head, query] = this.locate(row);
    const place = [batch, head, query.div(blocks.queries), key.div(blocks.keys)];
    return (elementAt(blocks, place).load(0, { mask }) as Int).ne(0);
  }
}

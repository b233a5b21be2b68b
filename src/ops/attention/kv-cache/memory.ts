import { remember } from "../../../core/collections.js";
import type { DType } from "../../../core/dtypes.js";
import { ceilDiv, range } from "../../../core/integers.js";
import type { Device } from "../../../runtime/device.js";
import type { Tensor } from "../../../runtime/tensor.js";
import { copy } from "../../elementwise/copy.js";

export interface Geometry {
  readonly layers: number;
  readonly heads: number;
  readonly dim: number;
  readonly dtype: DType;
  readonly sequences: number;
  readonly capacity: number;
  /** One for each layer, where they were given. */
  readonly keyScales?: readonly number[];
  readonly valueScales?: readonly number[];
  /** Absent in a contiguous cache. */
  readonly paging?: { readonly pages: number; readonly pageSize: number };
}

/** One layer of a cache, as `attention` takes it. */
export interface KvLayer {
  /** `[sequences, heads, capacity, dim]`, or in a paged cache the pool, `[pages, heads, pageSize, dim]`. */
  readonly keys: Tensor;
  readonly values: Tensor;
  /** i32 `[sequences]` */
  readonly kvLengths: Tensor;
  /** i32 `[sequences, maxPages]`, only in a paged cache. */
  readonly blockTable?: Tensor;
  /** What the keys were divided by, if the cache has such scales. */
  readonly keyScale?: number;
  /** What the values were divided by. */
  readonly valueScale?: number;
}

/** A cache's tensors and its views of them. No scope frees them. */
export class CacheMemory {
  private readonly owned: Tensor[] = [];
  /** The keys and the values, `[layers, pages, heads, pageSize, dim]`. */
  private readonly pools: readonly Tensor[];
  private readonly lengths: Tensor;
  private readonly table: Tensor | undefined;
  private readonly views = new Map<string, readonly KvLayer[]>();

  constructor(
    private readonly device: Device,
    private readonly geometry: Geometry,
  ) {
    const { layers, heads, dim, dtype, sequences, capacity, paging } = geometry;
    const zeros = (shape: number[], type: DType): Tensor => this.own(() => device.zeros({ shape, dtype: type }));
    try {
      const shape = [layers, paging?.pages ?? sequences, heads, paging?.pageSize ?? capacity, dim];
      this.pools = range(2).map(() => zeros(shape, dtype));
      this.lengths = zeros([sequences], "i32");
      this.table = paging && zeros([sequences, ceilDiv(capacity, paging.pageSize)], "i32");
    } catch (error) {
      this.dispose();
      throw error;
    }
  }

  /** Each layer, for the sequences from `start` up to `end`. */
  layersOf(start: number, end: number): readonly KvLayer[] {
    return remember(this.views, `${start} ${end}`, () => {
      const { table } = this;
      const { keyScales, valueScales } = this.geometry;
      const [kvLengths, blockTable] = [this.lengths, table].map(
        (all) => all && this.own(() => all.slice(0, start, end)),
      );
      return range(this.geometry.layers).map((layer) => {
        const [keys, values] = this.pools.map((pool) =>
          this.own(() => {
            const whole = pool.slice(0, layer, layer + 1).reshape(pool.shape.slice(1));
            return table ? whole : whole.slice(0, start, end);
          }),
        );
        return Object.freeze({
          keys,
          values,
          kvLengths: kvLengths as Tensor,
          ...(blockTable && { blockTable }),
          ...(keyScales && { keyScale: keyScales[layer] }),
          ...(valueScales && { valueScale: valueScales[layer] }),
        });
      });
    });
  }

  writeLength(sequence: number, length: number): void {
    this.device.scope(() => this.lengths.slice(0, sequence, sequence + 1).write([length]));
  }

  /** Writes part of a sequence's table, from the place `first` on. */
  writePages(sequence: number, first: number, pages: readonly number[]): void {
    this.device.scope(() =>
      this.table
        ?.slice(0, sequence, sequence + 1)
        .slice(1, first, first + pages.length)
        .write(pages),
    );
  }

  /** Copies the first `slots` of a page, or all of it, in every layer. */
  copyPage(from: number, to: number, slots?: number): void {
    this.device.scope(() => {
      for (const pool of this.pools) {
        const [source, out] = [from, to].map((page) => pool.slice(1, page, page + 1).slice(3, 0, slots));
        copy(source, { out });
      }
    });
  }

  dispose(): void {
    for (const tensor of this.owned) tensor.dispose();
  }

  private own(make: () => Tensor): Tensor {
    const tensor = this.device.unscoped(() => this.device.scope(make));
    this.owned.push(tensor);
    return tensor;
  }
}

import { limitArguments, refuseExtraArguments } from "../../../core/arity.js";
import { checkInteger, checkOptions } from "../../../core/check.js";
import { remember } from "../../../core/collections.js";
import { fail, show, within } from "../../../core/errors.js";
import type { Capture } from "../../../runtime/capture/capture.js";
import type { Device } from "../../../runtime/device.js";
import { checkNotTracing } from "../../../runtime/operator/dispatch.js";
import type { Tensor } from "../../../runtime/tensor.js";
import { append } from "./append.js";
import { extend } from "./extend.js";
import { Lease } from "./lease.js";
import { CacheMemory, type Geometry, type KvLayer } from "./memory.js";
import { PageAllocator } from "./page-allocator.js";

/** New tokens that a cache has made room for. */
export interface KvStep {
  /** Their positions, i32 `[sequences, tokens]`, for `rope`. */
  readonly positions: Tensor;
  /**
   * Stores their keys and values, `[sequences, heads, tokens, dim]`, in one layer. Gives all that the layer holds.
   *
   * @example
   * const { keys, values, ...where } = step.append(layer, k, v);
   * const mixed = attention(q, keys, values, { causal: true, ...where });
   */
  append(layer: number, k: Tensor, v: Tensor): KvLayer;
}

/** The pages are handed out on the host, which a traced graph would not repeat. */
function checkStepNotTraced(): void {
  checkNotTracing(
    "this change to a KV cache",
    "use device.capture for a step, and jit for the parts between its appends",
  );
}

/**
 * The keys and values of several sequences, in every layer of a model. Lengths advance on the device. The host keeps
 * count too, even of replays, so it hands out pages and refuses a step that does not fit without waiting for the device.
 */
export class KvCache implements Disposable {
  readonly #device: Device;
  readonly #geometry: Geometry;
  readonly #memory: CacheMemory;
  readonly #allocator: PageAllocator | undefined;
  readonly #lengths: number[];
  /** How many tokens each replay of a graph adds to each sequence. */
  readonly #captured = new WeakMap<Capture, number[]>();
  /** Counts the forks, roll-backs and frees, each of which may take a step's slots away. */
  #epoch = 0;
  #isDisposed = false;

  /** @internal */
  constructor(device: Device, geometry: Geometry) {
    const { sequences, paging } = geometry;
    this.#device = device;
    this.#geometry = geometry;
    this.#memory = new CacheMemory(device, geometry);
    this.#allocator = paging && new PageAllocator(sequences, paging.pages, paging.pageSize);
    this.#lengths = new Array<number>(sequences).fill(0);
  }

  /** How many tokens each sequence holds. */
  get lengths(): readonly number[] {
    return [...this.#lengths];
  }

  /** How many pages no sequence holds; undefined in a contiguous cache. */
  get freePages(): number | undefined {
    return this.#allocator?.freePages;
  }

  /**
   * Makes room for more tokens in every sequence, or in those from `start` up to `end`. If they do not fit, this
   * throws `OUT_OF_MEMORY` and changes nothing. In `device.capture`, each replay does the same.
   *
   * @example
   * const step = cache.extend(prompt.length, { sequences: [2, 3] });
   */
  extend(tokens: number, options: { readonly sequences?: readonly [start: number, end: number] } = {}): KvStep {
    return this.#call("extend", () => {
      checkStepNotTraced();
      checkInteger("tokens", tokens, 0);
      const [start, end] = this.#checkRange(checkOptions("the options", options, ["sequences"]).sequences);
      const growth = this.#lengths.map((_, sequence) => (sequence >= start && sequence < end ? tokens : 0));
      const { capture } = this.#device.kernels;
      const layers = this.#memory.layersOf(start, end);
      if (!capture) this.#checkRoom(growth);
      const positions = extend(layers[0].kvLengths, tokens);
      if (capture) this.#growOnReplay(capture, growth);
      else this.#grow(growth);
      const lease = new Lease(capture, () => this.#epoch);
      return {
        positions,
        append: (...args) =>
          this.#call("append", () => {
            refuseExtraArguments("append", 3, args);
            const [index, k, v] = args;
            checkStepNotTraced();
            lease.checkFor(this.#device.kernels.capture);
            const layer = layers[checkInteger("layer", index, 0, layers.length - 1)];
            const { keys, values, blockTable, keyScale, valueScale } = layer;
            append(k, v, { keys, values, positions, blockTable, keyScale, valueScale });
            return layer;
          }),
      };
    });
  }

  /** Makes `to` a copy of `from`, dropping what it held. In a paged cache they share pages until one writes to them. */
  fork(from: number, to: number): void {
    this.#change("fork", () => {
      const length = this.#lengths[this.#checkSequence("from", from)];
      if (this.#checkSequence("to", to) === from) return;
      if (this.#allocator) {
        this.#allocator.shrink(to, 0);
        this.#allocator.share(from, to);
        this.#memory.writePages(to, 0, this.#allocator.tables[to]);
      } else this.#memory.copyPage(from, to, length);
      this.#setLength(to, length);
    });
  }

  /** Forgets a sequence's last `tokens`, such as the rejected part of a draft. */
  rollBack(sequence: number, tokens: number): void {
    this.#change("rollBack", () => {
      const length = this.#lengths[this.#checkSequence("sequence", sequence)];
      this.#setLength(sequence, length - checkInteger("tokens", tokens, 0, length));
    });
  }

  /** Empties a sequence. Its pages return to the pool, unless a fork holds them. */
  free(sequence: number): void {
    this.#change("free", () => this.#setLength(this.#checkSequence("sequence", sequence), 0));
  }

  /** Lets go of the memory, which no `device.scope` does. Doing so twice is safe. */
  dispose(): void {
    this.#isDisposed = true;
    this.#memory.dispose();
  }

  [Symbol.dispose](): void {
    this.dispose();
  }

  #call<T>(name: string, action: () => T): T {
    return within(name, () => {
      this.#checkOpen();
      return action();
    });
  }

  #change(name: string, action: () => void): void {
    this.#call(name, () => {
      this.#device.checkNotCapturing("this change to a KV cache");
      action();
      this.#epoch++;
    });
  }

  #checkOpen(): void {
    this.#device.checkOpen();
    if (this.#isDisposed) fail("DISPOSED", "the KV cache has been disposed");
  }

  #checkSequence(name: string, sequence: number): number {
    return checkInteger(name, sequence, 0, this.#lengths.length - 1);
  }

  #checkRange(range: readonly number[] = [0, this.#lengths.length]): readonly number[] {
    if (!Array.isArray(range) || range.length !== 2)
      fail("INVALID_ARGUMENT", `sequences must be [start, end], got ${show(range)}`);
    const start = checkInteger("sequences[0]", range[0], 0, this.#lengths.length);
    return [start, checkInteger("sequences[1]", range[1], start, this.#lengths.length)];
  }

  #checkRoom(growth: readonly number[]): void {
    const { capacity } = this.#geometry;
    const lengths = this.#lengths;
    const allocator = this.#allocator;
    const full = (reason: string): never =>
      fail("OUT_OF_MEMORY", `the KV cache is full: ${reason}; nothing was changed, so roll back or free a sequence`);
    const long = lengths.findIndex((length, sequence) => length + growth[sequence] > capacity);
    if (long >= 0)
      full(`sequence ${long} holds ${lengths[long]} of ${capacity} tokens, and needs ${growth[long]} more`);
    const needed = allocator?.needed(lengths, growth) ?? 0;
    if (allocator && needed > allocator.freePages)
      full(`it has ${allocator.freePages} free pages, and needs ${needed}`);
  }

  #grow(growth: readonly number[]): void {
    const firstChanged = new Map<number, number>();
    for (const { sequence, index, page, copyOf } of this.#allocator?.grow(this.#lengths, growth) ?? []) {
      if (copyOf !== undefined) this.#memory.copyPage(copyOf, page);
      remember(firstChanged, sequence, () => index);
    }
    for (const [sequence, first] of firstChanged)
      this.#memory.writePages(sequence, first, this.#allocator?.tables[sequence].slice(first) ?? []);
    for (const [sequence, tokens] of growth.entries()) this.#lengths[sequence] += tokens;
  }

  #growOnReplay(capture: Capture, growth: readonly number[]): void {
    const perReplay = remember(this.#captured, capture, () => {
      const perReplay = growth.map(() => 0);
      capture.preludes.push({
        check: () => {
          this.#checkOpen();
          this.#checkRoom(perReplay);
        },
        run: () => this.#grow(perReplay),
      });
      return perReplay;
    });
    for (const [sequence, tokens] of growth.entries()) perReplay[sequence] += tokens;
  }

  #setLength(sequence: number, length: number): void {
    this.#allocator?.shrink(sequence, length);
    this.#lengths[sequence] = length;
    this.#memory.writeLength(sequence, length);
  }
}

limitArguments(KvCache, { extend: 2, fork: 2, rollBack: 2, free: 1 });

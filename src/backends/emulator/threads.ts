import { WARP_SIZE } from "../../compiler/ptx/targets.js";
import { range } from "../../core/integers.js";
import { HEADER } from "./frame.js";

export const ALL_LANES = -1;
export const WARPGROUP_SIZE = 128;

/** The frames of a cluster's threads, block after block. Sets of lanes are 32-bit masks. */
export class Threads {
  readonly warpsPerBlock: number;
  readonly warps: number;
  /** The number of threads, including the padding that makes each block start a new warp. */
  readonly count: number;
  /** For each warp, the lanes that have not exited. */
  readonly live: Int32Array;
  private readonly sizes: Uint8Array;

  /** `first` and `stride` count words. */
  constructor(
    private readonly words: Int32Array,
    private readonly first: number,
    readonly stride: number,
    perBlock: number,
    readonly blocks: number,
  ) {
    this.warpsPerBlock = Math.ceil(perBlock / WARP_SIZE);
    this.warps = blocks * this.warpsPerBlock;
    this.count = this.warps * WARP_SIZE;
    this.live = new Int32Array(this.warps);
    this.sizes = new Uint8Array(this.warps).map((_, warp) =>
      Math.min(WARP_SIZE, perBlock - (warp % this.warpsPerBlock) * WARP_SIZE),
    );
  }

  rankOf(thread: number): number {
    return Math.floor((thread >> 5) / this.warpsPerBlock);
  }

  /** The first warp of a warp's warpgroup. */
  firstOfWarpgroup(warp: number): number {
    return warp - ((warp % this.warpsPerBlock) % (WARPGROUP_SIZE / WARP_SIZE));
  }

  frameOf(thread: number): number {
    return this.first + thread * this.stride;
  }

  get(thread: number, word: number): number {
    return this.words[this.frameOf(thread) + word];
  }

  set(thread: number, word: number, value: number): void {
    this.words[this.frameOf(thread) + word] = value;
  }

  setAll(warp: number, lanes: number, word: number, value: number): void {
    const { words, stride } = this;
    for (let rest = lanes, at = this.frameOf(warp * WARP_SIZE) + word; rest !== 0; rest >>>= 1, at += stride) {
      if (rest & 1) words[at] = value;
    }
  }

  sizeOf(warp: number): number {
    return this.sizes[warp];
  }

  /** Every lane that the warp has. */
  lanesOf(warp: number): number {
    return (-1 >>> (WARP_SIZE - this.sizeOf(warp))) | 0;
  }

  /** The lanes whose frames hold `value` in some word; by default, those in a state. */
  lanesWith(warp: number, value: number, word: number = HEADER.state): number {
    const { words, stride } = this;
    let lanes = 0;
    for (
      let lane = 0, size = this.sizeOf(warp), at = this.frameOf(warp * WARP_SIZE) + word;
      lane < size;
      lane++, at += stride
    ) {
      if (words[at] === value) lanes |= 1 << lane;
    }
    return lanes;
  }

  /** The lowest thread among some lanes. */
  firstOf(warp: number, lanes: number): number {
    return warp * WARP_SIZE + 31 - Math.clz32(lanes & -lanes);
  }

  membersOf(warp: number, lanes: number): number[] {
    return range(WARP_SIZE).flatMap((lane) => ((lanes >>> lane) & 1 ? [warp * WARP_SIZE + lane] : []));
  }
}

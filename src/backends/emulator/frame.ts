// Each emulated thread has a frame in Wasm memory: a header, a mailbox, its local memory, then its registers.

/** The header's words. */
export const HEADER = {
  /** The basic block to run next. */
  pc: 0,
  state: 1,
  /** Instructions run in the current time slice. */
  steps: 2,
  /** The thread's linear index in its cluster, where each block starts a new warp. */
  index: 3,
  /** Wasm addresses of the launch's parameters and, without checks, of shared memory. */
  params: 4,
  shared: 5,
  tid: 6,
  ntid: 9,
  ctaid: 12,
  nctaid: 15,
  dynamicSharedBytes: 18,
  /** The site of the barrier or wait that the thread last stopped at. */
  stoppedAt: 19,
  /** The carry of `add.cc` and related instructions. */
  carry: 20,
  /** The index of the thread's warp in its block, and the rank of that block in its cluster. */
  warp: 21,
  rank: 22,
  /** When the latest `wgmma` that the thread has waited for was issued. */
  wgmmaDone: 23,
} as const;

/** Compiled code leaves operands here for the instructions that JavaScript carries out, and finds results here. */
export const MAILBOX = 24;
const MAILBOX_WORDS = 40;
export const LOCAL_MEMORY_OFFSET = 4 * (MAILBOX + MAILBOX_WORDS);

/** A positive state means that the thread waits for others at site `state − 1`. */
export const STATE = { running: 0, exited: -1, polling: -2, atBarrier: -3 } as const;

/** Typed views of the Wasm memory that holds the frames. */
export class Views {
  readonly u8: Uint8Array;
  readonly u16: Uint16Array;
  readonly i32: Int32Array;
  readonly f32: Float32Array;
  readonly f64: Float64Array;
  readonly i64: BigInt64Array;

  constructor(readonly buffer: ArrayBufferLike) {
    this.u8 = new Uint8Array(buffer);
    this.u16 = new Uint16Array(buffer);
    this.i32 = new Int32Array(buffer);
    this.f32 = new Float32Array(buffer);
    this.f64 = new Float64Array(buffer);
    this.i64 = new BigInt64Array(buffer);
  }
}

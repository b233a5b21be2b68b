import { checkInteger } from "../../core/check.js";
import { cluster } from "../dsl/cluster.js";
import { loop, variable } from "../dsl/control.js";
import { thread } from "../dsl/geometry.js";
import { type U32, u32 } from "../dsl/int.js";
import { BOOLEAN, COUNT, checkCall, checkMethods, FUNCTION, optional, record } from "../dsl/signature.js";
import { INTEGER } from "../dsl/value.js";
import { Mbarrier } from "./mbarrier.js";

export interface RingOptions {
  readonly stages: number;
  /** How many warps of a block read each stage. */
  readonly consumerWarps: number;
  /** Whether the blocks of the cluster fill each other's stages. A stage is then free only when all have read it. */
  readonly multicast?: boolean;
}

/** The one thread that fills a ring. */
export interface Producer {
  /** Waits until the next stage is free, and calls `start`, whose copies must bring exactly `bytes` to `barrier`. */
  fill(bytes: U32 | number, start: (stage: U32, barrier: Mbarrier) => void): void;
  /** Waits until everything has been read. With multicast it must come last: other blocks signal this one till then. */
  drain(): void;
}

/** One of the warps that read a ring. All its lanes make each call. */
export interface Consumer {
  /** Waits until the next stage is full, and gives its number. */
  acquire(): U32;
  /** Hands back the oldest stage that this warp holds. Whatever reads it must have finished. */
  release(): void;
}

/** Steps round the ring. The parity flips with each lap, as the barriers' phases do. */
function cursor(stages: number, firstParity: number): () => { stage: U32; parity: U32 } {
  const position = variable(u32.of(0));
  const lap = variable(u32.of(firstParity));
  return () => {
    const stage = position.get();
    const parity = lap.get();
    const isLast = stage.eq(stages - 1);
    position.set(isLast.select(u32.of(0), stage.add(1)));
    lap.set(parity.xor(isLast.to(u32)));
    return { stage, parity };
  };
}

/** The barriers and phases of stages that TMA fills while other warps read. Call `Mbarrier.publish()` before use. */
export class Ring {
  private readonly stages: number;
  private readonly blocks: number;
  private readonly full: Mbarrier;
  private readonly free: Mbarrier;

  constructor(options: RingOptions) {
    checkCall("Ring", arguments, {
      options: record({ stages: COUNT, consumerWarps: COUNT, multicast: optional(BOOLEAN) }),
    });
    const { stages, consumerWarps, multicast = false } = options;
    this.stages = checkInteger("stages", stages, 1);
    this.blocks = multicast ? cluster.size : 1;
    this.full = Mbarrier.create({ count: stages, arrivals: 1 });
    this.free = Mbarrier.create({ count: stages, arrivals: consumerWarps * this.blocks });
  }

  producer(): Producer {
    // On the first lap the producer waits for the phase before the first, which counts as complete.
    const next = cursor(this.stages, 1);
    const claim = (): U32 => {
      const { stage, parity } = next();
      this.free.at(stage).wait(parity);
      return stage;
    };
    const producer: Producer = {
      fill: (bytes, start) => {
        const stage = claim();
        this.full.at(stage).expect(bytes);
        start(stage, this.full.at(stage));
      },
      drain: () => loop(this.stages, () => void claim()),
    };
    return checkMethods("producer", producer, { fill: { bytes: INTEGER, start: FUNCTION }, drain: {} });
  }

  consumer(): Consumer {
    const next = cursor(this.stages, 0);
    const oldest = cursor(this.stages, 0);
    const consumer: Consumer = {
      acquire: () => {
        const { stage, parity } = next();
        this.full.at(stage).wait(parity);
        return stage;
      },
      // For each block of the cluster, one lane arrives on behalf of the warp.
      release: () =>
        this.free.at(oldest().stage).arrive({
          mask: thread.lane.lt(this.blocks),
          block: this.blocks > 1 ? thread.lane.rem(this.blocks) : undefined,
        }),
    };
    return checkMethods("consumer", consumer, { acquire: {}, release: {} });
  }
}

checkMethods("", Ring.prototype, { producer: {}, consumer: {} });

import { checkInteger } from "../../core/check.js";
import { range } from "../../core/integers.js";
import { cluster } from "../dsl/cluster.js";
import { loopWhile, when } from "../dsl/control.js";
import { thread } from "../dsl/geometry.js";
import { type U32, type U64, u32, u64 } from "../dsl/int.js";
import { shared } from "../dsl/memory.js";
import { MASK, type Pointer } from "../dsl/pointer.js";
import { guardOf, type Pred, pred } from "../dsl/predicate.js";
import { ANY, COUNT, checkMethods, type Kind, kind, optional, record } from "../dsl/signature.js";
import { trace } from "../dsl/trace.js";
import { coerce, compute, INTEGER } from "../dsl/value.js";
import { type Address, integer, named } from "../ptx/model.js";

const MAX_COUNT = 2 ** 20 - 1;
const SINK = named("_");

export interface ArriveOptions {
  /** Only threads where this holds arrive. */
  readonly mask?: Pred;
  /** The rank, in the cluster, of the block whose barrier is meant. Default: this block. */
  readonly block?: U32 | number;
}

/**
 * A barrier in shared memory that counts arrivals and bytes (sm_90 and later). A phase ends when all the arrivals
 * and all the bytes that they announced have come, and the next begins. Phases are told apart by their parity.
 */
export class Mbarrier {
  private constructor(private readonly word: Pointer<U64, "shared">) {}

  /** `count` barriers that each wait for `arrivals`. Nobody may use them before `Mbarrier.publish()`. */
  static create({ arrivals, count = 1 }: { readonly arrivals: number; readonly count?: number }): Mbarrier {
    const words = shared(u64, count, { align: 8 });
    const expected = integer(checkInteger("arrivals", arrivals, 1, MAX_COUNT));
    when(thread.index.eq(0), () => {
      for (const i of range(count)) trace().emit("mbarrier.init.shared::cta.b64", [words.at(i).address, expected]);
    });
    return new Mbarrier(words);
  }

  /** Shows all new barriers to the block, its cluster and the copy engine. Every thread must call it. */
  static publish(): void {
    trace().emit(cluster.size > 1 ? "fence.mbarrier_init.release.cluster" : "fence.proxy.async.shared::cta", []);
    cluster.sync();
  }

  /** The barrier `index` further on, of those that were created together. */
  at(index: U32 | number): Mbarrier {
    return new Mbarrier(this.word.at(index));
  }

  arrive({ mask, block }: ArriveOptions = {}): void {
    const guard = guardOf(mask);
    if (block === undefined) {
      trace().emit("mbarrier.arrive.shared::cta.b64", [SINK, this.address], { guard });
      return;
    }
    const remote = compute(u32, "mapa.shared::cluster.u32", this.word.base.register, coerce(u32, block));
    trace().emit("mbarrier.arrive.shared::cluster.b64", [SINK, { ...this.address, base: remote.register }], { guard });
  }

  /** Arrives, and announces that copies will bring `bytes` in this phase. */
  expect(bytes: U32 | number): void {
    if (typeof bytes === "number") checkInteger("the bytes that a barrier expects", bytes, 0, MAX_COUNT);
    trace().emit("mbarrier.arrive.expect_tx.shared::cta.b64", [SINK, this.address, coerce(u32, bytes).operand]);
  }

  /** Waits for the end of the latest phase of this parity. The first phase is 0, and waiting for 1 then passes. */
  wait(parity: U32 | number): void {
    const { operand, known } = coerce(u32, parity);
    if (known !== undefined) checkInteger("the parity of a phase", Number(known), 0, 1);
    const isOpen = (): Pred => {
      const result = trace().register("pred");
      trace().emit("mbarrier.try_wait.parity.shared::cta.b64", [result, this.address, operand]);
      return pred.wrap(result);
    };
    loopWhile(
      () => isOpen().not(),
      () => {},
    );
  }

  /** @internal */
  get address(): Address {
    return this.word.address;
  }
}

export const MBARRIER: Kind = kind("an Mbarrier", (it) => it instanceof Mbarrier);

checkMethods("Mbarrier", Mbarrier, {
  create: { options: record({ arrivals: ANY, count: optional(COUNT) }) },
  publish: {},
});
checkMethods("", Mbarrier.prototype, {
  at: { index: INTEGER },
  arrive: { options: optional(record({ mask: MASK, block: optional(INTEGER) })) },
  expect: { bytes: INTEGER },
  wait: { parity: INTEGER },
});

// Both kernels run as one chunk, with an expert in each lane of 64 bits.
import {
  firstLanes,
  type HostInt,
  type HostParamsOf,
  type HostTarget,
  type HostVector,
  HostWords,
  hostKernel,
  IntVariable,
  lanesOf,
  loop,
  reduceLanes,
  scratch,
  sweep,
  VectorVariable,
} from "../../../compiler/host/index.js";
import { mapValues, memoize } from "../../../core/collections.js";
import { type ADJUST_PARAMS, apportion, CONSERVE_PARAMS, capacityAt, SCALE_PARAMS } from "./rate.js";

const wordsOf = (vector: HostVector): HostWords => new HostWords(vector);
const addWords = (a: HostVector, b: HostVector): HostVector => a.bitwise("addBits", b);

/** Visits the counts a vector at a time. A negative count is taken as zero. `partial` marks the last few. */
function forEachCount(
  p: HostParamsOf<typeof ADJUST_PARAMS>,
  isDense: boolean,
  body: (counts: HostWords, first: HostInt, partial?: HostInt) => void,
): void {
  sweep(p.experts, (first, count) => {
    const counts = p.counts.at(first.mul(p.countStride));
    body(counts.loadWords({ count, stride: isDense ? undefined : p.countStride }).max(0), first, count);
  });
}

/** `isDense` says that both tensors are contiguous. */
export const hostScaleKernel = memoize((isDense: boolean, target: HostTarget) =>
  hostKernel({ name: "scaleCapacities", target, precision: "f64", params: SCALE_PARAMS }, (p) => {
    const rate = { whole: HostWords.fromInt(p.rate.whole), digits: p.rate.digits.map(HostWords.fromInt) };
    const bounds = mapValues({ min: p.min, max: p.max }, HostWords.fromInt);
    const stride = isDense ? undefined : p.capacityStride;
    forEachCount(p, isDense, (counts, first, count) =>
      p.capacities.at(first.mul(p.capacityStride)).storeWords(capacityAt(rate, counts, bounds), { count, stride }),
    );
  }),
);

export const hostConserveKernel = memoize((isDense: boolean, target: HostTarget) =>
  hostKernel({ name: "conserveCapacities", target, precision: "f64", params: CONSERVE_PARAMS }, (p) => {
    const { spare, shareOf } = apportion<HostWords>(
      {
        constant: HostWords.of,
        sum(term) {
          const sum = new VectorVariable(0);
          forEachCount(p, isDense, (counts, _, partial) => {
            const { vector } = term(counts);
            sum.set(addWords(sum, partial ? vector.bitwise("and", firstLanes(partial)) : vector));
          });
          return wordsOf(reduceLanes(sum, addWords));
        },
        iterate: (start, remaining, step) =>
          start[0].vector
            .iterate(
              start.map(({ vector }) => vector),
              (state) => remaining(state.map(wordsOf)).ne(0).vector,
              (state) => step(state.map(wordsOf)).map(({ vector }) => vector),
            )
            .map(wordsOf),
      },
      mapValues({ min: p.min, max: p.max, total: p.total }, HostWords.fromInt),
    );

    // The spare slots go to the tied experts in order, so this part takes one expert at a time.
    const lanes = lanesOf(target, "f64");
    const capacities = scratch("i32", lanes);
    const ties = scratch("i32", lanes);
    ties.storeWords(spare);
    const left = new IntVariable(ties.loadInt());
    forEachCount(p, isDense, (counts, first, partial) => {
      const { capacity, tie } = shareOf(counts);
      capacities.storeWords(capacity);
      ties.storeWords(tie);
      loop(partial ?? lanes, (lane) => {
        const extra = ties.at(lane).loadInt().min(left);
        p.capacities.at(first.add(lane).mul(p.capacityStride)).storeInt(capacities.at(lane).loadInt().add(extra));
        left.set(left.sub(extra));
      });
    });
  }),
);

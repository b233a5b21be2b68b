import { chunked, memoize } from "../../../core/collections.js";
import { type DType, type Precision, sizeOf } from "../../../core/dtypes.js";
import { ceilDiv, clamp, commonAlignment } from "../../../core/integers.js";
import { offsetOf, threadItem } from "../../../engines/gpu.js";
import { precisionOfAll } from "../../../engines/views.js";
import {
  divisor,
  elementType,
  type F64,
  type Float,
  f64,
  kernel,
  loop,
  type ParamsOf,
  range,
  type U32,
  u32,
  unravel,
  Vec,
} from "../../../kernel.js";
import { type Algorithm, defineAlgorithm } from "../../../runtime/plan/algorithm.js";
import {
  angleArguments,
  angleParams,
  cosineAndSine,
  type FrequencySource,
  frequencySource,
  headArguments,
  headParams,
  type RopeProblem,
  type RopeStyle,
} from "./problem.js";

const THREADS = 128;
/** A thread's angles serve this many heads at most, and fewer where that would leave multiprocessors idle. */
const MAX_HEADS = 8;
const THREADS_PER_MULTIPROCESSOR = 1024;

interface RopeSpec {
  readonly dtypes: readonly [x: DType, output: DType];
  readonly precision: Precision;
  readonly source: FrequencySource;
  readonly style: RopeStyle;
  /** How many pairs a thread rotates, and how many elements one access moves. */
  readonly pairs: number;
  readonly width: number;
}

function frequencyOf(p: ParamsOf<ReturnType<typeof angleParams>>, first: U32, lane: number, lanes: number): F64 {
  if (p.frequencies) return p.frequencies.load(offsetOf([first.add(lane)], [p.frequencyStride])).to(f64);
  // The high bits come first, so that the lanes share their product.
  return p.factors.reduceRight((product, factor, bit) => {
    if (2 ** bit < lanes) return lane & (2 ** bit) ? product.mul(factor) : product;
    const isSet = first.and(2 ** bit).ne(0);
    return product.mul(isSet.select(factor, 1));
  }, f64.of(1));
}

const ropeKernel = memoize(({ dtypes, precision, source, style, pairs, width }: RopeSpec) => {
  const params = {
    ...angleParams(source),
    ...headParams(...dtypes),
    sizes: [divisor, divisor, divisor],
    items: u32,
    heads: u32,
    headsPerThread: u32,
  };
  const real = elementType(precision);
  return kernel({ name: "rope", threads: THREADS, params }, (p) => {
    const item = threadItem(THREADS, p.items);
    const [batch, group, token, piece] = unravel(item, p.sizes);
    const first = piece.mul(pairs);
    // Whole revolutions are dropped in f64: in f32 the angle at position 100,000 would be off by a hundredth.
    const scale = p.positions
      .load(offsetOf([batch, token], p.positionStrides))
      .to(f64)
      .mul(p.revolutionsPerRadian);
    const rotations = range(pairs).map((lane) => {
      const revolutions = frequencyOf(p, first, lane, pairs).mul(scale);
      return cosineAndSine<Float>(revolutions.sub(revolutions.round()).to(real));
    });

    const columns = range((2 * pairs) / width).map((access) => {
      const start = access * width;
      if (style === "interleaved") return first.mul(2).add(start);
      return start < pairs ? first.add(start) : first.add(p.pairs).add(start - pairs);
    });
    const from = group.mul(p.headsPerThread);
    loop({ from, to: from.add(p.headsPerThread).min(p.heads) }, (head) => {
      const offsets = (strides: typeof p.xStrides) =>
        columns.map((column) =>
          offsetOf([batch, head, token, column], width > 1 ? [...strides.slice(0, 3), 1] : strides),
        );
      const { lanes } = Vec.concat(offsets(p.xStrides).map((offset) => p.x.load(offset, { width }))).to(real);
      const rotated = [...lanes];
      for (const [pair, [cosine, sine]] of rotations.entries()) {
        const [a, b] = style === "half" ? [pair, pair + pairs] : [2 * pair, 2 * pair + 1];
        // (a, b) ← (a cos − b sin, b cos + a sin)
        rotated[a] = lanes[a].fma(cosine, lanes[b].mul(sine).neg());
        rotated[b] = lanes[b].fma(cosine, lanes[a].mul(sine));
      }
      const pieces = chunked(rotated, width);
      for (const [i, offset] of offsets(p.yStrides).entries()) p.y.store(offset, Vec.of(pieces[i]).to(p.y.type));
    });
  });
});

export const gpuRope: Algorithm<RopeProblem> = defineAlgorithm("rope/rope", "gpu", {
  name: "rope",
  plan(problem, planner) {
    const { x, output: y, style } = problem;
    const [batch, heads, length, dim] = x.shape;
    const widest = Math.min(x.widthAlong(3), y.widthAlong(3), 16 / sizeOf(x.dtype));
    const width = style === "half" ? commonAlignment(widest, [dim / 2]) : widest;
    const pairs = style === "half" ? width : Math.max(width / 2, 1);
    const pieces = dim / 2 / pairs;
    const busy = planner.hardware.target.multiprocessors * THREADS_PER_MULTIPROCESSOR;
    const headsPerThread = clamp(Math.floor((batch * heads * length * pieces) / busy), 1, MAX_HEADS);
    const groups = ceilDiv(heads, headsPerThread);
    const items = batch * groups * length * pieces;
    const spec = { precision: precisionOfAll([x, y]), source: frequencySource(problem), style, pairs, width };
    planner.launch(ropeKernel({ dtypes: [x.dtype, y.dtype], ...spec }), ceilDiv(items, THREADS), {
      ...angleArguments(problem),
      ...headArguments(problem),
      sizes: [groups, length, pieces],
      items,
      heads,
      headsPerThread,
    });
  },
});

import { memoize } from "../../core/collections.js";
import { sizeOf } from "../../core/dtypes.js";
import { ceilDiv } from "../../core/integers.js";
import { block, type I64, i64, kernel, type Pred, range, thread, unravel, Vec, when } from "../../kernel.js";
import { type Algorithm, defineAlgorithm } from "../../runtime/plan/algorithm.js";
import { offsetOf, streamingCost, threadItem } from "../gpu.js";
import { bytesOf } from "../views.js";
import { evaluate, repeat } from "./evaluate.js";
import { drawUniform, WORDS_PER_BLOCK } from "./noise.js";
import { type MapProblem, type MapSpec, mapArguments, mapParams, specOf } from "./problem.js";

const THREADS = 256;

/** Where accesses are one element wide, a thread has this many in flight, a block's width apart. */
const IN_FLIGHT = 4;

function optionsOf(spec: MapSpec) {
  // Left to itself ptxas would rather spill a formula in f64, or of many tensors, than give up a block.
  const minBlocks = (spec.working === "f64" && spec.formula.apply) || spec.tensors.length > 7 ? 1 : undefined;
  return { name: spec.formula.name, threads: THREADS, minBlocks, params: mapParams(spec) };
}

/** Each tensor's stride along the last axis. A stride of zero or one is a constant, which saves arithmetic. */
function stepsOf({ tensors, axes }: MapSpec, strides: readonly (readonly I64[])[]): I64[] {
  return tensors.map(
    ({ spacing }, i) => ({ contiguous: i64.of(1), repeated: i64.of(0), strided: strides[i][axes - 1] })[spacing],
  );
}

/** For an output that takes no wide stores: neighbouring threads take neighbouring elements, which coalesces best. */
const narrowKernel = memoize((spec: MapSpec) =>
  kernel(optionsOf(spec), (p) => {
    const steps = stepsOf(spec, p.strides);
    const elements = range(IN_FLIGHT).map((i) => {
      const item = block.x
        .mul(IN_FLIGHT * THREADS)
        .add(thread.x)
        .add(i * THREADS);
      const coordinates = unravel(item, p.sizes);
      return {
        mask: item.lt(p.items),
        offsets: steps.map((step, tensor) => offsetOf(coordinates, p.strides[tensor].with(-1, step))),
      };
    });
    const loaded = p.inputs.map((pointer, i) =>
      Vec.of(elements.map(({ mask, offsets }) => pointer.load(offsets[spec.outputs + i], { mask }))),
    );
    const { noise } = p;
    const last = spec.tensors.length - 1;
    const drawn = noise
      ? [Vec.concat(elements.map(({ offsets }) => drawUniform(noise, offsets[last], steps[last], 1, false)))]
      : [];
    for (const [i, { lanes }] of evaluate(spec, IN_FLIGHT, loaded, p.scalars, drawn).entries())
      for (const [lane, { mask, offsets }] of elements.entries()) p.outputs[i].store(offsets[i], lanes[lane], { mask });
  }),
);

/** Each thread takes `width` neighbours along the last axis, in accesses as wide as each tensor's alignment allows. */
const wideKernel = memoize((spec: MapSpec, width: number, accessWidths: readonly number[]) =>
  kernel(optionsOf(spec), (p) => {
    const coordinates = unravel(threadItem(THREADS, p.items), p.sizes);
    const first = coordinates[spec.axes - 1].mul(width);
    const steps = stepsOf(spec, p.strides);
    const starts = steps.map((step, i) => offsetOf(coordinates.with(-1, first), p.strides[i].with(-1, step)));

    const transform = (widths: readonly number[], maskOf: (lane: number) => Pred | undefined): void => {
      const pieces = (tensor: number): number[] => range(width / widths[tensor]).map((piece) => piece * widths[tensor]);
      const pairOf = (tensor: number): number | undefined =>
        spec.pairs.find((first) => widths[first] > 1 && (tensor === first || tensor === first + 1));
      const pairPieces = (first: number): number[] => range((2 * width) / widths[first]).map((i) => i * widths[first]);
      const loadPair = memoize((first: number) => {
        const start = p.inputs[first - spec.outputs].at(starts[first]);
        return pairPieces(first).flatMap((lane) => start.load(lane, { width: widths[first] }).lanes);
      });
      const loaded = p.inputs.map((pointer, index) => {
        const tensor = spec.outputs + index;
        const start = pointer.at(starts[tensor]);
        const pair = pairOf(tensor);
        if (pair !== undefined) return Vec.of(loadPair(pair).filter((_, lane) => lane % 2 === tensor - pair));
        if (spec.tensors[tensor].spacing === "repeated") return repeat(start.load(), width);
        return Vec.concat(
          pieces(tensor).map((lane) =>
            start.load(steps[tensor].mul(lane), { width: widths[tensor], mask: maskOf(lane) }),
          ),
        );
      });
      const last = spec.tensors.length - 1;
      const drawn = p.noise
        ? [drawUniform(p.noise, starts[last], steps[last], width, accessWidths[last] >= WORDS_PER_BLOCK)]
        : [];
      const results = evaluate(spec, width, loaded, p.scalars, drawn);
      for (const [i, result] of results.entries()) {
        if (pairOf(i) === i) {
          const both = Vec.of(result.lanes.flatMap((value, lane) => [value, results[i + 1].lanes[lane]]));
          for (const lane of pairPieces(i)) p.outputs[i].at(starts[i]).store(lane, both.slice(lane, lane + widths[i]));
        }
        if (pairOf(i) !== undefined) continue;
        for (const lane of pieces(i))
          p.outputs[i]
            .at(starts[i])
            .store(steps[i].mul(lane), result.slice(lane, lane + widths[i]), { mask: maskOf(lane) });
      }
    };
    when(
      first.add(width).le(p.length),
      () => transform(accessWidths, () => undefined),
      () =>
        transform(
          accessWidths.map(() => 1),
          (lane) => first.add(lane).lt(p.length),
        ),
    );
  }),
);

export const gpuMap: Algorithm<MapProblem> = defineAlgorithm("map/map", "gpu", {
  name: "map",
  cost: ({ views }, hardware) => streamingCost(hardware, bytesOf(views)),
  plan(problem, planner) {
    const { views, axes, noise } = problem;
    const spec = specOf(problem);
    const widest = views.map((view, i) =>
      spec.tensors[i].spacing === "contiguous" || spec.pairs.includes(i)
        ? view.accessWidth(axes.slice(0, -1).map(({ strides }) => strides[i]))
        : 1,
    );
    // Two accesses side by side would each use half of every sector, so the widest dtype sets the limit, and so does the
    // output's alignment. Broadcast tensors do not count, being cached, and neither does noise, which has no memory.
    const spans = views.map((_, i) => (spec.pairs.includes(i) ? 2 : 1));
    const streamed = views
      .map(({ dtype }, i) => spans[i] * sizeOf(dtype))
      .slice(0, noise && -1)
      .filter((_, i) => i === 0 || axes.every(({ strides }) => strides[i] !== 0));
    const width = Math.min(ceilDiv(widest[0], spans[0]), 16 / Math.max(...streamed));
    const accessWidths = widest.map((most, i) => Math.min(most, spans[i] * width));
    const args = mapArguments(problem, (axis) => (axis === axes.length - 1 ? width : 1));
    if (width > 1) planner.launch(wideKernel(spec, width, accessWidths), ceilDiv(args.items, THREADS), args);
    else planner.launch(narrowKernel(spec), ceilDiv(args.items, THREADS * IN_FLIGHT), args);
  },
});

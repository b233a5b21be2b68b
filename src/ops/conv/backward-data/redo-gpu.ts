import { WARP_SIZE } from "../../../compiler/ptx/targets.js";
import { lastOf, memoize } from "../../../core/collections.js";
import { offsetOf } from "../../../engines/gpu.js";
import {
  allOf,
  block,
  elementType,
  type Float,
  i64,
  kernel,
  type LoopBounds,
  loop,
  loopWhile,
  type ParamsOf,
  type Type,
  thread,
  type U32,
  u32,
  unravel,
  variable,
  when,
} from "../../../kernel.js";
import { nested } from "../loops.js";
import { type RedoSpec, redoParams } from "./redo.js";

const WARPS = 4;

const forEach = (bounds: readonly (U32 | LoopBounds<U32>)[], body: (indices: U32[]) => void): void =>
  nested(loop, bounds, body);

/** Sums one cell's true terms. The sum stops at the first NaN, which no later term could change. */
function plainSum(p: ParamsOf<ReturnType<typeof redoParams>>, real: Type<Float>, place: readonly U32[]): Float {
  const [image, channel, ...cell] = place;
  const [group, inGroup] = unravel(channel, [p.inputChannels]);
  const sum = variable(real.of(0));
  const tapCounts = p.axes.map(({ taps }) => taps);
  forEach(tapCounts, (tap) => {
    // As a u32 a negative reach is huge, and so lies past the last pixel.
    const reaches = p.axes.map(({ dilation, before }, i) => cell[i].add(before.to(u32)).sub(tap[i].mul(dilation)));
    const pixel = p.axes.map(({ stride }, i) => reaches[i].div(stride));
    const exists = allOf(
      p.axes.flatMap((it, i) => [pixel[i].mul(it.stride.value).eq(reaches[i]), pixel[i].lt(it.output)]),
    );
    const filter = variable(group.mul(p.outputChannels));
    const end = group.add(1).mul(p.outputChannels);
    loopWhile(
      () => allOf([exists, filter.get().lt(end), sum.get().eq(sum.get())]),
      () => {
        const gradient = p.gradOutput.data.load(offsetOf([image, filter.get(), ...pixel], p.gradOutput.strides));
        const weight = p.weight.data.load(offsetOf([filter.get(), inGroup, ...tap], p.weight.strides));
        sum.update((it) => gradient.to(real).fma(weight.to(real), it));
        filter.update((it) => it.add(1));
      },
    );
  });
  return p.bias ? sum.get().add(p.bias.data.load(channel.to(i64).mul(p.bias.stride)).to(real)) : sum.get();
}

/** A block takes a channel. Its warps share the images, and their lanes the last axis. */
export const gpuRedoKernel = memoize((spec: RedoSpec) =>
  kernel({ name: "redo_data_gradient", threads: WARPS * WARP_SIZE, params: redoParams(spec) }, (p) => {
    const real = elementType(spec.precision);
    const { data, strides } = p.output;
    const probe = variable(real.of(0));
    const phaseCounts = p.axes.map(({ phases }) => phases);
    const firstImageAt = (cell: U32[]) => data.load(offsetOf([block.x, ...cell], strides.slice(1))).to(real);
    forEach(phaseCounts, (cell) => probe.update((it) => firstImageAt(cell).fma(0, it)));
    when(probe.get().eq(0).not(), () => {
      // Every thread must have read the probed cells before any thread overwrites one.
      block.sync();
      const bounds = [
        { from: thread.warp, to: p.images, step: WARPS },
        ...p.axes.slice(0, -1).map(({ input }) => input),
        { from: thread.lane, to: lastOf(p.axes).input, step: WARP_SIZE },
      ];
      forEach(bounds, ([image, ...cell]) => {
        const place = [image, block.x, ...cell];
        const at = data.at(offsetOf(place, strides));
        const value = at.load(0).to(real);
        when(value.eq(value).not(), () => at.store(0, plainSum(p, real, place).to(data.type)));
      });
    });
  }),
);

import {
  HostInt,
  type HostParamsOf,
  type HostTarget,
  type HostVector,
  hostKernel,
  IntVariable,
  loop,
  loopWhile,
  unravel,
  VectorVariable,
  when,
} from "../../../compiler/host/index.js";
import { memoize } from "../../../core/collections.js";
import { dot } from "../../../engines/axes.js";
import { forEachItem } from "../../../engines/host.js";
import { hasNonFinite, someLane } from "../../../engines/host-finite.js";
import { u32 } from "../../../kernel.js";
import { nested } from "../loops.js";
import { type RedoSpec, redoParams } from "./redo.js";

/** One if it is not NaN, else zero. */
const isNumber = (value: HostVector): HostInt => someLane(value.eq(value));

/** Sums one cell's true terms. The sum stops at the first NaN, which no later term could change. */
function plainSum(p: HostParamsOf<ReturnType<typeof redoParams>>, [image, channel, ...cell]: HostInt[]): HostVector {
  const [group, inGroup] = unravel(channel, [p.inputChannels]);
  const sum = new VectorVariable(0);
  const tapCounts = p.axes.map(({ taps }) => taps);
  nested(loop, tapCounts, (tap: HostInt[]) => {
    const reaches = p.axes.map(({ dilation, before }, i) => cell[i].add(before).sub(tap[i].mul(dilation)));
    const pixel = p.axes.map(({ stride, output }, i) => reaches[i].max(0).div(stride).min(output.sub(1)));
    const misses = new IntVariable(0);
    for (const [i, { stride }] of p.axes.entries()) when(pixel[i].mul(stride).ne(reaches[i]), () => misses.set(1));
    const filter = new IntVariable(group.mul(p.outputChannels));
    const end = filter.add(HostInt.of(1).sub(misses).mul(p.outputChannels));
    loopWhile(
      () => filter.lt(isNumber(sum).mul(end)),
      () => {
        const gradient = p.gradOutput.data.at(dot([image, filter, ...pixel], p.gradOutput.strides)).splat();
        sum.set(gradient.fma(p.weight.data.at(dot([filter, inGroup, ...tap], p.weight.strides)).splat(), sum));
        filter.set(filter.add(1));
      },
    );
  });
  return p.bias ? sum.add(p.bias.data.at(channel.mul(p.bias.stride)).splat()) : sum;
}

/** An item is a channel. */
export const hostRedoKernel = memoize((spec: RedoSpec, target: HostTarget) => {
  const params = { ...redoParams(spec), items: u32, perChunk: u32 };
  return hostKernel({ name: "redo_data_gradient", target, precision: spec.precision, params }, (p, chunk) =>
    forEachItem(chunk, p, (channel) => {
      const cellAt = (image: HostInt, cell: HostInt[]) =>
        p.output.data.at(dot([image, channel, ...cell], p.output.strides));
      const probe = new VectorVariable(0);
      const phaseCounts = p.axes.map(({ phases }) => phases);
      nested(loop, phaseCounts, (cell: HostInt[]) => probe.set(cellAt(HostInt.of(0), cell).splat().fma(0, probe)));
      when(hasNonFinite(probe).ne(0), () =>
        nested(loop, [p.images, ...p.axes.map(({ input }) => input)], ([image, ...cell]: HostInt[]) => {
          const at = cellAt(image, cell);
          when(isNumber(at.splat()).eq(0), () => at.store(plainSum(p, [image, channel, ...cell]), { count: 1 }));
        }),
      );
    }),
  );
});

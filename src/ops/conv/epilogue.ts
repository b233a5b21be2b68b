// How the direct, Winograd and FFT kernels take an epilogue. A convolution has no `alpha` or `beta`.
import type { HostInt, HostParamsOf, HostVector, IntLike } from "../../compiler/host/index.js";
import type { Precision } from "../../core/dtypes.js";
import { type Affine, type Epilogue, foldChannel, mapChannels } from "../../engines/epilogue.js";
import { elementType, type Float, i64, input, type ParamsOf, type Type, type U32 } from "../../kernel.js";

export type EpilogueSpec = ReturnType<typeof epilogueSpec>;

export function epilogueSpec({ channels, activation }: Epilogue) {
  return { channels: mapChannels(channels, ({ dtype }) => dtype), activation };
}

export function epilogueParams({ channels }: EpilogueSpec, precision: Precision) {
  return {
    channels: mapChannels(channels, (dtype) => ({ data: input(elementType(dtype)), stride: i64 })),
    eps: channels.variance && elementType(precision),
  };
}

type Params = ReturnType<typeof epilogueParams>;

export function epilogueArguments({ channels, eps }: Epilogue) {
  return { channels: mapChannels(channels, (data) => ({ data, stride: data.strides[0] })), eps };
}

export const hasContiguousChannels = ({ channels }: Epilogue): boolean =>
  Object.values(channels).every(({ strides }) => strides[0] === 1);

/** One channel's bias and batch norm, as a scale and a shift. */
export function foldOnGpu(p: ParamsOf<Params>, channel: U32, real: Type<Float>): Affine<Float> {
  const values = mapChannels(p.channels, ({ data, stride }) => data.load(channel.to(i64).mul(stride)).to(real));
  return foldChannel(values, p);
}

/** The same for a vector of channels that lie `step` apart. Without a `step` they must be contiguous in memory. */
export function foldOnHost(
  p: HostParamsOf<Params>,
  first: HostInt,
  count?: HostInt,
  step?: IntLike,
): Affine<HostVector> {
  const values = mapChannels(p.channels, ({ data, stride }) =>
    data.at(first.mul(stride)).load({ count, stride: step && stride.mul(step) }),
  );
  return foldChannel(values, p);
}

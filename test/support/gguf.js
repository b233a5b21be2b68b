// The pieces of a GGUF header, as nested lists of buffers.
export const u32 = (value) => Buffer.from(Uint32Array.of(value).buffer);
export const u64 = (value) => Buffer.from(BigUint64Array.of(BigInt(value)).buffer);
export const text = (value) => [u64(value.length), Buffer.from(value)];
export const [U32, STRING, ARRAY] = [4, 8, 9].map(u32);
export const F32 = 0;
export const Q8_0 = 8;
export const IQ4_NL = 20;
export const I64 = 27;
export const tensor = (name, dims, type, offset = 0) => [
  text(name),
  u32(dims.length),
  dims.map(u64),
  u32(type),
  u64(offset),
];

/** Padded to where the data starts. */
export function header({ version = 3, keys = [], tensors = [], counts = [tensors.length, keys.length] }) {
  const bytes = Buffer.concat([Buffer.from("GGUF"), u32(version), counts.map(u64), keys, tensors].flat(Infinity));
  return Buffer.concat([bytes], Math.ceil(bytes.length / 32) * 32);
}

// What a language model does between its products.
import { argmax, rope, sample, swiglu } from "warpsmith";
import type { Family, Size, Workload } from "../workload.js";

/** PyTorch's side is the formula of `transformers`, with its angles in f64 so that both sides agree. */
const TORCH_ROPE = `(lambda a: x * a.cos().to(x.dtype) + torch.cat((-x[..., 64:], x[..., :64]), -1) * a.sin().to(x.dtype))(
  p[:, None] * 10000 ** (torch.arange(128, device=x.device, dtype=torch.float64) % 64 / -64))`;

function workloads(dtype: "f32" | "bf16", tokens: number, size: Size): Workload[] {
  const bytes = dtype === "f32" ? 4 : 2;
  const compile = dtype === "bf16";
  const heads = size(32, 2);
  const inner = size(14336, 64);
  const vocabulary = size(128256, 512);
  // Narrow logits would tie, and the two sides need not break ties alike.
  const logits = { x: { shape: [1, vocabulary], dtype: "f32", range: [-12, 12] } } as const;
  return [
    {
      name: `rope, ${heads} heads of 128, length ${tokens}`,
      dtype,
      work: { bytes: 2 * bytes * heads * tokens * 128 },
      inputs: { x: { shape: [1, heads, tokens, 128] }, p: { shape: [tokens], dtype: "i32", range: [0, 100000] } },
      prepare:
        ({ x, p }) =>
        () =>
          rope(x, p),
      torch: TORCH_ROPE,
      compile,
    },
    {
      name: `swiglu ${tokens}×${inner}`,
      dtype,
      work: { bytes: 3 * bytes * tokens * inner },
      inputs: { gate: { shape: [tokens, inner] }, up: { shape: [tokens, inner] } },
      prepare:
        ({ gate, up }) =>
        () =>
          swiglu(gate, up),
      torch: "F.silu(gate) * up",
      compile,
    },
    {
      name: `argmax of ${vocabulary}`,
      dtype: "f32",
      work: { bytes: 4 * vocabulary },
      inputs: logits,
      prepare:
        ({ x }) =>
        () =>
          argmax(x),
      torch: "x.argmax(-1)",
    },
    // No peer draws the same tokens, so there is none to check against.
    {
      name: `sample top-k and top-p of ${vocabulary}`,
      dtype: "f32",
      work: { bytes: 4 * vocabulary },
      inputs: logits,
      prepare:
        ({ x }) =>
        () =>
          sample(x, { temperature: 0.8, topK: 40, topP: 0.95 }),
    },
  ];
}

export const decoding: Family = {
  cpu: (size) => workloads("f32", size(512, 4), size),
  gpu: (size) => workloads("bf16", size(4096, 4), size),
};

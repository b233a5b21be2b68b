import { moe } from "warpsmith";
import type { Family, Workload } from "../workload.js";

const EXPERTS = 8;
const TOP_K = 2;

/** Sorts the assignments, multiplies with PyTorch's grouped matmul and sums, all without a trip to the host. */
const TORCH_LAYER = `(
  top := logits.topk(${TOP_K}),
  ranked := top.indices.flatten().sort(stable=True),
  ends := torch.searchsorted(ranked.values, torch.arange(${EXPERTS}, device=x.device), right=True, out_int32=True),
  rows := x[ranked.indices // ${TOP_K}],
  inner := F.silu(torch._grouped_mm(rows, gate.mT, offs=ends)) * torch._grouped_mm(rows, up.mT, offs=ends),
  y := torch.empty_like(rows).index_copy_(0, ranked.indices, torch._grouped_mm(inner, down.mT, offs=ends)),
  (y.view(len(x), ${TOP_K}, -1) * top.values.softmax(-1).to(x.dtype)[..., None]).sum(1),
)[-1]`;

function layer(tokens: number, hidden: number, inner: number, dtype: "f32" | "bf16", goal?: number): Workload {
  const weights = (outputs: number, inputs: number) =>
    ({
      shape: [EXPERTS, outputs, inputs],
      range: [-2 / Math.sqrt(inputs), 2 / Math.sqrt(inputs)],
      isWeight: true,
    }) as const;
  const used = tokens * TOP_K * 3 * hidden * inner;
  return {
    name: `MoE, top ${TOP_K} of ${EXPERTS}, ${hidden}×${inner}, ${tokens} token${tokens === 1 ? "" : "s"}`,
    goal,
    dtype,
    work: tokens === 1 ? { bytes: used * (dtype === "f32" ? 4 : 2) } : { flops: 2 * used },
    inputs: {
      x: { shape: [tokens, hidden] },
      // Narrow logits would tie, and PyTorch need not break ties alike.
      logits: { shape: [tokens, EXPERTS], dtype: "f32" },
      gate: weights(inner, hidden),
      up: weights(inner, hidden),
      down: weights(hidden, inner),
    },
    prepare:
      ({ x, logits, gate, up, down }) =>
      () =>
        moe(x, logits, { gate, up, down, topK: TOP_K }),
    torch: TORCH_LAYER,
  };
}

export const experts: Family = {
  cpu: (size) => [1, size(16, 6), size(512, 24)].map((tokens) => layer(tokens, size(512, 32), size(1792, 64), "f32")),
  gpu: (size) => [1, size(4096, 24)].map((tokens) => layer(tokens, size(4096, 32), size(14336, 64), "bf16", 1.2)),
};

import { adjustCapacities, expertCapacity, overflowMask } from "warpsmith";
import type { Family, Size, Workload } from "../workload.js";

const EXPERTS = 64;
const TOP_K = 2;

function workloads(size: Size): Workload[] {
  const tokens = size(16384, 96);
  const base = expertCapacity({ tokens, experts: EXPERTS, topK: TOP_K, factor: 1 });
  return [
    {
      name: `overflowMask, top ${TOP_K} of ${EXPERTS}, ${tokens} tokens`,
      dtype: "f32",
      work: { bytes: 5 * tokens * TOP_K },
      inputs: { ids: { shape: [tokens * TOP_K], dtype: "i32", range: [0, EXPERTS - 1] } },
      prepare:
        ({ ids }) =>
        () =>
          overflowMask(ids, { experts: EXPERTS, capacity: base }).dropped,
      // The running count of each expert, as Switch Transformer takes it.
      torch: `F.one_hot(ids.long(), ${EXPERTS}).cumsum(0).gather(1, ids.long()[:, None])[:, 0] > ${base}`,
    },
    // No peer apportions a fixed total.
    {
      name: `adjustCapacities, ${EXPERTS} experts, conserving`,
      dtype: "f32",
      work: { bytes: 8 * EXPERTS },
      inputs: { counts: { shape: [EXPERTS], dtype: "i32", range: [0, 2 * base] } },
      prepare:
        ({ counts }) =>
        () =>
          adjustCapacities(counts, { base, conserve: true }),
    },
  ];
}

export const capacity: Family = { cpu: workloads, gpu: workloads };

// Expert capacity for mixture-of-experts layers.
export { type AdjustCapacitiesOptions, adjustCapacities } from "./adjust.js";
export { type ExpertCapacityOptions, expertCapacity } from "./expert-capacity.js";
export { type OverflowMaskOptions, overflowMask } from "./overflow.js";

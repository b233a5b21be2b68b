// The vector builder, as the operators' host kernels use it.
export { inPrecision } from "./builder.js";
export { loop, loopWhile, rarely, sweep, when } from "./control.js";
export { type LaneKind, roundToOdd } from "./convert.js";
export { HostInt, type IntLike, IntVariable, unravel } from "./int.js";
export { type HostKernel, type HostParamsOf, hostKernel } from "./kernel.js";
export { computeHere, firstLanes, HostPointer, type Lanes, scratch } from "./pointer.js";
export { atMostEightLanes, CACHE_LINE_BYTES, type HostTarget, lanesOf } from "./targets.js";
export { deinterleave, interleaveLanes, reduceLanes, sumEach, transpose } from "./transpose.js";
export { HostVector, VectorVariable } from "./vector.js";
export { HostWords } from "./words.js";

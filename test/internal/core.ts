// `#internal/core`, for tests and benchmarks. To reach another name of `src/core`, add it here and build.
export { BLOCK_FORMATS, type BlockDType } from "../../src/core/block-formats.js";
export { mapValues, minBy, RecentMap, remember } from "../../src/core/collections.js";
export { DTYPES, decodeValues, encodeValues, isBlock, type RealDType, sizeOf } from "../../src/core/dtypes.js";
export { messageOf } from "../../src/core/errors.js";
export { LOWEST } from "../../src/core/floats.js";
export { clamp, product, range, roundUp } from "../../src/core/integers.js";
export { overlaps } from "../../src/core/overlap.js";
export { randomBlocks } from "../../src/core/random-blocks.js";
export { formatRate, formatTable, formatTime } from "../../src/core/table.js";
export { decodeBlocks } from "../../src/core/weight-format.js";

// Sixteen vectors are too many for the FMA units to keep up with memory, and exactly one tensor-core fragment.

import { memoize } from "../../../../core/collections.js";
import type { RealDType } from "../../../../core/dtypes.js";
import {
  elementType,
  type Float,
  kernel,
  Mma,
  pipeline,
  shared,
  thread,
  type U32,
  u32,
  type Value,
} from "../../../../kernel.js";
import { tensorCore } from "../../sm80/cores.js";
import { gatherLoader } from "../../sm80/loader.js";
import { type SkinnySpec, skinnyParams } from "../problem.js";
import { blockShare, THREADS } from "./share.js";

/**
 * The lines of the matrix that a block takes. Side by side, they fill a whole 128-byte cache line of 16-bit elements.
 */
export const LINES = 64;
/** Elements in 16 bytes. */
export const CHUNK = 8;
const LINES_PER_WARP = 16;

interface TensorCoreShape {
  readonly element: RealDType;
  /** Elements in one access to the matrix, and to the vectors. */
  readonly width: number;
  readonly vectorWidth: number;
  readonly stages: number;
  /** How much of K one stage holds. */
  readonly depth: number;
}

export const tensorCoreKernel = memoize((spec: SkinnySpec, shape: TensorCoreShape) => {
  const element = elementType(shape.element);
  const { depth } = shape;
  const name = `skinny_mma_${shape.element}_${Mma.ROWS}x${LINES}x${depth}`;

  return kernel({ name, threads: THREADS, params: skinnyParams(spec), minBlocks: 1 }, (p) => {
    const { batch, matrixBatch, firstLine, firstDepth, endDepth, write } = blockShare(spec, p);
    const slice = { batch, depthSize: endDepth, stageDepth: depth };
    const ofVectors = { ...slice, first: u32.of(0), extent: Mma.ROWS, outerSize: p.m };
    const ofMatrix = { ...slice, batch: matrixBatch, first: firstLine, extent: LINES, outerSize: p.n };
    const a = gatherLoader({ ...spec.a, width: shape.vectorWidth }, p.a, ofVectors, CHUNK);
    const b = gatherLoader({ ...spec.b, width: shape.width }, p.b, ofMatrix, CHUNK);
    const [ringA, ringB] = [Mma.ROWS, LINES].map((extent) => {
      const memory = shared(element, shape.stages * extent * depth, { align: 128 });
      return (stage: U32) => memory.at(stage.mul(extent * depth));
    });
    const warpLine = thread.warp.mul(LINES_PER_WARP);
    const core = tensorCore(
      element,
      { major: spec.a.major, start: u32.of(0), extent: Mma.ROWS },
      { major: spec.b.major, start: warpLine, extent: LINES_PER_WARP },
    );

    const accumulators = pipeline<Value, Float>({
      stages: shape.stages,
      steps: endDepth
        .sub(firstDepth)
        .add(depth - 1)
        .div(depth),
      slices: depth / core.sliceDepth,
      readAhead: core.readAhead,
      initial: core.places.map(() => elementType(spec.precision).of(0)),
      fill(stage, step) {
        const from = firstDepth.add(step.mul(depth));
        return [a.start(a.tile(ringA(stage)), from), b.start(b.tile(ringB(stage)), from)];
      },
      read: (stage, part) => core.read(a.tile(ringA(stage)), b.tile(ringB(stage)), part * core.sliceDepth),
      use: core.multiply,
    });

    const row = core.position[0];
    const line = firstLine.add(warpLine).add(core.position[1]);
    for (const [i, [down, across]] of core.places.entries()) write(row.add(down), line.add(across), accumulators[i]);
  });
});

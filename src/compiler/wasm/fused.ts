import { setFlagsFromString } from "node:v8";
import { lazy } from "../../core/collections.js";
import { Code } from "./code.js";
import { compileModule } from "./module.js";

function probe(): boolean {
  const main = new Code(["f32", "f32", "f32"], ["f32"]);
  for (const param of [0, 1, 2]) main.get(param).op("f32x4.splat");
  main.op("f32x4.relaxed_madd").op("f32x4.extract_lane", 0);
  try {
    const madd = new WebAssembly.Instance(compileModule({ main })).exports.main as (...values: number[]) => number;
    // Only a fused multiply-add keeps the 2⁻²⁴; a separate multiplication would round it away.
    return madd(1 + 2 ** -12, 1 + 2 ** -12, -(1 + 2 ** -11)) === 2 ** -24;
  } catch {
    return false;
  }
}

/** Whether `relaxed_madd` exists and rounds once. `WARPSMITH_WASM_FMA=0` answers no, to test the other path. */
export const hasFusedMultiplyAdd: () => boolean = lazy(() => {
  if (process.env.WARPSMITH_WASM_FMA === "0") return false;
  // Node 20 keeps relaxed SIMD behind a flag; later versions have it on, and may not know the flag.
  if (Number.parseInt(process.versions.node, 10) < 21) setFlagsFromString("--experimental-wasm-relaxed-simd");
  return probe();
});

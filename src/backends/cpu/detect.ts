import { avx2Target, avx512Target, type HostTarget, WASM_TARGET } from "../../compiler/host/targets.js";
import { queryStub } from "../../compiler/host/x64/stubs.js";
import { lazy } from "../../core/collections.js";
import { fail, messageOf } from "../../core/errors.js";
import { addressOf } from "../ffi.js";
import { functionAt, install } from "./executable.js";

function querier(instruction: "cpuid" | "xgetbv"): (leaf: number) => Record<"eax" | "ebx" | "ecx", number> {
  const run = functionAt(install(queryStub(instruction)));
  const result = new Uint32Array(4);
  return (leaf) => {
    run(addressOf(result), 0, leaf);
    return { eax: result[0], ebx: result[1], ecx: result[2] };
  };
}

/** For each native emitter, its target on this machine, or the reason why there is none. */
export type NativeTargets = Readonly<Record<"avx512" | "avx2", HostTarget | string>>;

const neither = (reason: string): NativeTargets => ({ avx512: reason, avx2: reason });
const has = (word: number, bits: Readonly<Record<string, number>>): boolean =>
  Object.values(bits).every((bit) => (word >>> bit) & 1);

function inspectProcessor(): NativeTargets {
  if (process.arch !== "x64") return neither(`the processor is ${process.arch}, not x86-64`);
  const cpuid = querier("cpuid");
  const extended = cpuid(0).eax < 7 ? 0 : cpuid(7).ebx;
  if (!has(cpuid(1).ecx, { fma: 12, osxsave: 27, avx: 28, f16c: 29 }) || !has(extended, { avx2: 5 }))
    return neither("the processor lacks AVX2, FMA or F16C");
  const saved = querier("xgetbv")(0).eax;
  if (!has(saved, { xmm: 1, ymm: 2 })) return neither("the operating system does not save AVX registers");

  const cacheBytes = (cpuid(0x80000006).ecx >>> 16) * 1024;
  const avx2 = avx2Target(cacheBytes);
  if (!has(extended, { bmi2: 8, f: 16, dq: 17, bw: 30, vl: 31 }))
    return { avx2, avx512: "the processor lacks AVX-512 F, DQ, BW or VL, or BMI2" };
  if (!has(saved, { masks: 5, upperHalves: 6, upperRegisters: 7 }))
    return { avx2, avx512: "the operating system does not save AVX-512 registers" };
  return { avx2, avx512: { ...avx512Target(cacheBytes), hasVnni: has(cpuid(7).ecx, { vnni: 11 }) } };
}

export const nativeTargets: () => NativeTargets = lazy(() => {
  try {
    return inspectProcessor();
  } catch (error) {
    return neither(`native code cannot run here: ${messageOf(error).split("\n")[0]}`);
  }
});

/** The target of the emitter that is asked for, or of the best that can run. With Wasm it says why AVX2 is not used. */
export function chooseTarget(emitter: "auto" | HostTarget["emitter"]): { target: HostTarget; whyNotAvx2?: string } {
  if (emitter === "wasm") return { target: WASM_TARGET, whyNotAvx2: "the Wasm emitter was asked for" };
  const native = nativeTargets();
  const best = typeof native.avx512 === "string" ? "avx2" : "avx512";
  const found = native[emitter === "auto" ? best : emitter];
  if (typeof found !== "string") return { target: found };
  if (emitter !== "auto") fail("UNSUPPORTED", `the ${emitter} emitter cannot be used: ${found}`);
  return { target: WASM_TARGET, whyNotAvx2: found };
}

// llama.cpp, through its own programs: llama-bench for times, and llama-debug for logits.
import { spawnSync } from "node:child_process";
import { existsSync, readFileSync } from "node:fs";
import { basename, dirname, join } from "node:path";
import { fileURLToPath } from "node:url";
import { minBy } from "#internal/core";
import type { Runner } from "../workload.js";

/** Where bench/install-llama-cpp.sh puts it. */
const INSTALLED = fileURLToPath(new URL("../../../.tools/llama.cpp/bin", import.meta.url));

export interface LlamaCpp {
  /** Those of the token after `text`. `version` names the instructions that it was built for, which decide its speed. */
  logits(model: string, text: string): { readonly values: Float32Array; readonly version: string };
  /** A call is one prompt of `prefill` tokens, or `decode` tokens one at a time, from an empty cache. */
  runner(model: string, tokens: { readonly prefill: number; readonly decode: number }): Runner;
}

/** Gives the reason if it is absent. `LLAMA_CPP` may name the folder that holds the programs. */
export function llamaCpp(threads: number): LlamaCpp | string {
  const folder = process.env.LLAMA_CPP ?? INSTALLED;
  const missing = ["llama-bench", "llama-debug"].find((name) => !existsSync(join(folder, name)));
  if (missing) return `there is no ${missing} in ${folder}; run bench/install-llama-cpp.sh, or set LLAMA_CPP`;
  const run = (name: string, model: string, args: readonly (string | number)[]) => {
    // Without a device it keeps to its own kernels, which are faster than dequantizing for a BLAS library.
    const all = ["-m", model, "-t", threads, "-dev", "none", "-ngl", 0, ...args].map(String);
    const { status, stdout, stderr, error } = spawnSync(join(folder, name), all, {
      encoding: "utf8",
      maxBuffer: 2 ** 28,
    });
    if (status !== 0) throw new Error(`${name}: ${error?.message ?? stderr.trim().split("\n").at(-1)}`);
    return { stdout, stderr };
  };
  return {
    logits(model, text) {
      const args = ["-p", text, "--save-logits", "--logits-output-dir", dirname(model)];
      const { stdout, stderr } = run("llama-debug", model, args);
      const bytes = readFileSync(join(dirname(model), `llamacpp-${basename(model, ".gguf")}.bin`));
      const vectors = (stdout + stderr).match(/\b(SSE3|AVX2|AVX512|NEON)(?= = 1)/g)?.at(-1) ?? "no SIMD";
      return { values: new Float32Array(new Uint8Array(bytes).buffer), version: `built for ${vectors}` };
    },
    runner(model, { prefill, decode }) {
      // The first call tries it with and without flash attention, and later ones keep to the faster.
      let flash = "0,1";
      return {
        async time(calls) {
          const { stdout } = run("llama-bench", model, [
            "-p",
            prefill,
            "-n",
            decode,
            "-fa",
            flash,
            "-r",
            calls,
            "-o",
            "json",
          ]);
          const best = minBy<{ avg_ns: number; flash_attn: unknown }>(JSON.parse(stdout), (it) => it.avg_ns);
          flash = best.flash_attn ? "1" : "0";
          return (calls * best.avg_ns) / 1e6;
        },
        close() {},
      };
    },
  };
}

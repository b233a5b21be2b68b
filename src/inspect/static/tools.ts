// NVIDIA's assembler and disassembler, where they are installed. Nothing else in the package needs them.
import { spawnSync } from "node:child_process";
import { existsSync, mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { delimiter, join } from "node:path";
import { PACKAGE_ROOT } from "../../core/package.js";

/** `WARPSMITH_CUDA_TOOLS` names the one folder to look in. */
export function findTool(name: "ptxas" | "nvdisasm"): string | undefined {
  const { WARPSMITH_CUDA_TOOLS: only, PATH = "", CUDA_HOME, CUDA_PATH } = process.env;
  const roots = [CUDA_HOME, CUDA_PATH, "/usr/local/cuda", join(PACKAGE_ROOT, ".tools/nvidia/cu13")];
  const folders = only ? [only] : [...PATH.split(delimiter), ...roots.map((root) => root && join(root, "bin"))];
  const file = process.platform === "win32" ? `${name}.exe` : name;
  return folders.flatMap((folder) => (folder ? [join(folder, file)] : [])).find((path) => existsSync(path));
}

function run(tool: string, folder: string, ...args: string[]): { ok: boolean; output: string } {
  const { error, status, stdout, stderr } = spawnSync(tool, args, {
    cwd: folder,
    encoding: "utf8",
    maxBuffer: 2 ** 28,
  });
  return { ok: status === 0, output: error ? error.message : stdout + stderr };
}

export interface Assembly {
  /** Why it failed, if it did. */
  readonly error?: string;
  readonly registers: number;
  readonly spillBytes: number;
  readonly stackBytes: number;
  /** Its warnings, and its notes on lost performance. */
  readonly remarks: readonly string[];
  readonly sass?: string;
}

/** Assembles one entry of a module. Gives nothing without `ptxas`. */
export function assemble(ptx: string, entry: string, arch: string): Assembly | undefined {
  const ptxas = findTool("ptxas");
  const nvdisasm = findTool("nvdisasm");
  if (!ptxas) return undefined;
  const folder = mkdtempSync(join(tmpdir(), "warpsmith-"));
  try {
    writeFileSync(join(folder, "kernel.ptx"), ptx);
    const { ok, output } = run(ptxas, folder, "-v", `-arch=${arch}`, "-e", entry, "kernel.ptx", "-o", "kernel.cubin");
    const figure = (pattern: RegExp): number => Number(pattern.exec(output)?.[1] ?? 0);
    const listing = ok && nvdisasm ? run(nvdisasm, folder, "-c", "kernel.cubin") : undefined;
    return {
      error: ok ? undefined : output.trim().split("\n")[0],
      registers: figure(/Used (\d+) registers/),
      spillBytes: figure(/(\d+) bytes spill stores/),
      stackBytes: figure(/(\d+) bytes stack frame/),
      remarks: output.match(/(?<=warning\s*: ).*|Potential Performance Loss.*/g) ?? [],
      sass: listing?.ok ? listing.output : undefined,
    };
  } finally {
    rmSync(folder, { recursive: true, force: true });
  }
}

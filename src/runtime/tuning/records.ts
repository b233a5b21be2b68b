import { homedir } from "node:os";
import { join, resolve } from "node:path";
import type { Backend } from "../../backends/backend.js";
import { lazy } from "../../core/collections.js";
import { fail, show } from "../../core/errors.js";
import type { Choice } from "./choices.js";
import { loadRecords, saveRecord, type TuningRecord } from "./file.js";
import { withIds } from "./labels.js";

function cacheFolder(): string | undefined {
  const { XDG_CACHE_HOME, LOCALAPPDATA } = process.env;
  try {
    return XDG_CACHE_HOME || (process.platform === "win32" && LOCALAPPDATA) || join(homedir(), ".cache");
  } catch {
    // A container's user may have no home.
    return undefined;
  }
}

/** The file that the `tuning` option names, else `WARPSMITH_TUNING`, else the user's own. Undefined for none. */
export function tuningFile(option: unknown): string | undefined {
  if (option !== undefined && option !== false && (typeof option !== "string" || option === ""))
    fail("INVALID_ARGUMENT", `tuning must be the path of a file, or false for none, got ${show(option)}`);
  const named = option ?? process.env.WARPSMITH_TUNING?.trim();
  if (named === false || /^(off|false|0)$/i.test(named ?? "")) return undefined;
  if (named) return resolve(named);
  const folder = cacheFolder();
  return folder && resolve(folder, "warpsmith", "tuning.json");
}

/** All that a timing depends on, besides the problem. On the CPU the emitter is what compiles the kernels. */
function identify({ name, hardware: { target, host }, details }: Backend): Pick<TuningRecord, "device" | "driver"> {
  if (!host) return { device: `${name}, ${target.multiprocessors} SMs`, driver: `CUDA ${details.cudaVersion}` };
  const driver = host.isNative ? host.emitter : `wasm on Node ${Number.parseInt(process.versions.node, 10)}`;
  return { device: `${name}, ${host.threads} ${host.threads === 1 ? "thread" : "threads"}`, driver };
}

/** One device's tuning records. The file is read once, at the first plan. */
export class TuningRecords {
  private readonly identity = lazy(() => identify(this.backend));
  private readonly byProblem = lazy(() => {
    const records = this.file === undefined ? [] : loadRecords(this.file);
    const own = records.filter((it) => it.device === this.identity().device && it.driver === this.identity().driver);
    return new Map(own.map(({ problem, choices }) => [problem, withIds(choices)]));
  });

  constructor(
    private readonly backend: Backend,
    readonly file: string | undefined,
  ) {}

  /** `problem` is asked for its name only if there are any records. */
  choicesFor(problem: () => string): readonly Choice[] {
    const records = this.byProblem();
    return (records.size > 0 ? records.get(problem()) : undefined) ?? [];
  }

  /** The device uses the record from now on. Gives whether it reached a file too. */
  async add(record: Omit<TuningRecord, "device" | "driver">): Promise<boolean> {
    this.byProblem().set(record.problem, record.choices);
    return this.file !== undefined && saveRecord(this.file, { ...this.identity(), ...record });
  }
}

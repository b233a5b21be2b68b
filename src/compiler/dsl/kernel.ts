import { checkFunction, checkInteger, checkOptions } from "../../core/check.js";
import { remember } from "../../core/collections.js";
import { fail, isPlainObject, show, within } from "../../core/errors.js";
import { formatBytes, product, roundUp } from "../../core/integers.js";
import { instructionsOf, removeDeadCode } from "../ptx/analysis.js";
import type { Dim3, Entry, Variable } from "../ptx/model.js";
import { printModule } from "../ptx/printer.js";
import { requirementOf } from "../ptx/requirements.js";
import { checkDim3, checkTarget, LIMITS, type Target, type TargetName } from "../ptx/targets.js";
import { type CallSite, describeCallSite } from "./call-site.js";
import { exit } from "./control.js";
import { ParamLayout, type ParamsOf, type Schema } from "./params.js";
import { ANY, callBack, checkCall } from "./signature.js";
import { runTrace, Trace } from "./trace.js";

export interface KernelOptions<S extends Schema> {
  /** An identifier: it names the PTX entry, and shows in profiles and faults. */
  readonly name: string;
  /** The size of a block: a count, or `[x, y, z]`. */
  readonly threads: number | readonly number[];
  readonly params: S;
  /** Asks the driver's compiler to use few enough registers that this many blocks fit on a multiprocessor. */
  readonly minBlocks?: number;
  /** Runs this many neighbouring blocks along x together, up to 8 (sm_90 and later). Default 1. */
  readonly cluster?: number;
}

export type KernelBody<S extends Schema> = (params: ParamsOf<S>, target: Target) => void;

/** A kernel traced for one target. */
export interface TracedKernel {
  readonly ptx: string;
  /** The dynamic shared memory that a launch must ask for. */
  readonly sharedBytes: number;
  /** The source line that emitted a line of the PTX. */
  sourceOf(line: number): string | undefined;
}

export class Kernel<S extends Schema = Schema> {
  readonly name: string;
  readonly threads: Dim3;
  readonly params: S;
  readonly cluster: number;
  /** @internal */
  readonly layout: ParamLayout;
  private readonly minBlocks?: number;
  private readonly body: (params: never, target: Target) => void;
  private readonly traced = new Map<string, TracedKernel>();

  /** @internal */
  constructor(options: KernelOptions<S>, body: KernelBody<S>) {
    checkOptions("options", options, ["name", "threads", "params", "minBlocks", "cluster"]);
    const { name, threads, params, minBlocks, cluster = 1 } = options;
    if (typeof name !== "string" || !/^([A-Za-z]\w*|_\w+)$/.test(name) || name === "WARP_SZ") {
      fail("INVALID_ARGUMENT", `name must be an identifier of ASCII letters, digits and _, got ${show(name)}`);
    }
    if (!isPlainObject(params)) fail("INVALID_ARGUMENT", `params must be an object, got ${show(params)}`);
    this.name = name;
    this.threads = checkDim3("threads", threads, LIMITS.block);
    checkInteger("the number of threads", product(this.threads), 1, LIMITS.threads);
    this.params = params;
    this.layout = new ParamLayout(params);
    checkInteger("the size of params in bytes", this.layout.bytes, 0, LIMITS.paramBytes);
    this.minBlocks = minBlocks === undefined ? undefined : checkInteger("minBlocks", minBlocks, 1, 32);
    this.cluster = checkInteger("cluster", cluster, 1, LIMITS.cluster);
    this.body = checkFunction("the body", body);
  }

  /** The kernel's PTX for a target. No device is needed. */
  ptx(target: TargetName): string {
    checkCall("ptx", arguments, { target: ANY });
    return this.trace(checkTarget(target)).ptx;
  }

  /** @internal */
  trace(target: Target, keepCallSites = false): TracedKernel {
    // Devices with one target may differ in these, and the body can read them.
    const key = `${target.name} ${target.sharedBytes} ${target.multiprocessors} ${target.hasFp8Mma} ${keepCallSites}`;
    return remember(this.traced, key, () =>
      within(`kernel ${this.name}`, () => this.print(this.run(target, keepCallSites))),
    );
  }

  private run(target: Target, keepCallSites: boolean): Trace {
    if (this.cluster > 1 && !target.hasClusters)
      fail("UNSUPPORTED", `clusters need sm_90 or later, not ${target.name}`);
    const trace = new Trace(target, this.threads, this.cluster, keepCallSites);
    runTrace(trace, () => {
      trace.nested(false, () => callBack(this.body, this.layout.load() as never, target));
      exit();
    });
    const needed = roundUp(trace.staticSharedBytes, trace.dynamicShared.align) + trace.dynamicShared.bytes;
    if (needed > target.sharedBytes) {
      const limit = formatBytes(target.sharedBytes);
      fail(
        "UNSUPPORTED",
        `it needs ${formatBytes(needed)} of shared memory, and a block on ${target.name} has ${limit}`,
      );
    }
    return trace;
  }

  private print({ target, body: emitted, removable, variables, dynamicShared, callSites }: Trace): TracedKernel {
    const body = removeDeadCode(emitted, removable);
    const directives = {
      reqntid: this.threads,
      ...(this.minBlocks && { minnctapersm: [this.minBlocks] }),
      ...(this.cluster > 1 && { explicitcluster: [], reqnctapercluster: [this.cluster, 1, 1] }),
    };
    const entry: Entry = { name: this.name, params: this.layout.variables, variables, directives, body };
    const { bytes: sharedBytes, ...dynamic } = dynamicShared;
    const pool: Variable[] = sharedBytes ? [{ ...dynamic, space: "shared", type: "b8", count: 0 }] : [];
    // The oldest version that will do, since a driver refuses any that is newer than itself.
    const isa = instructionsOf(body).reduce((most, it) => Math.max(most, requirementOf(it.opcode).isa), target.isa);
    const { text, firstLines } = printModule({ isa, target: target.name, variables: pool, entries: [entry] });
    const sites = callSites.size > 0 ? body.map((statement) => callSites.get(statement)) : [];
    return { ptx: text, sharedBytes, sourceOf: lookUpIn(sites, firstLines.get(entry) ?? 0) };
  }
}

/** This is apart from `print`, since a closure made there would keep every instruction of the kernel alive. */
function lookUpIn(sites: readonly (CallSite | undefined)[], firstLine: number): TracedKernel["sourceOf"] {
  return (line) => describeCallSite(sites[line - firstLine] ?? {});
}

/**
 * Defines a kernel. `body` is ordinary TypeScript that runs once per target, and records what each GPU thread
 * will do.
 *
 * @example
 * const twice = kernel({ name: "twice", threads: 256, params: { x: output(f32), n: u32 } }, ({ x, n }) => {
 *   const i = block.x.mul(256).add(thread.x);
 *   when(i.lt(n), () => x.store(i, x.load(i).mul(2)));
 * });
 */
export function kernel<const S extends Schema>(options: KernelOptions<S>, body: KernelBody<S>): Kernel<S> {
  checkCall("kernel", arguments, { options: ANY, body: ANY });
  return within("kernel", () => new Kernel(options, body));
}

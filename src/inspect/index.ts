// Runs some launches on a counting emulator, assembles their kernels, and reports.
import { inlineCalls } from "../backends/emulator/inline-calls.js";
import { instructionsOf, staticSharedBytes } from "../compiler/ptx/analysis.js";
import { GPUS } from "../compiler/ptx/gpus.js";
import { type Entry, type Module, packVariables } from "../compiler/ptx/model.js";
import { parsePtx } from "../compiler/ptx/parser.js";
import type { Target } from "../compiler/ptx/targets.js";
import { remember } from "../core/collections.js";
import { WarpsmithError } from "../core/errors.js";
import { product } from "../core/integers.js";
import { Device } from "../runtime/device.js";
import type { Resource } from "../runtime/memory/resource.js";
import { type CountedLaunch, CountingBackend } from "./counters/backend.js";
import type { Sampling } from "./counters/sampling.js";
import { type Operand, summarize } from "./counters/summary.js";
import { Flow } from "./flow.js";
import { mostRegisters, occupancyOf } from "./occupancy.js";
import { kindOf, listingOf } from "./opcodes.js";
import { locator } from "./places.js";
import type { KernelReport, Report, Resources, Warning } from "./report.js";
import { readMachineCode } from "./static/machine-code.js";
import { estimateRegisters } from "./static/registers.js";
import { type Assembly, assemble, findTool } from "./static/tools.js";
import { counterWarnings, resourceWarnings, staticWarnings } from "./warnings.js";

const MAX_REGISTERS = 255;

/** Whatever launches kernels: an operator's call, a user's kernel, a PTX file. */
export interface Subject {
  readonly title: string;
  /** Makes the launches, and names their operands. If it names any, all other memory counts as scratch. */
  run(device: Device, note: (guess: string) => void): Operands | Promise<Operands>;
}

export type Operands = ReadonlyMap<string, Resource>;

export interface InspectOptions {
  readonly target: Target;
  /** How many blocks of each launch to run. With 0, none are. */
  readonly sampling?: Sampling;
}

function operandsOf({ allocations }: CountingBackend, named: Operands): Operand[] {
  const names = new Map([...named].map(([name, { storage }]) => [storage.allocation, name]));
  let unnamed = 0;
  return allocations.map((allocation) => {
    const scratch = named.size > 0 && !names.has(allocation);
    return { ...allocation, scratch, name: names.get(allocation) ?? `${scratch ? "scratch" : "buffer"} ${++unnamed}` };
  });
}

/** A barrier or a local array in a device function counts as its caller's, where the call can be followed. */
function withCallees(module: Module, entry: Entry): Entry {
  try {
    return inlineCalls(module, entry);
  } catch (error) {
    if (error instanceof WarpsmithError) return entry;
    throw error;
  }
}

function estimate({ directives, variables }: Entry, flow: Flow, threads: number) {
  const { maxnreg: [cap = MAX_REGISTERS] = [], minnctapersm: [blocks = 1] = [] } = directives;
  const registers = Math.min(estimateRegisters(flow), cap, mostRegisters(threads, blocks));
  const stackBytes = packVariables(variables.filter(({ space }) => space === "local")).bytes;
  return { source: "estimate", registers, stackBytes } as const;
}

class Inspection {
  private readonly assemblies = new Map<string, Assembly | null>();

  constructor(
    private readonly target: Target,
    private readonly operands: readonly Operand[],
    /** Whether any argument was guessed. A fault then says little about the kernel. */
    private readonly isGuessed: boolean,
  ) {}

  describe({ name, ptx, shape, sourceOf, tally, error }: CountedLaunch, algorithm: string): KernelReport {
    const { target } = this;
    const module = parsePtx(ptx);
    const declared = module.entries.find((it) => it.name === name) as Entry;
    const entry = withCallees(module, declared);
    const flow = new Flow(entry);
    const locate = locator(sourceOf);
    const threads = product(shape.block);
    const arch = /[af]$/.test(module.target) ? module.target : target.name;
    const assembly = remember(this.assemblies, name + ptx, () => assemble(ptx, name, arch) ?? null);

    const { registers, spillBytes, stackBytes } = assembly ?? ({} as Assembly);
    const usage =
      assembly && !assembly.error
        ? ({ source: "ptxas", registers, spillBytes, stackBytes } as const)
        : estimate(declared, flow, threads);
    const sharedBytes = staticSharedBytes(module, entry) + shape.sharedBytes;
    const occupancy = occupancyOf(target, threads, usage.registers, sharedBytes);
    const resources: Resources = { ...usage, sharedBytes, occupancy };
    const counters =
      tally?.blocksRun && !error ? summarize(tally, product(shape.grid), this.operands, locate) : undefined;
    const isFault = error?.code === "KERNEL_FAULT" && !this.isGuessed;
    const excuse = error?.code === "KERNEL_FAULT" ? "the guessed arguments do not suit it; give the real ones.\n" : "";
    const report = {
      name,
      algorithm,
      grid: shape.grid,
      block: shape.block,
      resources,
      ptx: listingOf(instructionsOf(declared.body).map(({ opcode }) => [kindOf(opcode), 1])),
      machineCode: assembly?.sass ? readMachineCode(assembly.sass) : undefined,
      counters,
      whyNotCounted: counters ? undefined : isFault ? "it faulted" : excuse + (error?.message ?? "no block was run"),
    };
    const remarks = assembly?.error ? [assembly.error] : (assembly?.remarks ?? []);
    const warnings: Warning[] = [
      ...(isFault ? [{ rule: "fault", message: error.message } as const] : []),
      ...remarks.map((message) => ({ rule: "assembler", message }) as const),
      ...staticWarnings(flow, locate, counters !== undefined),
      ...resourceWarnings(report, target),
      ...(counters ? counterWarnings(counters) : []),
    ];
    // An unrolled line warns once.
    const distinct = new Map(warnings.map((it) => [`${it.at?.source ?? it.at?.ptxLine} ${it.message}`, it]));
    return { ...report, warnings: [...distinct.values()] };
  }
}

function notesOn(kernels: readonly KernelReport[]): string[] {
  const sampled = kernels.findIndex(({ counters }) => counters && counters.blocksRun < counters.blocks);
  return [
    !findTool("ptxas") && "ptxas was not found, so registers and occupancy are estimates, and spills are unknown.",
    findTool("ptxas") && !findTool("nvdisasm") && "nvdisasm was not found, so the machine code is not shown.",
    sampled >= 0 && "Only a sample of the blocks was run, and their counts are scaled to the grid; see --blocks.",
    sampled >= 0 && sampled < kernels.length - 1 && "Later kernels read zeros where a block was not run.",
  ].filter((note): note is string => Boolean(note));
}

export async function inspect(subject: Subject, { target, sampling = "auto" }: InspectOptions): Promise<Report> {
  const backend = new CountingBackend(target, sampling);
  const device = new Device(backend);
  try {
    const notes: string[] = [];
    let named: Operands = new Map();
    const recorded = await device.record(async () => {
      named = await subject.run(device, (note) => notes.push(note));
    });
    const inspection = new Inspection(target, operandsOf(backend, named), notes.length > 0);
    const kernels = backend.launches.map((launch, i) => inspection.describe(launch, recorded[i].algorithm));
    notes.push(...notesOn(kernels));
    return { version: 1, subject: subject.title, target: target.name, gpu: GPUS[target.name].name, notes, kernels };
  } finally {
    device.dispose();
  }
}

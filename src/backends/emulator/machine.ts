import type { Dim3, Instruction } from "../../compiler/ptx/model.js";
import { printInstruction } from "../../compiler/ptx/printer.js";
import { WARP_SIZE } from "../../compiler/ptx/targets.js";
import { lazy } from "../../core/collections.js";
import { fail, WarpsmithError } from "../../core/errors.js";
import { product, roundUp } from "../../core/integers.js";
import type { LaunchShape, SourceLookup } from "../backend.js";
import { AsyncCopies } from "./async-copies.js";
import type { CheckedMemory } from "./checks/checked-memory.js";
import { ClusterBarrier, clustersIn } from "./cluster.js";
import type { Program } from "./compiler.js";
import { DirectMemory } from "./direct-memory.js";
import { HEADER, MAILBOX, Views } from "./frame.js";
import { BulkCopies } from "./hopper/bulk-copies.js";
import { RegisterPool } from "./hopper/register-pool.js";
import { Warpgroups } from "./hopper/warpgroups.js";
import { Mbarriers } from "./mbarriers.js";
import { Fault, type Memory } from "./memory.js";
import { type Observer, selection } from "./observer.js";
import { type RunLanes, Scheduler } from "./scheduler.js";
import type { Context, ThreadAction } from "./sites.js";
import { Threads } from "./threads.js";

/** What a machine borrows from its device. */
export interface Environment {
  readonly wasmMemory: WebAssembly.Memory;
  /** Without a checker nothing is checked, and global addresses point into `wasmMemory`. */
  readonly checker?: CheckedMemory;
  readonly observer?: Observer;
  /** The most thread-instructions that one cluster may run. */
  readonly stepLimit: number;
  /** Thread-instructions run so far. */
  instructions: number;
  /** The address of scratch space in `wasmMemory`, which lasts for one launch. */
  reserve(bytes: number): number;
}

const LONG_VECTOR = /\{([^,}]+)(?:, [^,}]+){7,}, ([^,}]+)\}/g;

const coordinates = (index: number, [x, y]: Dim3): Dim3 => [
  index % x,
  Math.floor(index / x) % y,
  Math.floor(index / (x * y)),
];

/** Launches one compiled entry. Clusters run one after another, and the blocks of one together. */
export class Machine {
  private readonly runLanes: RunLanes;
  private context!: Context;

  constructor(
    private readonly program: Program,
    private readonly environment: Environment,
    private readonly sourceOf?: SourceLookup,
  ) {
    const actions = program.sites.map(({ action }) => action as ThreadAction);
    const serve = (site: number, frame: number): void => {
      const { context } = this;
      context.memory.site = site;
      actions[site](context, (frame >>> 2) + MAILBOX, context.views.i32[(frame >>> 2) + HEADER.index]);
    };
    const instance = new WebAssembly.Instance(program.wasm, { env: { serve, memory: environment.wasmMemory } });
    this.runLanes = instance.exports.main as RunLanes;
  }

  launch(shape: LaunchShape, params: Uint8Array): void {
    const { environment, program } = this;
    const clusters = clustersIn(shape.grid, program.symbols.cluster);
    const context = this.prepare(shape, params);
    this.context = context;
    const endBlock = (rank: number): void => {
      environment.checker?.spaces.endBlock(rank);
      if (program.symbols.usesAsyncProxy) context.hopper().copies.endBlock(rank);
    };
    const scheduler = new Scheduler(program.sites, context, this.runLanes, environment.stepLimit, endBlock);
    for (const index of selection(product(clusters), environment.observer)) {
      this.beginCluster(coordinates(index, clusters));
      try {
        scheduler.runCluster();
      } catch (error) {
        if (error instanceof Fault) throw this.describe(error);
        if (!(error instanceof WebAssembly.RuntimeError)) throw error;
        const message = `kernel ${this.program.entry.name} touched memory outside the device; the emulator can say where`;
        fail("KERNEL_FAULT", message, { kind: "out-of-bounds", cause: error });
      }
      environment.instructions += scheduler.steps;
    }
  }

  private beginCluster(place: Dim3): void {
    const { context, program, environment } = this;
    const { threads, views, mbarriers } = context;
    const { zeroed, symbols } = program;
    const perBlock = threads.warpsPerBlock * WARP_SIZE;
    for (let rank = 0; rank < threads.blocks; rank++) {
      const block = coordinates(rank, symbols.cluster).map(
        (within, axis) => place[axis] * symbols.cluster[axis] + within,
      );
      for (let thread = rank * perBlock; thread < (rank + 1) * perBlock; thread++) {
        for (let i = 0; i < zeroed.length; i++) threads.set(thread, zeroed[i], 0);
        for (let axis = 0; axis < 3; axis++) threads.set(thread, HEADER.ctaid + axis, block[axis]);
      }
    }
    context.copies.reset();
    context.cluster.reset();
    mbarriers.reset();
    const { checker } = environment;
    if (!checker) return;
    checker.beginBlock();
    context.hopper = lazy(() => ({
      copies: new BulkCopies(checker, threads, mbarriers),
      warpgroups: new Warpgroups(checker, threads, views),
      registers: lazy(() => new RegisterPool(threads, program.entry)),
    }));
  }

  /** Lays out the parameters, shared memory and frames, and fills in what is the same for every block. */
  private prepare({ grid, block, sharedBytes }: LaunchShape, params: Uint8Array): Context {
    const { environment, program } = this;
    const { symbols, frameBytes } = program;
    const perBlock = roundUp(product(block), WARP_SIZE);
    const blocks = product(symbols.cluster);
    const count = perBlock * blocks;
    const paramsSize = roundUp(symbols.paramBytes, 64);
    const sharedSize = environment.checker ? 0 : roundUp(symbols.dynamicSharedStart + sharedBytes, 64);
    const base = environment.reserve(paramsSize + sharedSize + count * frameBytes);
    const views = new Views(environment.wasmMemory.buffer);
    const firstFrame = base + paramsSize + sharedSize;
    const threads = new Threads(views.i32, firstFrame / 4, frameBytes / 4, product(block), blocks);
    views.u8.set(params.subarray(0, symbols.paramBytes), base);
    // A register that nothing wrote reads as NaN.
    views.i32.fill(-1, threads.frameOf(0), threads.frameOf(count));
    for (let thread = 0; thread < count; thread++) {
      const frame = threads.frameOf(thread);
      views.i32.set(coordinates(thread % perBlock, block), frame + HEADER.tid);
      views.i32.set(block, frame + HEADER.ntid);
      views.i32.set(grid, frame + HEADER.nctaid);
      threads.set(thread, HEADER.index, thread);
      threads.set(thread, HEADER.warp, (thread % perBlock) >> 5);
      threads.set(thread, HEADER.rank, threads.rankOf(thread));
      threads.set(thread, HEADER.params, base);
      threads.set(thread, HEADER.shared, base + paramsSize);
      threads.set(thread, HEADER.dynamicSharedBytes, sharedBytes);
    }
    const memory: Memory = environment.checker ?? new DirectMemory(views, threads);
    environment.checker?.beginLaunch(views, symbols, threads, sharedBytes, params);
    return {
      wasmMemory: environment.wasmMemory,
      views,
      memory,
      copies: new AsyncCopies(),
      mbarriers: new Mbarriers(memory.ordering),
      stride: threads.stride,
      threads,
      observer: environment.observer,
      cluster: new ClusterBarrier(threads, memory.ordering),
      hopper: () => fail("UNSUPPORTED", "Hopper's instructions need the emulator"),
      ownKernel: environment.checker !== undefined && this.sourceOf !== undefined,
    };
  }

  private describe({ kind, thread, message, other }: Fault): WarpsmithError {
    const { threads, memory } = this.context;
    const { entry, sites, starts } = this.program;
    const triple = (index: number, word: number): string =>
      `[${[0, 1, 2].map((axis) => threads.get(index, word + axis)).join(", ")}]`;
    const name = (index: number): string => `thread ${triple(index, HEADER.tid)}`;
    const fullName = (index: number): string => `block ${triple(index, HEADER.ctaid)}, ${name(index)}`;
    const where = (instruction: Instruction | undefined): string[] => {
      if (!instruction?.line) return [];
      const source = this.sourceOf?.(instruction.line);
      const text = printInstruction(instruction).replace(/ +/g, " ").replace(LONG_VECTOR, "{$1, …, $2}");
      return [`  at PTX line ${instruction.line}: ${text}`, ...(source ? [`  emitted at ${source}`] : [])];
    };
    const lines = [
      `${kind ?? "fault"} in kernel ${entry.name}, ${fullName(thread)}: ${message}`,
      ...where(sites[memory.site]?.instruction ?? starts[threads.get(thread, HEADER.pc)]),
    ];
    if (other)
      lines.push(
        `the other access${other.thread === undefined ? "" : `, by ${(threads.blocks > 1 ? fullName : name)(other.thread)},`} is`,
        ...where(sites[other.site]?.instruction),
      );
    return new WarpsmithError("KERNEL_FAULT", lines.join("\n"), { kind });
  }
}

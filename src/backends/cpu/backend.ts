import { cpus } from "node:os";
import type { HostKernel } from "../../compiler/host/kernel.js";
import type { HostTarget } from "../../compiler/host/targets.js";
import { emitX64 } from "../../compiler/host/x64/emitter.js";
import { ADDRESS_BIAS_OFFSET } from "../../compiler/host/x64/integers.js";
import type { Entry } from "../../compiler/ptx/model.js";
import { parsePtx } from "../../compiler/ptx/parser.js";
import { LIMITS, TARGETS } from "../../compiler/ptx/targets.js";
import { remember } from "../../core/collections.js";
import { fail } from "../../core/errors.js";
import { roundUp } from "../../core/integers.js";
import {
  type Allocation,
  type Backend,
  type Hardware,
  type Launcher,
  type MemoryStatistics,
  SynchronousBackend,
} from "../backend.js";
import type { Environment } from "../emulator/machine.js";
import { emulator, wasmEmitter } from "../on-demand.js";
import { readBuffer } from "../system.js";
import { Usage } from "../usage.js";
import { chooseTarget } from "./detect.js";
import { install, jumpAddress } from "./executable.js";
import type { PortableKernel } from "./job.js";
import { CpuMemory, heapOffsetOf } from "./memory.js";
import { Pool } from "./pool.js";
import { kernelFault } from "./queue.js";
import { withStaging } from "./staging.js";
import { CpuStream } from "./stream.js";

/** This is far beyond what any real block runs. It only turns a hang into an error. */
const STEP_LIMIT = 2 ** 36;
/** Room in front of the parameters for the bias that turns device addresses into native ones. */
const PARAMS_HEADER = 64;
/** The longest typed array of Node 20. */
const MAX_READ_BYTES = 2 ** 32;

function bufferToRead(length: number): Uint8Array {
  if (length > MAX_READ_BYTES) fail("UNSUPPORTED", "one read takes at most 4 GiB; read the tensor in slices");
  return readBuffer(length);
}

/** Each kernel is compiled once for all the devices of a process. */
const compiled = new WeakMap<HostKernel, { kernel: PortableKernel; scratchBytes: number }>();

export class CpuBackend extends SynchronousBackend implements Backend {
  readonly kind = "cpu";
  readonly hardware: Hardware;
  readonly background: CpuStream;
  private readonly allocator: CpuMemory;
  private readonly usage = new Usage();
  private readonly host: HostTarget;
  private readonly whyNotAvx2?: string;
  private readonly pool: Pool;
  private readonly environment: Environment;
  private readonly params: { readonly offset: number; readonly bytes: Uint8Array };
  /** For the launch that is running: the threads' scratch memory, or the emulator's frames. */
  private scratch: Allocation | undefined;

  constructor(
    private readonly threads: number,
    emitter: "auto" | HostTarget["emitter"],
  ) {
    super();
    ({ target: this.host, whyNotAvx2: this.whyNotAvx2 } = chooseTarget(emitter));
    // Users' kernels are traced for sm_80, so that all of the tile layer works here too.
    this.hardware = { target: { ...TARGETS.sm_80, multiprocessors: 1 }, host: { ...this.host, threads } };
    const { isNative } = this.host;
    this.allocator = new CpuMemory(isNative);
    const { heap, base } = this.allocator;
    this.pool = new Pool(isNative ? { base, jump: jumpAddress() } : heap.arena.wasmMemory(), threads);
    this.environment = {
      get wasmMemory() {
        return heap.arena.wasmMemory();
      },
      stepLimit: STEP_LIMIT,
      instructions: 0,
      reserve: (bytes) => this.reserve(bytes),
    };
    const block = this.allocator.allocateInHeap(PARAMS_HEADER + LIMITS.paramBytes);
    const offset = heapOffsetOf(block) + PARAMS_HEADER;
    this.params = { offset, bytes: heap.view(offset, LIMITS.paramBytes) };
    new DataView(heap.arena.buffer()).setBigInt64(offset + ADDRESS_BIAS_OFFSET, BigInt(this.allocator.bias), true);
    const words = new Int32Array(heap.arena.buffer(), offset, LIMITS.paramBytes / 4);
    this.background = new CpuStream(this.allocator, this.pool, words);
  }

  get name(): string {
    return cpus()[0]?.model.trim() || process.arch;
  }

  get details(): Backend["details"] {
    const { threads, host, whyNotAvx2, pool, environment } = this;
    return {
      threads,
      emitter: host.emitter,
      ...(whyNotAvx2 && { whyNotAvx2 }),
      ...(pool.workerError && { workerError: pool.workerError }),
      emulatedInstructions: environment.instructions,
    };
  }

  allocate(bytes: number): Allocation {
    return this.usage.add(this.background.allocate(bytes));
  }

  free(allocation: Allocation): void {
    this.usage.remove(allocation);
    this.background.free(allocation);
  }

  memory(): MemoryStatistics {
    return this.usage.statistics(this.allocator.heap.reservedBytes, this.allocator.limitBytes);
  }

  write(to: Allocation, offset: number, bytes: Uint8Array): void {
    this.background.write(to, offset, bytes);
  }

  zero(allocation: Allocation): void {
    this.background.zero(allocation);
  }

  override async read(from: Allocation, offset: number, length: number): Promise<Uint8Array> {
    return this.background.read(from, offset, bufferToRead(length));
  }

  readSync(from: Allocation, offset: number, length: number): Uint8Array {
    return this.background.readSync(from, offset, bufferToRead(length));
  }

  copy(to: number, from: number, bytes: number): void {
    this.background.copy(to, from, bytes);
  }

  encodeTensorMap(): never {
    return fail("UNSUPPORTED", 'the cpu device has no tensor maps; the emulator has, with target "sm_90a"');
  }

  load(ptx: string): (entry: string, inputs?: readonly number[]) => Launcher {
    const memory = this.allocator;
    const inHeap = { allocate: memory.allocateInHeap.bind(memory), write: memory.write.bind(memory) };
    const module = parsePtx(ptx);
    const launcherOf = emulator().loadModule(module, inHeap, this.environment);
    return (name, inputs = []) => {
      const entry = module.entries.find((it) => it.name === name) as Entry;
      const launch = withStaging(memory, launcherOf(name), entry, inputs);
      return (shape, params) => {
        // The emulator runs on the calling thread only.
        this.background.drain();
        launch(shape, params);
      };
    };
  }

  loadHost(source: HostKernel): Launcher {
    const { kernel, scratchBytes } = remember(compiled, source, () => {
      const program = source.trace();
      if (!this.host.isNative) return { kernel: wasmEmitter().emitWasm(program), scratchBytes: program.scratchBytes };
      const { code, scratchBytes } = emitX64(program);
      return { kernel: install(code, source), scratchBytes };
    });
    const id = this.pool.add(kernel, source);
    const scratchStride = roundUp(scratchBytes, 4096);
    const { bytes, offset } = this.params;
    const { background } = this;
    return ({ grid }, params) => {
      const scratch = this.reserve(this.threads * scratchStride);
      const job = { kernel: id, chunks: grid[0], params: offset, scratch, scratchStride };
      if (background.isBusy && background.defer(source, job, params)) return;
      bytes.set(params);
      const failure = this.pool.run(job);
      if (failure) throw kernelFault(source, failure);
    };
  }

  override time(work: () => void): Promise<number> {
    this.background.drain();
    return super.time(() => {
      work();
      this.background.drain();
    });
  }

  override synchronize(): Promise<void> {
    return this.background.synchronize();
  }

  dispose(): void {
    this.background.dispose();
    this.pool.dispose();
    this.allocator.dispose();
    this.usage.clear();
  }

  private reserve(bytes: number): number {
    if (!this.scratch || this.scratch.bytes < bytes) {
      const larger = this.allocator.allocateInHeap(bytes);
      if (this.scratch) this.background.free(this.scratch);
      this.scratch = larger;
    }
    return heapOffsetOf(this.scratch);
  }
}

import { LIMITS } from "../../compiler/ptx/targets.js";
import type { TensorMapLayout } from "../../core/tensor-map.js";
import type { Allocation, Backend, Bundle, Hardware, Launcher, MemoryStatistics } from "../backend.js";
import { Context } from "./context.js";
import { captureGraph } from "./graph.js";
import { MemoryPool } from "./memory-pool.js";
import { Module } from "./module.js";
import { Stream } from "./stream.js";
import { encodeTensorMap } from "./tensor-map.js";
import { Transfers } from "./transfers.js";

export { loadSymbols } from "./symbols.js";

/** One GPU, through the driver API. */
export class CudaBackend implements Backend {
  readonly kind = "cuda";
  readonly name: string;
  readonly hardware: Hardware;
  private readonly context: Context;
  private readonly stream: Stream;
  private readonly pool: MemoryPool;
  private readonly transfers: Transfers;
  private readonly modules = new Set<Module>();
  /** Unloads a module once nothing can launch its kernels any more. */
  private readonly unreachable = new FinalizationRegistry<Module>((module) => this.unload(module));
  private readonly lookupOf = new WeakMap<Launcher, unknown>();
  private readonly graphs = new Set<Bundle>();
  private readonly params = new Uint8Array(LIMITS.paramBytes);

  constructor(ordinal: number) {
    const context = new Context(ordinal);
    try {
      this.stream = new Stream(context);
    } catch (error) {
      context.dispose();
      throw error;
    }
    this.context = context;
    this.name = context.name;
    this.hardware = { target: context.target };
    this.pool = new MemoryPool(context);
    this.transfers = new Transfers(context, this.stream);
  }

  get details(): Backend["details"] {
    const { error } = this.stream.waiter;
    return { ...this.context.details, ...(error && { workerError: error }) };
  }

  allocate(bytes: number): Allocation {
    return this.pool.allocate(bytes);
  }

  free(allocation: Allocation): void {
    this.pool.free(allocation);
  }

  memory(): MemoryStatistics {
    return this.pool.statistics();
  }

  write(to: Allocation, offset: number, bytes: Uint8Array): void {
    this.transfers.write(to.address + offset, bytes);
  }

  zero({ address, bytes }: Allocation): void {
    if (bytes > 0) this.context.enter().call.cuMemsetD8Async(address, 0, bytes, this.stream.handle);
  }

  read(from: Allocation, offset: number, length: number): Promise<Uint8Array> {
    return this.transfers.read(from.address + offset, length);
  }

  readSync(from: Allocation, offset: number, length: number): Uint8Array {
    return this.transfers.readSync(from.address + offset, length);
  }

  copy(to: number, from: number, bytes: number, stream: number): void {
    this.context.enter().call.cuMemcpyDtoDAsync_v2(to, from, bytes, this.stream.handles[stream]);
  }

  prepareWait(stream: number, on: number): () => void {
    return this.stream.prepareWait(stream, on);
  }

  encodeTensorMap(layout: TensorMapLayout, address: number, into: Uint8Array): void {
    into.set(encodeTensorMap(this.context, layout, address));
  }

  load(ptx: string): (entry: string) => Launcher {
    const module = new Module(this.context, ptx);
    const lookup = (entry: string): Launcher => {
      const launcher = module.launcher(entry, this.stream.handles, this.params);
      // This keeps the lookup alive, so it is collected only after the last of its launchers.
      this.lookupOf.set(launcher, lookup);
      return launcher;
    };
    this.modules.add(module);
    this.unreachable.register(lookup, module);
    return lookup;
  }

  bundle(enqueue: () => void): Bundle {
    return captureGraph(this.context, this.stream, this.graphs, enqueue);
  }

  time(work: () => void): Promise<number> {
    return this.stream.time(work);
  }

  synchronize(): Promise<void> {
    return this.stream.drained();
  }

  /** Never throws for a fault: that goes to whoever still waits on the stream. */
  dispose(): void {
    this.stream.finish();
    for (const graph of this.graphs) graph.dispose();
    this.transfers.dispose();
    this.pool.dispose();
    for (const module of this.modules) module.dispose();
    this.modules.clear();
    this.stream.dispose();
    this.context.dispose();
  }

  private unload(module: Module): void {
    if (!this.modules.has(module)) return;
    try {
      // Its last launch may still be running.
      this.stream.drain();
    } catch {
      // A fault stays with the context, so the next call reports it.
      return;
    }
    this.modules.delete(module);
    module.dispose();
  }
}

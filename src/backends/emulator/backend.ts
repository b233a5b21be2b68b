import { parsePtx } from "../../compiler/ptx/parser.js";
import type { Target } from "../../compiler/ptx/targets.js";
import { PAGE_BYTES } from "../../compiler/wasm/module.js";
import { fail } from "../../core/errors.js";
import {
  type Allocation,
  type Backend,
  type Hardware,
  type Launcher,
  MAIN_STREAM,
  type MemoryStatistics,
  type SourceLookup,
  SynchronousBackend,
} from "../backend.js";
import { obtaining } from "../system.js";
import { Usage } from "../usage.js";
import { CheckedMemory } from "./checks/checked-memory.js";
import { encodeTensorMap } from "./hopper/tensor-map.js";
import { loadModule } from "./loader.js";
import type { Environment } from "./machine.js";
import { Fault } from "./memory.js";
import type { Observer } from "./observer.js";

export const DEFAULT_STEP_LIMIT = 2 ** 30;
/** Far beyond the frames of any cluster. Where V8 needs no guard pages, it reserves this much and not 4 GiB. */
const FRAME_PAGES = 2 ** 30 / PAGE_BYTES;

/** Runs PTX as a GPU of one target would, with every check on. */
export class EmulatorBackend extends SynchronousBackend implements Backend {
  readonly kind = "emulator";
  readonly name: string;
  readonly hardware: Hardware;
  readonly encodeTensorMap = encodeTensorMap;
  protected readonly checked = new CheckedMemory();
  private readonly streams = this.checked.ordering.streams;
  private readonly usage = new Usage();
  private readonly environment: Environment;

  constructor(target: Target, stepLimit: number = DEFAULT_STEP_LIMIT, observer?: Observer) {
    super();
    this.name = `emulated ${target.name}`;
    this.hardware = { target };
    const wasmMemory = obtaining("the emulator", () => new WebAssembly.Memory({ initial: 1, maximum: FRAME_PAGES }));
    const reserve = (bytes: number): number => {
      const missing = Math.ceil((bytes - wasmMemory.buffer.byteLength) / PAGE_BYTES);
      if (missing > 0) wasmMemory.grow(missing);
      return 0;
    };
    this.environment = { wasmMemory, checker: this.checked, observer, stepLimit, instructions: 0, reserve };
  }

  get details(): Backend["details"] {
    return { checked: true, emulatedInstructions: this.environment.instructions };
  }

  allocate(bytes: number): Allocation {
    return this.usage.add(this.checked.allocate(bytes));
  }

  free(allocation: Allocation): void {
    this.streams.checkJoined("a free");
    this.usage.remove(allocation);
    this.checked.free(allocation);
  }

  memory(): MemoryStatistics {
    return this.usage.statistics();
  }

  write(to: Allocation, offset: number, bytes: Uint8Array): void {
    this.streams.checkJoined("a write");
    this.checked.write(to, offset, bytes);
  }

  zero(allocation: Allocation): void {
    this.streams.checkJoined("a fill");
    for (const { region, to } of this.checked.markWritten(allocation, 0, allocation.bytes)) region.u8.fill(0, 0, to);
  }

  readSync(from: Allocation, offset: number, length: number): Uint8Array {
    this.streams.checkJoined("a read");
    return obtaining("a read", () => this.checked.copyOut(from, offset, length));
  }

  copy(to: number, from: number, bytes: number, stream: number): void {
    try {
      this.runOn(stream, () => this.checked.copy(to, from, bytes));
    } catch (error) {
      if (!(error instanceof Fault)) throw error;
      fail("KERNEL_FAULT", `${error.kind} in a copy: ${error.message}`, { kind: error.kind });
    }
  }

  override prepareWait(stream: number, on: number): () => void {
    return () => this.streams.wait(stream, on, this.checked.ordering.now + 1);
  }

  load(ptx: string, sourceOf?: SourceLookup): (entry: string) => Launcher {
    // A module may be loaded while streams are forked, since a driver initialises its variables synchronously.
    const variables = { allocate: this.allocate.bind(this), write: this.checked.write.bind(this.checked) };
    const launcherOf = loadModule(parsePtx(ptx), variables, this.environment, sourceOf);
    return (entry) => {
      const launch = obtaining("an emulated kernel", () => launcherOf(entry));
      return (shape, params, stream = MAIN_STREAM) =>
        this.runOn(stream, () => obtaining("an emulated kernel", () => launch(shape, params)));
    };
  }

  dispose(): void {
    this.checked.freeAll();
    this.usage.clear();
  }

  private runOn(stream: number, work: () => void): void {
    this.streams.begin(stream, this.checked.ordering.now + 1);
    try {
      work();
    } catch (error) {
      this.streams.reset();
      throw error;
    }
  }
}

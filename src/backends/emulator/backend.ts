import { parsePtx } from "../../compiler/ptx/parser.js";
import type { Target } from "../../compiler/ptx/targets.js";
import { PAGE_BYTES } from "../../compiler/wasm/module.js";
import type { TensorMapLayout } from "../../core/tensor-map.js";
import {
  type Allocation,
  type Backend,
  type Hardware,
  type Launcher,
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
import type { Observer } from "./observer.js";

export const DEFAULT_STEP_LIMIT = 2 ** 30;
/** Far beyond the frames of any cluster. Where V8 needs no guard pages, it reserves this much and not 4 GiB. */
const FRAME_PAGES = 2 ** 30 / PAGE_BYTES;

/** Runs PTX as a GPU of one target would, with every check on. */
export class EmulatorBackend extends SynchronousBackend implements Backend {
  readonly kind = "emulator";
  readonly name: string;
  readonly hardware: Hardware;
  protected readonly checked = new CheckedMemory();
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
    this.usage.remove(allocation);
    this.checked.free(allocation);
  }

  memory(): MemoryStatistics {
    return this.usage.statistics();
  }

  write(to: Allocation, offset: number, bytes: Uint8Array): void {
    this.checked.overwrite(to, offset, bytes.length).set(bytes);
  }

  zero(allocation: Allocation): void {
    this.checked.overwrite(allocation, 0, allocation.bytes).fill(0);
  }

  readSync(from: Allocation, offset: number, length: number): Uint8Array {
    return obtaining("a read", () => this.checked.copyOut(from, offset, length));
  }

  encodeTensorMap(layout: TensorMapLayout, address: number, into: Uint8Array): void {
    encodeTensorMap(layout, address, into);
  }

  load(ptx: string, sourceOf?: SourceLookup): (entry: string) => Launcher {
    const launcherOf = loadModule(parsePtx(ptx), this, this.environment, sourceOf);
    return (entry) => {
      const launch = obtaining("an emulated kernel", () => launcherOf(entry));
      return (shape, params) => obtaining("an emulated kernel", () => launch(shape, params));
    };
  }

  dispose(): void {
    this.checked.freeAll();
    this.usage.clear();
  }
}

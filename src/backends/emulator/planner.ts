import type { Target } from "../../compiler/ptx/targets.js";
import { fail } from "../../core/errors.js";
import {
  ALLOCATION_ALIGNMENT,
  type Allocation,
  type Backend,
  type Hardware,
  type Launcher,
  type MemoryStatistics,
  SynchronousBackend,
} from "../backend.js";
import { Usage } from "../usage.js";

/** The emulator with `execute: false`: it accepts any size, holds no memory and runs nothing. */
export class PlannerBackend extends SynchronousBackend implements Backend {
  readonly kind = "emulator";
  readonly name: string;
  readonly hardware: Hardware;
  readonly details = { execute: false };
  private readonly usage = new Usage();

  constructor(target: Target) {
    super();
    this.name = `planner for ${target.name}`;
    this.hardware = { target };
  }

  allocate(bytes: number): Allocation {
    return this.usage.add({ address: 2 ** 32 * ALLOCATION_ALIGNMENT, bytes });
  }

  free(allocation: Allocation): void {
    this.usage.remove(allocation);
  }

  /** What a GPU would need, though none of it is held. */
  memory(): MemoryStatistics {
    return this.usage.statistics(0);
  }

  dispose(): void {
    this.usage.clear();
  }

  readSync(): never {
    return fail("UNSUPPORTED", "a device opened with execute: false holds no data to read");
  }

  load(): () => Launcher {
    return () => () => {};
  }

  encodeTensorMap(): void {}
  write(): void {}
  zero(): void {}
  copy(): void {}
}

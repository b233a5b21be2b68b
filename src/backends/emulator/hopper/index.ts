import type { Entry } from "../../../compiler/ptx/model.js";
import { lazy } from "../../../core/collections.js";
import type { CheckedMemory } from "../checks/checked-memory.js";
import type { Views } from "../frame.js";
import type { Mbarriers } from "../mbarriers.js";
import type { Threads } from "../threads.js";
import { BulkCopies } from "./bulk-copies.js";
import { RegisterPool } from "./register-pool.js";
import { Warpgroups } from "./warpgroups.js";

/** The state of Hopper's own units while one cluster runs. They exist only with the checks on. */
export class Hopper {
  readonly copies: BulkCopies;
  readonly warpgroups: Warpgroups;
  readonly registers: () => RegisterPool;

  constructor(memory: CheckedMemory, threads: Threads, views: Views, mbarriers: Mbarriers, entry: Entry) {
    this.copies = new BulkCopies(memory, threads, mbarriers);
    this.warpgroups = new Warpgroups(memory, threads, views);
    this.registers = lazy(() => new RegisterPool(threads, entry));
  }
}

import { block } from "./block.js";
import { special } from "./geometry.js";
import { type U32, u32 } from "./int.js";
import { checkMethods } from "./signature.js";
import { trace } from "./trace.js";

/** Neighbouring blocks that run at the same time and reach each other's shared memory (sm_90 and later). */
export const cluster = {
  /** How many blocks it has: the kernel's `cluster` option. */
  get size(): number {
    return trace().clusterSize;
  },

  /** This block's rank in the cluster. */
  get rank(): U32 {
    return cluster.size === 1 ? u32.of(0) : special("%cluster_ctarank");
  },

  /** Waits for every thread of every block, and makes their earlier stores visible. */
  sync(): void {
    if (cluster.size === 1) block.sync();
    else for (const half of ["arrive", "wait"]) trace().emit(`barrier.cluster.${half}.aligned`, []);
  },
};

checkMethods("cluster", cluster, { sync: {} });

import { product } from "../../../core/integers.js";
import type { Decoded } from "../decoder.js";
import type { Emitter } from "../emitter.js";

export function fence(op: Decoded, emit: Emitter): void {
  if (op.take("proxy")) {
    const orders = op.need(["async", "alias", "tensormap::generic"]) === "async" && !op.take("global");
    op.ignore(/^(shared::(cta|cluster)|acquire|release|cta|cluster|gpu|sys)$/);
    // Only shared memory is checked for a missing proxy fence.
    if (orders) emit.perform(({ memory }, _, thread) => memory.ordering?.proxyFence(thread));
    return;
  }
  op.ignore(/^(cta|cluster|gl|gpu|sys|sc|acq_rel|acquire|release)$/);
  const onlyInits = op.take("mbarrier_init");
  const inCluster = product(emit.unit.symbols.cluster) > 1;
  emit.perform(({ memory, cluster }, _, thread) => {
    if (!onlyInits) memory.ordering?.fence(thread);
    if (onlyInits || inCluster) cluster.fence(thread);
  });
}

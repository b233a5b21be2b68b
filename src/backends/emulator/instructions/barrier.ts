import { integer } from "../../../compiler/ptx/model.js";
import type { Handler } from "../emitter.js";
import { ALL_LANES } from "../threads.js";

const REDUCTIONS = {
  popc: (trueCount: number) => trueCount,
  and: (trueCount: number, count: number) => Number(trueCount === count),
  or: (trueCount: number) => Number(trueCount > 0),
};

const clusterBarrier: Handler = (op, emit) => {
  op.operands(0);
  op.ignore(/^(aligned|release|acquire)$/);
  const arrives = op.need(["arrive", "wait"]) === "arrive";
  const relaxed = op.take("relaxed");
  emit.send(0, integer(ALL_LANES), "b32");
  emit.meet({
    kind: "masked",
    awaits: ({ cluster }, warp) =>
      arrives || cluster.isComplete(warp) ? undefined : "arrivals at the cluster's barrier that never come",
    run: ({ cluster }, _box, warp, lanes) => (arrives ? cluster.arrive(warp, lanes, relaxed) : cluster.wait(warp)),
  });
};

const barrier: Handler = (op, emit) => {
  if (op.take("cluster")) return clusterBarrier(op, emit);
  if (op.take("warp")) {
    op.need(["sync"]);
    emit.send(0, op.operands(1)[0], "b32");
    emit.meet({ kind: "masked", run: ({ memory }, _box, warp, lanes) => memory.ordering?.warpBarrier(warp, lanes) });
    return undefined;
  }
  op.take("cta");
  const aligned = op.take("aligned") || op.name === "bar";
  const action = op.need(["sync", "arrive", "red"]);
  const reduce = action === "red" ? REDUCTIONS[op.need(["popc", "and", "or"])] : undefined;
  const operands = reduce ? op.operands(3, 4) : op.operands(action === "arrive" ? 2 : 1, 2);
  const [id, count = integer(0)] = reduce ? operands.slice(1, -1) : operands;
  emit.send(0, id, "u32");
  emit.send(1, count, "u32");
  if (reduce) emit.send(2, operands[operands.length - 1], "pred");
  emit.meet({ kind: "barrier", aligned, waits: action !== "arrive", reduce });
  return reduce && ((after) => after.receive(0, operands[0], op.type(["u32", "pred"])));
};

export const BARRIER: Readonly<Record<string, Handler>> = { bar: barrier, barrier };

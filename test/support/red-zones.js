// Guard pages cannot see a host kernel run from one piece of its scratch memory into the next.
import assert from "node:assert/strict";
import { Builder } from "#internal/compiler";
import { remember } from "#internal/core";

const ZONE_BYTES = 128;
const MARK = Buffer.alloc(ZONE_BYTES, 0xff);

/** The same kernel with a zone after each piece. Their offsets are listed once it has been traced. */
function withZones(kernel) {
  const zones = [];
  const trace = () => {
    const { reserve } = Builder.prototype;
    Builder.prototype.reserve = function (bytes) {
      const piece = reserve.call(this, bytes + ZONE_BYTES);
      zones.push(piece.offset + bytes);
      return piece;
    };
    try {
      return kernel.trace();
    } finally {
      Builder.prototype.reserve = reserve;
    }
  };
  return { ...kernel, trace, zones };
}

const zoned = new WeakMap();

/** Has every launch on a CPU device check that no thread wrote past a piece of scratch memory. */
export function addRedZones({ backend, info: { threads } }) {
  const { pool, allocator: memory } = backend;
  const loadHost = backend.loadHost.bind(backend);
  const run = pool.run.bind(pool);
  let current;
  backend.loadHost = (source) => {
    const kernel = remember(zoned, source, withZones);
    const launch = loadHost(kernel);
    return (...args) => {
      current = kernel;
      launch(...args);
    };
  };
  pool.run = (job) => {
    const views = Array.from({ length: threads }, (_, thread) => job.scratch + thread * job.scratchStride).flatMap(
      (start) => current.zones.map((zone) => memory.heap.view(start + zone, ZONE_BYTES)),
    );
    for (const view of views) view.set(MARK);
    const failure = run(job);
    assert.ok(
      views.every((view) => MARK.equals(view)),
      `${current.name} wrote past a piece of its scratch memory`,
    );
    return failure;
  };
}

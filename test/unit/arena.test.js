import assert from "node:assert/strict";
import { test } from "node:test";
import fc from "fast-check";
import { planArena } from "#internal/graph";

test("blocks that are alive together never share a byte, and others do", () => {
  const block = fc
    .tuple(fc.nat(2000), fc.nat(12), fc.nat(4))
    .map(([bytes, first, steps]) => ({ bytes, first, last: first + steps }));
  const check = (blocks) => {
    const { offsets, bytes } = planArena(blocks);
    const endOf = (it) => offsets.get(it) + it.bytes;
    for (const a of blocks) {
      assert.ok(offsets.get(a) % 256 === 0 && endOf(a) <= bytes);
      for (const b of blocks)
        if (a !== b && a.bytes && b.bytes && a.first <= b.last && b.first <= a.last)
          assert.ok(endOf(a) <= offsets.get(b) || endOf(b) <= offsets.get(a));
    }
  };
  fc.assert(fc.property(fc.array(block, { maxLength: 30, size: "max" }), check), { seed: 1 });
  const chain = Array.from({ length: 9 }, (_, first) => ({ bytes: 1024, first, last: first + 1 }));
  assert.equal(planArena(chain).bytes, 2048);
});

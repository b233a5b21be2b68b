import assert from "node:assert/strict";
import { test } from "node:test";
import { openDevice } from "warpsmith";
import { parsePtx, printModule } from "#internal/compiler";
import { CASES } from "../support/corpus.js";
import { entry } from "../support/ptx.js";
import { assertThrows } from "../support/tensors.js";

const withoutLines = (module) =>
  JSON.stringify(module, (key, value) =>
    key === "line" ? undefined : typeof value === "bigint" ? String(value) : value,
  );

test("printing a parsed module and parsing that gives the same module", () => {
  for (const { name, ptx } of CASES) {
    const module = parsePtx(ptx);
    assert.equal(withoutLines(parsePtx(printModule(module).text)), withoutLines(module), name);
  }
});

test("a byte-order mark, CRLF and a final NUL change nothing", () => {
  const [{ ptx }] = CASES;
  assert.deepEqual(parsePtx(`\uFEFF${ptx.replaceAll("\n", "\r\n")}\0`), parsePtx(ptx));
  const lone = `\uFEFF// A comment.\n${entry("")}`.replaceAll("\n", "\r");
  assert.ok(openDevice("emulator").loadPtx(lone).kernel("test"));
});

test("literals in every base, and names in nested scopes", () => {
  const device = openDevice("emulator");
  const out = device.zeros({ shape: [4], dtype: "i32" });
  const body = `
    { .reg .b32 %r1; mov.b32 %r1, (1 << 3) + 2 * 4; again: add.s32 %r2, %r1, 010; }
    { .reg .b32 %r1; mov.b32 %r1, 0b11U; bra again; trap; again: add.s32 %r3, %r1, ~4; }
    mov.f32 %f1, 2.5e+1; cvt.rzi.s32.f32 %r1, %f1; /* a comment */ mov.u32 %r4, WARP_SZ;
    st.global.v4.b32 [%rd1+0x10-16], {%r1, %r2, %r3, %r4};`;
  device.loadPtx(entry(body)).kernel("test").launch({ grid: 1, block: 1 }, [out]);
  assert.deepEqual([...out.readSync()], [25, 24, -2, 32]);
});

test("broken PTX is INVALID_PTX with its line, and the device stays usable", () => {
  const device = openDevice("emulator");
  for (const [text, pattern] of [
    ["", /expected ".version"/],
    [entry("").slice(0, -2), /the end of the text/],
    [entry("add.s32 %r1, %r2 %r3;"), /line 7: expected ";"/],
    [entry("add.s32 %r1, %r2;"), /line 7: add.s32 takes 3 operands/],
    [entry("add.s32 %r1, %r2, %r99;"), /%r99, which is not declared/],
    [entry("add.s64 %r1, %r2, 1;"), /%r2 is .b32/],
    [entry("bra nowhere;"), /needs a label/],
    [entry("@%r1 ret;"), /predicate/],
    [entry("mov.b32 %r1, 1#;"), /unexpected character "#"/],
    [entry("add.rn.f32 %f1, %f2;"), /takes 3 operands/],
    [entry("mov.b32 %r1, 1 / (2 - 2);"), /divided by zero/],
    [entry("mov.f32 %f1, 1 + 2.0;"), /two integers or two doubles/],
    [entry("cp.async.commit_group;", "sm_75"), /needs .target sm_80/],
    [entry("{".repeat(100000)), /nest/],
  ]) {
    assertThrows(() => device.loadPtx(text), "INVALID_PTX", pattern);
  }
  assertThrows(
    () => device.loadPtx(entry("tex.1d.v4.f32.s32 %f1, [%rd1];")),
    "UNSUPPORTED",
    /line 7: .* tex.1d.v4.f32.s32/,
  );
  assertThrows(() => device.loadPtx(entry("lop3.or.b32 %r1|%p1, 1, 2, 3, 4, %p2;")), "UNSUPPORTED", /lop3.or.b32/);
  assertThrows(() => device.loadPtx(entry("ld.param.u64 %rd2, [out+8];")), "UNSUPPORTED", /outside the parameters/);
  assertThrows(() => device.loadPtx(entry("", "sm_89")), "UNSUPPORTED", /sm_89 does not run on sm_80/);
  assert.deepEqual([...device.tensor([1], { shape: [1] }).readSync()], [1]);
});

test("a raw launch is checked against the entry", () => {
  const device = openDevice("emulator");
  const module = device.loadPtx(
    entry("")
      .replace(".param .u64 out", ".param .u64 out, .param .u32 n, .param .b8 blob[3]")
      .replace(")\n", ") .maxntid 64\n"),
  );
  const test = module.kernel("test");
  const buffer = device.alloc(4);
  const blob = new Uint8Array(3);
  const launch = (options, args) => () => test.launch({ grid: 1, block: 1, ...options }, args);
  launch({}, [buffer, -1, blob])();
  assertThrows(() => module.kernel("other"), "INVALID_ARGUMENT", /no entry "other"; it has \["test"\]/);
  assertThrows(launch({}, [buffer]), "INVALID_ARGUMENT", /3 arguments, got 1/);
  assertThrows(launch({}, [buffer, buffer, blob]), "INVALID_ARGUMENT", /argument 1 \(n\) is .u32/);
  assertThrows(launch({}, [buffer, 0.5, blob]), "INVALID_ARGUMENT", /must be an integer/);
  assertThrows(launch({}, [buffer, 1, new Uint8Array(4)]), "INVALID_ARGUMENT", /3 bytes, but got a typed array of 4/);
  assertThrows(launch({ grid: [1, 65536] }, [buffer, 1, blob]), "INVALID_ARGUMENT", /grid.y/);
  assertThrows(launch({ block: 65 }, [buffer, 1, blob]), "INVALID_ARGUMENT", /threads/);
  assertThrows(launch({ sharedBytes: 164 * 1024 }, [buffer, 1, blob]), "INVALID_ARGUMENT", /163 KiB/);
});

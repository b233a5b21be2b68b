// Valid PTX is never called invalid: what ptxas accepts either loads, or is UNSUPPORTED.
import assert from "node:assert/strict";
import { spawnSync } from "node:child_process";
import { readFileSync } from "node:fs";
import { devNull } from "node:os";
import { test } from "node:test";
import { openDevice } from "warpsmith";
import { parsePtx } from "#internal/compiler";
import { nvidiaTool } from "../support/tools.js";

const HEADER = ".version 8.8\n.target sm_120\n.address_size 64\n";

const entryOf = (body, name = "probe") => `.visible .entry ${name}(.param .u64 out) {
.reg .pred p, q; .reg .b16 h, i; .reg .b32 a, b, c; .reg .b64 at, x, y; .reg .f32 f, g; .reg .f64 d;
.shared .align 16 .b32 tile[64];
${body}
ret;
}
`;

const PROBES = readFileSync(new URL("probes.txt", import.meta.url), "utf8")
  .split("\n")
  .filter((line) => line !== "" && !line.startsWith("//"))
  .map((line) => {
    const parts = line.replaceAll("\\n", "\n").split("###");
    const [top, body, end = ""] = parts.length > 1 ? parts : ["", line];
    return { line, body, isBody: parts.length === 1, ptx: `${HEADER}${top}\n${entryOf(body)}${end}` };
  });

for (const header of [
  ".version 8.8 .target sm_120",
  ".version 8.8 .target compute_120 .address_size 64",
  ".version 8.8 .target sm_120, texmode_independent .address_size 64",
  ".version 8.8 .target sm_80 .target sm_120 .address_size 64",
  ".version 9.0 .target sm_120f .address_size 64",
  ".version 3.0 .target sm_20 .address_size 64",
])
  PROBES.push({ line: header, ptx: `${header}\n${entryOf("")}` });

const ptxas = nvidiaTool("ptxas");

test("ptxas accepts every probe", { skip: ptxas.skip }, () => {
  const bodies = PROBES.filter(({ isBody }) => isBody).map(({ body }, i) => entryOf(body, `probe${i || ""}`));
  const modules = [HEADER + bodies.join(""), ...PROBES.filter(({ isBody }) => !isBody).map(({ ptx }) => ptx)];
  for (const ptx of modules) {
    const args = ["-arch=sm_120", "-O0", "-e", "probe", "-o", devNull, "--input-as-string", ptx];
    const { status, stderr } = spawnSync(ptxas.path, args, { encoding: "utf8" });
    assert.equal(status, 0, `${stderr}\n${ptx.slice(0, 500)}`);
  }
});

for (const [name, options] of [
  ["emulator", { target: "sm_120" }],
  ["cpu", { threads: 1 }],
])
  test(`the ${name} device loads each probe, or names what it lacks`, () => {
    const device = openDevice(name, options);
    let loaded = 0;
    for (const { line, ptx } of PROBES) {
      try {
        device.loadPtx(ptx).kernel("probe");
        loaded++;
      } catch (error) {
        assert.equal(error.code, "UNSUPPORTED", `${line}\n${error.message}`);
      }
    }
    assert.ok(loaded > 0.7 * PROBES.length, `only ${loaded} of ${PROBES.length} load`);
    device.dispose();
  });

test("what is read for a GPU's driver refuses none of them, nor any syntax to come", () => {
  const unheardOf = `${HEADER}.novel { a ? b } \\ '; ${entryOf("novel a -> b # c;")}`;
  for (const ptx of [...PROBES.map((it) => it.ptx), unheardOf]) {
    const { params } = parsePtx(ptx, { bodies: false }).entries.find(({ name }) => name === "probe");
    assert.equal(params[0].type, "u64");
  }
});

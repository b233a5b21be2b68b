// `node --import ./test/driver/plant.js` makes some kernels hang or fault behind the test driver.
// WARPSMITH_TEST_PLANT is JSON: `hang` and `fault` are patterns for the program's arguments followed by the kernel's
// name, and `pids` is a file. A process that hangs first starts a daemon, and adds the ids of both to that file.
import { spawn } from "node:child_process";
import { appendFileSync } from "node:fs";
import { EmulatorBackend } from "#internal/backends";

const { hang, fault, pids } = JSON.parse(process.env.WARPSMITH_TEST_PLANT);
const { load } = EmulatorBackend.prototype;
const STRAY_STORE = ".reg .u64 %planted; mov.u64 %planted, 64; st.global.u64 [%planted], %planted;";

/** The emulator would stop an endless loop, which a GPU does not. */
function neverReturn() {
  const daemon = spawn("sleep", ["600"], { detached: true, stdio: "inherit" });
  appendFileSync(pids, `${process.pid}\n${daemon.pid}\n`);
  Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0);
}

EmulatorBackend.prototype.load = function (ptx) {
  const subject = [...process.argv, /\.entry (\w+)/.exec(ptx)[1]].join(" ");
  const matches = (pattern) => pattern !== undefined && new RegExp(pattern).test(subject);
  if (matches(hang)) return () => neverReturn;
  return load.call(this, matches(fault) ? ptx.replace(/\.entry[^{]*\{/, `$& ${STRAY_STORE}`) : ptx);
};

// `node worker.js LIST SETTINGS` runs rows of `rows/LIST.js`, one for each message. They share this process, since
// starting the driver and the peer takes longer than most of them do.
import { messageOf } from "#internal/core";
import { sendOutcome, sendProgress } from "./channel.js";

const { open } = await import(`./rows/${process.argv[2]}.js`);
const run = await open(JSON.parse(process.argv[3]));

function statusOf(error) {
  if (error.code === "KERNEL_FAULT" || error.code === "DRIVER") return "faulted";
  return /WARPSMITH_EXCLUDE_ALGORITHMS names/.test(error.message) ? "skipped" : "failed";
}

process.on("message", async (row) => {
  const outcome = await run(row, sendProgress).then(
    (facts) => ({ status: "passed", ...facts }),
    (error) => ({ status: statusOf(error), reason: messageOf(error) }),
  );
  await sendOutcome(outcome);
});
await sendOutcome({ status: "ready" });

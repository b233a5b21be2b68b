// Times a model in two runtimes, in turn.
import { execFileSync } from "node:child_process";
import { fileURLToPath } from "node:url";
import { serialize } from "node:v8";
import { alternate, summarise } from "../../build/bench/measure.js";
import { feedsFor, sessionRunner } from "../support/onnx-models.js";

const EFFORT = { rounds: 7, milliseconds: 50 };
const FIRST_RESULT = fileURLToPath(new URL("first-result.js", import.meta.url));

const runnerOf = ({ runtime, session }, feeds) => sessionRunner(session, feedsFor(runtime, feeds));

/** Yields a title, and the milliseconds of each side, which is a `{ runtime, session }`. */
export async function* timeModel({ path, feeds, timed, newLength }, sides, threads) {
  const firstResult = ({ runtime }) => {
    const input = serialize({ runtime: runtime.name, threads, path, feeds: feeds(...timed[0]) });
    return Number(execFileSync(process.execPath, [FIRST_RESULT], { input, encoding: "utf8" }));
  };
  yield ["first result", sides.map(firstResult)];
  for (const sizes of timed) {
    const inputs = feeds(...sizes);
    const timings = await alternate(
      sides.map((side) => runnerOf(side, inputs)),
      EFFORT,
    );
    yield [sizes.join("×"), timings.map(({ milliseconds }) => milliseconds)];
  }
  if (!newLength) return;
  const samples = sides.map(() => []);
  for (let round = 0; round < EFFORT.rounds; round++) {
    const inputs = feeds(...newLength(round));
    for (const [i, side] of sides.entries()) samples[i].push(await runnerOf(side, inputs).time(1));
  }
  yield [`new lengths from ${newLength(0).join("×")}`, samples.map((it) => summarise(it).milliseconds)];
}

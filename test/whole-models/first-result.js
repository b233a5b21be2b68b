// Prints the milliseconds from loading a runtime to its first result, which only a new process can show.
// The standard input has `{ runtime, threads, path, feeds }`, as `v8.serialize` writes it.
import { buffer } from "node:stream/consumers";
import { deserialize } from "node:v8";
import { loadRuntime } from "./runtimes.js";

const { runtime, threads, path, feeds } = deserialize(await buffer(process.stdin));
const start = performance.now();
const { Tensor, open } = await loadRuntime(runtime, threads);
const session = await open(path);
// A deserialized array is a view into the whole message.
const entries = Object.entries(feeds).map(([name, { type, data, dims }]) => [
  name,
  new Tensor(type, data.slice(), dims),
]);
await session.run(Object.fromEntries(entries));
console.log(performance.now() - start);
await session.release();

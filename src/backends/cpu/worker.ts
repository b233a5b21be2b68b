// The entry point of a pool thread, and of the leader. It never returns to its event loop until the pool stops.
import { parentPort, receiveMessageOnPort, workerData } from "node:worker_threads";
import { GATE, insideGate } from "../gate.js";
import { callerAt } from "./executable.js";
import {
  awaitChange,
  type Binder,
  type BoundKernel,
  binderFor,
  busyWord,
  CONTROL,
  type Message,
  runChunks,
  type WorkerData,
} from "./job.js";
import { HEADER, type Mover, moverFor, perform } from "./list.js";

const { control, setting, kernels, thread, params, gate } = workerData as WorkerData & { readonly gate: Int32Array };
const bound = new Map<number, BoundKernel>();

function receive(bind: Binder, onList?: (list: Int32Array) => void): void {
  for (let next = receiveMessageOnPort(kernels); next; next = receiveMessageOnPort(kernels)) {
    const message = next.message as Message;
    if (message instanceof Int32Array) onList?.(message);
    else if (message[1] === undefined) bound.delete(message[0]);
    else bound.set(message[0], bind(message[1]));
  }
}

function serve(bind: Binder): void {
  const kernelOf = (id: number): BoundKernel => {
    if (!bound.has(id)) receive(bind);
    return bound.get(id) as BoundKernel;
  };
  for (let seen = -1; Atomics.load(gate, GATE.stopping) === 0; ) {
    const epoch = Atomics.load(control, CONTROL.epoch);
    const posted = Atomics.load(control, CONTROL.posted);
    if (posted !== seen) receive(bind);
    seen = posted;
    Atomics.store(control, busyWord(thread), 1);
    runChunks(control, thread, kernelOf);
    Atomics.store(control, busyWord(thread), 0);
    awaitChange(control, CONTROL.epoch, epoch);
  }
}

function lead(bind: Binder, mover: Mover, block: Int32Array): void {
  // A kernel comes through the same port as the lists, and ahead of the first that names it.
  const seat = { control, kernelOf: (id: number): BoundKernel => bound.get(id) as BoundKernel };
  const onList = (list: Int32Array): void => {
    perform(list, seat, mover, block);
    Atomics.store(list, HEADER.done, 1);
    Atomics.notify(list, HEADER.done);
    parentPort?.postMessage(undefined);
  };
  Atomics.store(control, CONTROL.leading, 1);
  while (Atomics.load(gate, GATE.stopping) === 0) {
    const posted = Atomics.load(control, CONTROL.posted);
    receive(bind, onList);
    awaitChange(control, CONTROL.posted, posted);
  }
}

// Loading koffi is slow and can fail, so it is done before any chunk is claimed.
const main = insideGate(gate, () => {
  const bind = binderFor(setting, callerAt);
  if (!params) return () => serve(bind);
  const mover = moverFor(setting);
  return () => lead(bind, mover, params);
});
main?.();

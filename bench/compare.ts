import { copy, type Device, dequantize, type Launch, type Tensor } from "warpsmith";
import { clamp, isBlock, mapValues, product, type RealDType, range, roundUp, sizeOf } from "#internal/core";
import { alternate, deviceRunner, type Effort, type Timing } from "./measure.js";
import {
  type Pass,
  type Peer,
  type PeerMethod,
  type PeerRunner,
  type Runner,
  randomTensor,
  type Workload,
} from "./workload.js";

/** What a call launched. */
export interface Launched {
  readonly algorithms: readonly string[];
  readonly kernels: readonly string[];
}

export interface Comparison extends Pick<Workload, "name" | "suite" | "goal" | "dtype" | "work">, Partial<Launched> {
  readonly pass?: Pass;
  readonly ours: Timing;
  readonly peer?: Timing & Partial<PeerMethod> & { readonly name: string; readonly error: number };
}

/** Hears of each step before it is waited for, so that a hang or a fault can be put down to one. */
export type Report = (progress: Partial<Launched> & { readonly step: string }) => Promise<void>;

/** Of the largest difference between the two results, relative to their typical size. */
const TOLERANCES: Readonly<Record<string, number>> = { f64: 1e-9, f32: 1e-3, f16: 0.03, bf16: 0.2, i64: 0, i32: 0 };
const MAX_SETS = 256;

export const namesOf = (launches: readonly Launch[]): Launched => ({
  algorithms: [...new Set(launches.map(({ algorithm }) => algorithm))],
  kernels: [...new Set(launches.map(({ name }) => name))],
});

/** On a GPU, there are enough sets of inputs for none to be left in L2 when its turn comes again. */
function passOf(device: Device, tensors: readonly Tensor[], { callsPerGraph = 1 }: Effort): Pass {
  if (device.kind === "cpu") return { sets: 1, calls: 1 };
  const bytes = tensors.reduce((sum, { shape, dtype }) => sum + product(shape) * sizeOf(dtype), 0);
  const sets = clamp(Math.ceil((2 * Number(device.info.cacheBytes ?? 0)) / bytes), 1, MAX_SETS);
  return { sets, calls: roundUp(callsPerGraph, sets) };
}

interface OurRunner extends Runner {
  /** Makes one pass, and gives its last result. */
  result(): Tensor;
}

/** On a GPU a pass is one graph, so the host's time does not count. */
function ourRunner(device: Device, calls: readonly (() => Tensor)[], pass: Pass): OurRunner {
  if (device.kind === "cpu") return { ...deviceRunner(device, calls), result: () => device.scope(calls[0]) };
  const graph = device.capture(() => {
    for (const i of range(pass.calls - 1)) device.scope(() => void calls[i % pass.sets]());
    return device.scope(calls[pass.sets - 1]);
  });
  return {
    result: () => graph.replay(),
    time: (passes) => device.time(() => range(passes).forEach(() => void graph.replay())),
    close: () => graph.dispose(),
  };
}

/** Checks that both sides agree, and then times them. */
export async function compare(
  device: Device,
  workload: Workload,
  peer: Peer | undefined,
  effort: Effort,
  report?: Report,
): Promise<Comparison> {
  const { name, suite, goal, dtype, work } = workload;
  await report?.({ step: "making the inputs" });
  const tensors = mapValues(workload.inputs, (spec) => randomTensor(device, spec, dtype));
  const pass = passOf(device, Object.values(tensors), effort);
  const plain = mapValues(tensors, (it) => (isBlock(it.dtype) ? dequantize(it, { dtype: dtype as RealDType }) : it));
  const sets = [...range(pass.sets - 1).map(() => mapValues(tensors, (tensor) => copy(tensor))), tensors];
  const owned = [...sets, plain].flatMap((set) => Object.values(set));
  let theirs: PeerRunner | undefined;
  let ours: OurRunner | undefined;
  try {
    await device.synchronize();
    await report?.({ step: "preparing the peer" });
    theirs = await peer?.prepare(workload, plain, pass);
    await report?.({ step: "compiling" });
    const calls = sets.map((set) => workload.prepare(set));
    const runner = ourRunner(device, calls, pass);
    ours = runner;
    const launched = namesOf(await device.record(() => owned.push(runner.result())));
    await report?.({ step: "running", ...launched });
    await device.synchronize();
    await report?.({ step: "checking and timing" });
    const error = (await theirs?.errorOf(owned[owned.length - 1])) ?? 0;
    if (!(error <= TOLERANCES[dtype])) throw new Error(`${name}: the result differs from ${peer?.name}'s by ${error}`);
    const timings = await alternate([ours, ...(theirs ? [theirs] : [])], effort);
    const [own, other] = timings.map((it) => ({ ...it, milliseconds: it.milliseconds / pass.calls }));
    const rival = peer && { ...other, ...theirs?.method, name: peer.name, error };
    return { name, suite, goal, dtype, work, ...launched, pass, ours: own, peer: rival };
  } finally {
    await theirs?.close();
    await ours?.close();
    for (const tensor of owned) tensor.dispose();
  }
}

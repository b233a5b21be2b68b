// Runs the kernels that are traced for AVX-512 on AVX2, with each vector as two halves. It checks their sixteen-lane
// logic on a processor that lacks AVX-512, but not the AVX-512 encoder.
import { openDevice } from "warpsmith";
import { atMostEightLanes, avx512Target } from "#internal/compiler";
import { remember } from "#internal/core";

const HALF = 32;
const LANE_BYTES = { f32: 4, f64: 8 };
const int = () => ({ bank: "int" });
const vector = () => ({ bank: "vector" });
const plus = ({ base, offset }, bytes) => ({ base, offset: offset + bytes });

function halve({ target, precision, instructions, scratchBytes }) {
  let laneBytes = LANE_BYTES[precision];
  const sizeOf = (packing) =>
    packing.startsWith("splat") ? 0 : { lanes: laneBytes, u8: 1, u16: 2, u32: 4, f16: 2, f32: 4 }[packing];
  const staging = { base: "scratch", offset: Math.ceil(scratchBytes / 64) * 64 };
  const registers = new Map();
  const out = [];
  const halves = (operand) =>
    remember(registers, operand, () =>
      operand.bytes ? [0, HALF].map((at) => ({ bytes: operand.bytes.slice(at, at + HALF) })) : [vector(), vector()],
    );
  const emit = (instruction) => {
    out.push(instruction);
    return instruction.to;
  };
  const compute = (operation, to, ...sources) => emit({ op: to.bank, operation, to, sources });

  /** Stands in for a masked access. */
  function copyLanes(count, bytes, to, from) {
    const [target, source] = [to, from].map((at) => emit({ op: "addressOf", to: int(), at }));
    const end = compute("add", int(), source, compute("mul", int(), compute("move", int(), count), bytes));
    const test = { test: "lt", sources: [source, end] };
    out.push({ op: "if", ...test }, { op: "do" });
    out.push({ op: "copy", bytes, at: { base: target, offset: 0 }, from: { base: source, offset: 0 } });
    for (const pointer of [target, source]) compute("add", pointer, pointer, bytes);
    out.push({ op: "while", ...test }, { op: "end" });
  }

  function access(it) {
    const size = sizeOf(it.packing);
    const lanes = HALF / laneBytes;
    const isMasked = it.lanes !== undefined;
    if (isMasked && it.op === "load") {
      const zeros = { bytes: new Uint8Array(HALF) };
      for (const at of [0, HALF]) emit({ op: "store", packing: "lanes", at: plus(staging, at), sources: [zeros] });
      copyLanes(it.lanes, size, staging, it.at);
    }
    for (const half of [0, 1]) {
      const value = it.to ? { to: halves(it.to)[half] } : { sources: [halves(it.sources[0])[half]] };
      emit({ ...it, ...value, lanes: undefined, at: plus(isMasked ? staging : it.at, half * lanes * size) });
    }
    if (isMasked && it.op === "store") copyLanes(it.lanes, size, it.at, staging);
  }

  for (const it of instructions) {
    if (it.op === "precision") laneBytes = LANE_BYTES[it.precision];
    const inHalves = (part) => halves(it.to).map((to, half) => emit({ ...it, to, ...part(half) }));
    if (it.op === "load" || it.op === "store") access(it);
    else if (it.op === "loadBlocks") inHalves((half) => ({ places: it.places.slice(2 * half, 2 * half + 2) }));
    else if (it.op === "fromInt") inHalves(() => ({}));
    else if (it.op === "toInt") emit({ ...it, sources: [halves(it.sources[0])[0]] });
    else if (it.op === "anyLane") emit({ ...it, sources: [compute("or", vector(), ...halves(it.sources[0]))] });
    else if (it.op !== "vector") emit(it);
    else if (it.operation.endsWith("Blocks")) {
      const parts = it.sources.map((source) => compute(it.operation, vector(), ...halves(source)));
      inHalves((half) => ({ operation: "move", sources: [parts[half]] }));
    } else inHalves((half) => ({ sources: it.sources.map((source) => halves(source)[half]) }));
  }
  return { target: atMostEightLanes(target), precision, instructions: out, scratchBytes: staging.offset + 2 * HALF };
}

const halved = new WeakMap();

export function halvedDevice({ threads }) {
  const device = openDevice("cpu", { emitter: "avx2", threads });
  const { backend } = device;
  const loadHost = backend.loadHost.bind(backend);
  // AVX2 has no halves of these instructions, so the kernels build them from others.
  const lacking = { hasMul64: false, hasFullInt64: false };
  Object.assign(backend.hardware.host, avx512Target(backend.hardware.host.cacheBytes), lacking);
  backend.loadHost = (kernel) =>
    loadHost(
      remember(halved, kernel, () => ({
        name: kernel.name,
        trace() {
          const program = kernel.trace();
          return program.target.emitter === "avx512" ? halve(program) : program;
        },
      })),
    );
  return device;
}

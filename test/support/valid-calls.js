// A valid call of every exported function. An operator's comes from its examples.
import * as warpsmith from "warpsmith";
import { DEFINITIONS, parseProblem } from "#internal/cli";

export const FUNCTIONS = new Map(Object.entries(warpsmith).filter(([, value]) => value !== warpsmith.WarpsmithError));

const zeros = (device, shape, dtype) => device.zeros({ shape, dtype });
const parameters = (device) => [[zeros(device, [3, 5])], { learningRate: 0.1 }];
const convolution = (device) => [zeros(device, [2, 3, 7, 5]), zeros(device, [4, 3, 3, 3]), { padding: 1 }];

/** The arguments of the exports that are not operators. */
const OTHERS = {
  adam: parameters,
  adamW: parameters,
  convAlgorithms: convolution,
  dft: (device) => [zeros(device, [3, 5, 2]), { length: 6 }],
  einsum: (device) => [[zeros(device, [3, 3, 5]), zeros(device, [5, 2])], "iij,j...->...i"],
  expertCapacity: () => [{ tokens: 400, experts: 8 }],
  formula: () => [(x) => x.exp()],
  gridSample: (device) => [zeros(device, [2, 3, 7, 5]), zeros(device, [2, 3, 4, 2]), { mode: "nearest" }],
  importWeight: (device) => [
    {
      format: "gptq",
      qweight: zeros(device, [4, 8], "i32"),
      qzeros: zeros(device, [1, 1], "i32"),
      scales: zeros(device, [1, 8], "f16"),
    },
  ],
  kvCache: (device) => [device, { layers: 1, heads: 2, dim: 6, capacity: 9 }],
  nonMaxSuppression: (device) => [zeros(device, [5, 4]), zeros(device, [5]), { iouThreshold: 0.5 }],
  openDevice: () => ["emulator", {}],
  planConv: convolution,
  ropeFrequencies: () => [{ rotaryDim: 6 }],
  jit: () => [(x) => warpsmith.add(x, 1)],
  sgd: parameters,
  stft: (device) => [zeros(device, [2, 19, 1]), { hop: 3, window: zeros(device, [6]) }],
  trace: (device) => [(x) => warpsmith.add(x, 1), zeros(device, [3, 5])],
};

export const argumentsOf = (call, device, dtype) => parseProblem(call.split(" "), dtype).prepare(device).args;

/** The arguments of a valid call of an export. For an operator, `call` gives them in words. */
export function validCall(name, device, dice, dtype = "f32") {
  const definition = DEFINITIONS.find((it) => it.name === name);
  if (!definition) {
    if (!OTHERS[name]) throw new Error(`${name} is not an operator, so it needs a call in ${import.meta.url}`);
    return { args: OTHERS[name](device) };
  }
  const call = `${name} ${dice.pick(definition.examples)}`;
  return { call, args: argumentsOf(call, device, dtype) };
}

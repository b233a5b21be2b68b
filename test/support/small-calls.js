// A small call of every operator, with ragged sizes: the command line's example, shrunk, or else one from here.
import * as warpsmith from "warpsmith";
import { EXAMPLES, parseNamed, parsePositional, realize } from "#internal/cli";

const ROWS = "100x200";
const IMAGES = "2x100x200x300";
const POOLED = "2x100x1x1";
const IDS = "100x2:i32:-1..8";
const weights = (gates, suffix) => `{"weight_ih${suffix}":"@${gates * 2}x200","weight_hh${suffix}":"@${gates * 2}x2"}`;
const NORM = '{"mean":"@100","variance":"@100:1..2"}';
const DEFORM = "2x100x200x300 2x2x200x300 400x100x1x1";

const CALLS = {
  ...EXAMPLES,
  adam: '["@100x200"]',
  adamW: '["@100x200"]',
  adaptiveAvgPoolBackward: `${POOLED} inputShape=${IMAGES} outputSize=1`,
  adaptiveMaxPool: `${IMAGES} outputSize=3`,
  adaptiveMaxPoolBackward: `${IMAGES} ${POOLED} outputSize=1`,
  avgPool: `${IMAGES}:channels-last size=2`,
  avgPoolBackward: `${IMAGES} inputShape=${IMAGES} size=3 stride=1 padding=1`,
  batchNormBackward: `${IMAGES} ${IMAGES} mean=@100 variance=@100:1..2`,
  batchNormTraining: IMAGES,
  clamp: `${ROWS} min=0 max=1`,
  clipGradNorm: '["@100x200","@300"] maxNorm=1',
  concat: '["@100x200","@300x200"] axis=0',
  convAlgorithms: EXAMPLES.conv,
  deformConv: DEFORM,
  deformConvBackward: `${DEFORM} 2x400x200x300`,
  dequantize: "100x0256:q4_k",
  div: `${ROWS} 200`,
  fakeQuantizeBackward: `${ROWS} ${ROWS} format=int8`,
  foldBatchNorm: NORM,
  foldBatchNormIntoWeight: `100x200x3x3 ${NORM}`,
  gatedLinear: "1x0256 100x0256:q4_k 100x0256:q4_k",
  groupNorm: "2x6x100x200 groups=3",
  groupNormBackward: "2x6x100x200 2x6x100x200 groups=3",
  groupedMatmul: `${ROWS} 3x200x300 3:i32:2..2`,
  gru: `100x3x200 ${weights(3, "_l0")}`,
  gruCell: `${ROWS} ${weights(3, "")}`,
  importWeight: '{"format":"gptq","qweight":"@4x8:i32","qzeros":"@1x1:i32","scales":"@1x8:f16"}',
  instanceNormBackward: `${IMAGES} ${IMAGES}`,
  layerNormBackward: `${ROWS} ${ROWS} weight=@200`,
  loadBalanceLoss: `100x8 ${IDS}`,
  loadStatistics: `${IDS} experts=8 capacity=5`,
  lstm: `100x3x200 ${weights(4, "_l0")}`,
  lstmCell: `${ROWS} ${weights(4, "")}`,
  maxPoolBackward: `${IMAGES} ${IMAGES} size=3 stride=1 padding=1`,
  mergeAttention: `[${new Array(2).fill('{"output":"@1x2x100x200","logSumExp":"@1x2x100"}')}]`,
  observeRange: ROWS,
  pad: `${ROWS} padding=[1,[2,0]]`,
  permuteTokens: `${ROWS} ${IDS} experts=8`,
  planConv: EXAMPLES.conv,
  powerNorm: `${ROWS} p=1`,
  powerNormBackward: `${ROWS} ${ROWS}`,
  resizeBackward: `${IMAGES} inputShape=2x100x400x500 mode=bicubic`,
  rmsNormBackward: `${ROWS} ${ROWS} weight=@200`,
  rope: "1x3x100x6 100:i32:0..8191",
  ropeBackward: "1x3x100x6 100:i32:0..8191",
  routerZLoss: ROWS,
  scaledMatmul: "100x200:i8 200x300:i8 scaleA=@100:f32 scaleB=@300:f32",
  scaleNorm: ROWS,
  scaleNormBackward: `${ROWS} ${ROWS}`,
  sgd: '["@100x200"] learningRate=0.1',
  sub: `${ROWS} 100x1`,
  unpermuteTokens: `300x200 100x2:i32:-1..1 weights=@100x2`,
};

/** The exports whose arguments words cannot name. */
const IN_CODE = {
  expertCapacity: () => [{ tokens: 400, experts: 8 }],
  formula: () => [(x) => x.exp()],
  kvCache: (device) => [device, { layers: 1, heads: 2, dim: 6, capacity: 9 }],
  map: (device) => [[device.zeros({ shape: [3, 5] }), 2], warpsmith.formula((a, b) => a.mul(b))],
  openDevice: () => ["emulator", {}],
  ropeFrequencies: () => [{ rotaryDim: 6 }],
};

export const FUNCTIONS = new Map(Object.entries(warpsmith).filter(([name]) => /^[a-z]/.test(name)));

/** Equal sizes stay equal, and one with a leading zero stays as it is. Indices shrink to fit the smallest table. */
function shrink(call, dice) {
  const largest = /\dx\d+x\d+x\d/.test(call) ? 11 : 39;
  const sizes = {};
  return call.replace(/:i32:0\.\.\d+/g, ":i32:0..1").replace(/(?<![\w.]|\.\.)[\dx,]+(?![\w.])/g, (shape) =>
    shape.replace(/\d+/g, (size) => {
      if (size < 9 || size[0] === "0") return size;
      sizes[size] ??= 2 + dice.below(largest);
      return sizes[size];
    }),
  );
}

/** The arguments of a valid call of an export, with the options last, and that call in words. */
export function smallCall(name, device, dice, dtype = "f32") {
  if (name in IN_CODE) return { text: name, args: IN_CODE[name](device) };
  if (!(name in CALLS))
    throw new Error(`${name} needs an example in src/cli/problems, or a call in ${import.meta.url}`);
  // Statistics that are f32 beside narrow tensors are f64 beside f64 ones.
  const text = shrink(CALLS[name], dice).replace(":f32:", dtype === "f64" ? ":f64:" : ":f32:");
  const words = text.split(" ");
  const args = realize(device, [...parsePositional(words), parseNamed(words)], "", { dtype }, new Map());
  return { text: `${name} ${text} --dtype ${dtype}`, args };
}

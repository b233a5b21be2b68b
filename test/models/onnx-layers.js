// Random nodes of convolution, pooling, resizing, norms, recurrent layers and losses against onnxruntime-node.
import { onEachDevice } from "../support/devices.js";
import { drawing, LAYERS } from "../support/onnx-layers.js";
import { testBesidePeer } from "../support/onnx-peer.js";

const RUNS = 3 * Number(process.env.WARPSMITH_TEST_SCALE ?? 1);

const nodes = Object.entries(LAYERS).flatMap(([operator, make]) =>
  Array.from({ length: operator === "Resize" ? 12 * RUNS : RUNS }, (_, seed) => {
    const [inputs, drawn, options] = make(drawing(seed));
    const attributes = Object.fromEntries(Object.entries(drawn).filter(([, value]) => value !== undefined));
    return [`seed ${seed}, ${JSON.stringify(attributes)}`, operator, inputs, attributes, { ...options, slack: 2e-5 }];
  }),
);

onEachDevice("ONNX layers", (device) => testBesidePeer(device, nodes));

// Attention, rotary embeddings and the fused nodes of onnxruntime's optimisers, against onnxruntime-node.
import { onEachDevice } from "../support/devices.js";
import { testBesidePeer } from "../support/onnx-peer.js";
import { TRANSFORMER_NODES } from "../support/onnx-transformers.js";

const NODES = TRANSFORMER_NODES.map(([title, operator, inputs, attributes, options]) => {
  const slack = inputs[0].type === "float16" ? 2e-3 : 1e-5;
  return [title, operator, inputs, attributes, { ...options, slack }];
});

onEachDevice("ONNX transformer nodes", (device) => testBesidePeer(device, NODES));

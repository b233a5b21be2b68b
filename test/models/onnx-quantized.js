// Quantized nodes against onnxruntime-node. Codes and integer sums must be the same, unless a case allows slack.
import { onEachDevice } from "../support/devices.js";
import { testBesidePeer } from "../support/onnx-peer.js";
import { QUANTIZED_NODES } from "../support/onnx-quantized.js";

onEachDevice("quantized ONNX nodes", (device) => testBesidePeer(device, QUANTIZED_NODES));

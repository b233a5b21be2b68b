// onnxruntime's MoE, in the steps that `moe` takes.

import { fail } from "../../../core/errors.js";
import { product } from "../../../core/integers.js";
import { checkSizes } from "../../../engines/checks.js";
import { formula } from "../../../engines/formula/trace.js";
import { iota, reshape } from "../../../ops/composite.js";
import { activate } from "../../../ops/elementwise/activate.js";
import { mul } from "../../../ops/elementwise/binary.js";
import { compare } from "../../../ops/elementwise/compare.js";
import { map } from "../../../ops/elementwise/map.js";
import { embedding } from "../../../ops/embedding/embedding.js";
import { groupedMatmul } from "../../../ops/moe/grouped.js";
import { permuteTokens, unpermuteTokens } from "../../../ops/moe/permute.js";
import { routeTopK } from "../../../ops/moe/route-top-k.js";
import { reduce } from "../../../ops/reduce/reduce.js";
import { gather } from "../../../ops/shaping/gather.js";
import { softmax } from "../../../ops/softmax/softmax.js";
import type { Tensor } from "../../../runtime/tensor.js";
import type { Attributes } from "../../attributes.js";
import type { Call, Translations } from "../../call.js";
import { refuseFlags } from "../common/inputs.js";
import { biased, splitSizes } from "../common/tensors.js";

const SWIGLU = formula((gate, up, alpha, beta, limit) => {
  const capped = gate.minimum(limit);
  return capped.mul(capped.mul(alpha).sigmoid()).mul(up.minimum(limit).maximum(limit.neg()).add(beta));
});

function activationOf(node: Attributes) {
  refuseFlags(node, "use_sparse_mixer", "swiglu_limit_after_activation");
  return node.choice("activation_type", ["relu", "gelu", "silu", "swiglu", "identity"], "relu");
}

/** The gate and what it multiplies, which come from two products, or from one in turns or in halves. */
function gateAndUp(call: Call, first: Tensor, third?: Tensor): Tensor[] {
  const fusion = call.int("swiglu_fusion", 0);
  const width = first.shape[1];
  if (third && fusion === 0) return [first, third];
  if (!third && fusion === 1) return [0, 1].map((start) => first.slice(1, start, width, 2));
  if (!third && fusion === 2) return splitSizes("fc1", first, 1, [width / 2, width / 2]);
  return fail("INVALID_FILE", `swiglu needs either fc3, or a swiglu_fusion of 1 or 2; got ${fusion}`);
}

function hiddenOf(call: Call, first: Tensor, third?: Tensor): Tensor {
  const name = activationOf(call);
  if (name === "swiglu") {
    const constants = [
      call.float("activation_alpha", 1),
      call.float("activation_beta", 0),
      call.float("swiglu_limit", Infinity),
    ];
    return map([...gateAndUp(call, first, third), ...constants], SWIGLU);
  }
  const y = name === "identity" ? first : activate(first, name === "gelu" ? "gelu-tanh" : name);
  return third ? mul(y, third) : y;
}

function lowerExperts(call: Call): Tensor {
  const { shape } = call.input(0);
  const tokens = product(shape.slice(0, -1));
  const logits = checkSizes("router_probs", call.tensor(1), [tokens, "experts"]);
  const routes = routeTopK(logits, { k: call.int("k", 1) });
  const weights = call.flag("normalize_routing_weights")
    ? routes.weights
    : gather(softmax(logits), routes.experts, { axis: 1 });
  const x = reshape(call.tensor(0), [tokens, shape.at(-1) ?? 1]);
  const { rows, ends, slots } = permuteTokens(x, routes.experts, { experts: logits.shape[1] });
  // A row's expert is the number of groups that end before it.
  const hasEnded = compare(reshape(ends, [logits.shape[1], 1]), iota(x.device, [rows.shape[0]], "i32"), "le");
  const expertOfRow = reduce(hasEnded, "sum", { axes: 0 });
  const layer = (from: Tensor, index: number): Tensor => {
    const bias = call.optionalTensor(index + 1);
    const y = groupedMatmul(from, call.tensor(index), ends, { transpose: true });
    return biased(y, bias && embedding(bias, expertOfRow));
  };
  const hidden = hiddenOf(call, layer(rows, 2), call.inputs[6] && layer(rows, 6));
  return reshape(unpermuteTokens(layer(hidden, 4), slots, { weights }), shape);
}

export const EXPERTS: Translations = {
  "com.microsoft.MoE": {
    attributes: [
      ...["k", "normalize_routing_weights", "use_sparse_mixer", "activation_type", "activation_alpha"],
      ...["activation_beta", "swiglu_fusion", "swiglu_limit", "swiglu_limit_after_activation"],
    ],
    check: activationOf,
    lower: lowerExperts,
  },
};

// Moves what follows a product or a convolution into its epilogue, which applies bias, batch norm, residual and
// activation in that order. A part can join only if no later one is there yet.
import { ACTIVATION_NAMES, type ActivationName } from "../../engines/formula/activations.js";
import { isFormula, programOf } from "../../engines/formula/program.js";
import { add } from "../../ops/elementwise/binary.js";
import { isBeyondF32 } from "../../ops/numeric.js";
import { type Node, Unknown, Value } from "../ir.js";
import type { Rewriter } from "../rewriter.js";
import {
  asScaled,
  ELEMENTWISE,
  eitherWay,
  isTerm,
  leavesOfTerm,
  type Operand,
  operandsOf,
  type Term,
  termOf,
} from "./elementwise.js";
import { formulaOf } from "./formula-builder.js";
import { type Rule, rewriting } from "./pass.js";
import {
  callOf,
  hasOnly,
  isNumber,
  isPerChannel,
  type Options,
  optionsOf,
  reshape,
  resultOf,
  sameType,
  soleCallOf,
  withOptions,
  zeros,
} from "./values.js";

const PRODUCTS = ["linear", "conv", "matmul"];
const NORMS = ["layerNorm", "rmsNorm", "groupNorm", "instanceNorm", "batchNorm"];
const ORDER = ["bias", "batchNorm", "residual", "addend", "activation"];
/** A longer formula would be repeated for every register of a tile. */
const MAX_STEPS = 12;

/** Whether the call has neither that part nor any after it. */
const isFreeFrom = (node: Node, part: string): boolean =>
  ORDER.slice(ORDER.indexOf(part)).every((later) => !(later in optionsOf(node)));

const residualKey = ({ operation }: Node): string => (operation.name === "matmul" ? "addend" : "residual");

/** A parameter as a vector, if it has one number for each output channel of a product. */
function channelsOf(graph: Rewriter, parameter: Operand, product: Node): Value | undefined {
  const result = resultOf(product);
  const { name } = product.operation;
  // A product with a vector has no axis of columns.
  if (name === "matmul" && (product.args[1] as Value).shape.length < 2) return undefined;
  const axis = name === "conv" ? 1 : result.shape.length - 1;
  return isPerChannel(parameter, result, axis) ? reshape(graph, parameter, [result.shape[axis]]) : undefined;
}

const sumOf = (graph: Rewriter, old: unknown, more: Value): Value | undefined =>
  old === undefined ? more : sameType(old as Value, more) ? graph.add(add, [old, more, {}], more) : undefined;

const BIAS: Rule = {
  name: "bias",
  on: ["add"],
  apply: (node, graph) =>
    eitherWay(operandsOf(graph, resultOf(node), "add"), (value, parameter) => {
      const product = soleCallOf(graph, value, ...PRODUCTS);
      const more = product && isFreeFrom(product, "residual") && channelsOf(graph, parameter, product);
      if (!more) return undefined;
      const options = optionsOf(product);
      const norm = options.batchNorm as Options | undefined;
      const key = norm?.scale ? "shift" : "bias";
      const total = sumOf(graph, (norm ?? options)[key], more);
      return total && withOptions(graph, product, norm ? { batchNorm: { ...norm, [key]: total } } : { bias: total });
    }),
};

const CHANNEL_SCALE: Rule = {
  name: "a scale for each channel",
  on: ["mul"],
  apply: (node, graph) =>
    eitherWay(operandsOf(graph, resultOf(node), "mul"), (value, parameter) => {
      const product = soleCallOf(graph, value, "linear", "conv");
      if (!product || !isFreeFrom(product, "batchNorm") || !graph.isConstant(parameter)) return undefined;
      const scale = channelsOf(graph, parameter, product);
      return scale && withOptions(graph, product, { batchNorm: { scale, shift: zeros(graph, scale) } });
    }),
};

const ALPHA: Rule = {
  name: "alpha",
  on: ["mul", "div"],
  apply(node, graph) {
    const scaled = asScaled(graph, resultOf(node));
    const product = soleCallOf(graph, scaled?.x, "matmul");
    return scaled && product && hasOnly(optionsOf(product), ["precision"])
      ? withOptions(graph, product, { alpha: scaled.factor })
      : undefined;
  },
};

const BATCH_NORM: Rule = {
  name: "batch norm",
  on: ["batchNorm"],
  apply(node, graph) {
    const x = node.args[0] as Value;
    const product = soleCallOf(graph, x, "conv", ...(x.shape.length === 2 ? ["linear"] : []));
    const { activation, ...batchNorm } = optionsOf(node);
    return product && isFreeFrom(product, "batchNorm")
      ? withOptions(graph, product, { batchNorm, activation })
      : undefined;
  },
};

const RESIDUAL: Rule = {
  name: "residual",
  on: ["add"],
  apply: (node, graph) =>
    eitherWay(operandsOf(graph, resultOf(node), "add"), (value, residual) => {
      const product = soleCallOf(graph, value, ...PRODUCTS);
      if (!product || !isFreeFrom(product, "residual") || "beta" in optionsOf(product)) return undefined;
      const fits = residual instanceof Value && sameType(resultOf(product), resultOf(node));
      return fits ? withOptions(graph, product, { [residualKey(product)]: residual }) : undefined;
    }),
};

const NAMED_ACTIVATION: Rule = {
  name: "activation",
  on: ELEMENTWISE,
  apply(node, graph) {
    const activation = termOf(node)?.name as ActivationName;
    const x = ACTIVATION_NAMES.includes(activation) ? operandsOf(graph, resultOf(node), activation)?.[0] : undefined;
    const producer = soleCallOf(graph, x, ...PRODUCTS, ...NORMS);
    return producer && isFreeFrom(producer, "activation") ? withOptions(graph, producer, { activation }) : undefined;
  },
};

function substituted(term: Term, value: Value, by: Term): Term {
  return {
    ...term,
    operands: term.operands.map((it) => (it === value ? by : isTerm(it) ? substituted(it, value, by) : it)),
  };
}

/** A formula may read one tensor beside the product, which takes the residual's place. */
function withFormula(graph: Rewriter, node: Node, term: Term, value: Value): Value | undefined {
  const product = graph.countUsers(value) === 1 ? callOf(graph, value, ...PRODUCTS) : undefined;
  const [other, ...more] = new Set(node.inputs.filter((input) => input !== value));
  if (!product || !sameType(value, resultOf(node)) || more.length > 0) return undefined;
  const { activation, beta, [residualKey(product)]: residual } = optionsOf(product);
  const readsResidual = isFormula(activation) && programOf(activation).inputs === 2;
  if (readsResidual || (other && (residual !== undefined || beta !== undefined || other.dtype !== value.dtype)))
    return undefined;
  const whole =
    activation === undefined ? term : substituted(term, value, { name: activation as string, operands: [value] });
  const { formula, steps } = formulaOf(whole, other ? [value, other] : [value]);
  if (steps > MAX_STEPS) return undefined;
  return withOptions(graph, product, { activation: formula, ...(other && { [residualKey(product)]: other }) });
}

const FORMULA: Rule = {
  name: "formula",
  on: ELEMENTWISE,
  apply(node, graph) {
    const term = termOf(node);
    // The numbers become part of a kernel, so they must not change with the sizes.
    if (!term || leavesOfTerm(term).some((it) => it instanceof Unknown || (isNumber(it) && isBeyondF32(it))))
      return undefined;
    for (const value of new Set(node.inputs)) {
      const fused = withFormula(graph, node, term, value);
      if (fused) return fused;
    }
    return undefined;
  },
};

/** These come before separable convolutions are paired, which take no residual. */
export const EPILOGUES = rewriting("epilogues", [BIAS, CHANNEL_SCALE, ALPHA, BATCH_NORM, NAMED_ACTIVATION]);

export const RESIDUALS = rewriting("residuals", [RESIDUAL, NAMED_ACTIVATION]);

export const EPILOGUE_FORMULAS = rewriting("epilogue formulas", [FORMULA]);

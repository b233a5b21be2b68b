// The optimizers. The step count and the learning rate live on the device, so that one plan, or one captured
// graph, serves every step.
import { limitArguments, publicFunction } from "../../core/arity.js";
import { checkNumber, checkOptions } from "../../core/check.js";
import { remember } from "../../core/collections.js";
import { isReal, type Precision, precisionOf, REAL_DTYPES } from "../../core/dtypes.js";
import { fail, within } from "../../core/errors.js";
import { overlaps } from "../../core/overlap.js";
import { layoutOf, sameShape, showShape } from "../../core/shapes.js";
import { checkResident } from "../../runtime/memory/resource.js";
import type { Tensor } from "../../runtime/tensor.js";
import { type AdamOptions, type RuleName, type RuleOptions, ruleOf, type SgdOptions } from "./rules.js";
import { prepareStep, updateParameter } from "./step.js";
import { namedTensors, type Tensors } from "./tensors.js";

export type { AdamOptions, Optimizer, SgdOptions, Tensors };

const DEFAULT_RATE = 1e-3;

function checkFloat(name: string, { dtype }: Tensor): void {
  if (!isReal(dtype)) fail("UNSUPPORTED", `${name} is ${dtype}, and must be one of ${REAL_DTYPES.join(", ")}`);
}

/** Tied weights that were listed twice would take two steps. */
function checkApart(parameters: ReadonlyMap<string, Tensor>): void {
  const byStorage = new Map<unknown, [string, Tensor][]>();
  for (const [name, tensor] of parameters) {
    const neighbours = remember(byStorage, tensor.storage, () => []);
    const twin = neighbours.find(([, other]) => overlaps(tensor, other));
    if (twin) fail("INVALID_ARGUMENT", `parameters.${name} overlaps parameters.${twin[0]}; list each only once`);
    neighbours.push([name, tensor]);
  }
}

/** Updates parameters in place, from `sgd`, `adam` or `adamW`. A scope frees its state, unless it returns it. */
class Optimizer implements Disposable {
  /** `step`, and `NAME.SLOT` for each parameter. Save these, and copy into them to resume. */
  readonly state: Readonly<Record<string, Tensor>>;
  // No tensor is in a #private field, so that a scope which returns the optimizer finds them all.
  /** For each name, the parameter and its slots. */
  private readonly written = new Map<string, readonly Tensor[]>();
  /** The coefficients of a step, in each precision that some parameter has. */
  private readonly coefficients = new Map<Precision, readonly Tensor[]>();
  /** What `prepareStep` writes: the step count, and all the coefficients. */
  private readonly prepared: readonly Tensor[];
  private readonly rate: Tensor;
  readonly #rule: RuleName;
  readonly #options: RuleOptions;
  #learningRate: number;

  /** @internal */
  constructor(given: Tensors, learningRate: unknown, rule: RuleName, options: RuleOptions) {
    const { slots, coefficients } = ruleOf(rule, options);
    this.#rule = rule;
    // Every step reads the options again, so the caller must not be able to change `betas`.
    this.#options = options.betas ? { ...options, betas: [...options.betas] } : options;
    this.#learningRate = checkNumber("learningRate", learningRate, 0);
    const parameters = namedTensors("parameters", given);
    for (const [name, parameter] of parameters) checkFloat(`parameters.${name}`, parameter);
    checkApart(parameters);

    const [{ device }] = parameters.values();
    const state: Record<string, Tensor> = { step: device.zeros({ shape: [], dtype: "f64" }) };
    for (const [name, parameter] of parameters) {
      const spec = { shape: parameter.shape, dtype: precisionOf(parameter.dtype), layout: layoutOf(parameter) };
      for (const slot of slots) state[`${name}.${slot}`] = device.zeros(spec);
      this.written.set(name, [parameter, ...slots.map((slot) => state[`${name}.${slot}`])]);
      remember(this.coefficients, spec.dtype, () =>
        Array.from({ length: coefficients }, () => device.zeros({ shape: [], dtype: spec.dtype })),
      );
    }
    this.state = Object.freeze(state);
    this.prepared = [state.step, ...[...this.coefficients.values()].flat()];
    this.rate = device.tensor([this.#learningRate], { shape: [], dtype: "f64" });
  }

  /** Assign to it to follow a schedule. A captured graph sees the new value too. */
  get learningRate(): number {
    return this.#learningRate;
  }

  set learningRate(value: number) {
    this.rate.write([checkNumber("learningRate", value, 0)]);
    this.#learningRate = value;
  }

  /** Takes one step. There must be a gradient for each parameter, under its name or index, in any float dtype. */
  step(gradients: Tensors): void {
    within("step", () => {
      const named = this.#check(gradients);
      prepareStep(this.prepared, [this.rate], this.#rule, this.#options);
      for (const [name, written] of this.written) {
        const coefficients = this.coefficients.get(precisionOf(written[0].dtype)) ?? [];
        updateParameter(written, [named.get(name) as Tensor, ...coefficients], this.#rule, this.#options);
      }
    });
  }

  /** Frees the state, and leaves the parameters. Doing so twice is safe. */
  dispose(): void {
    for (const tensor of [this.rate, ...Object.values(this.state), ...this.prepared]) tensor.dispose();
  }

  [Symbol.dispose](): void {
    this.dispose();
  }

  /** A step that is refused must change nothing, so everything is checked before the first launch. */
  #check(gradients: Tensors): Map<string, Tensor> {
    if (this.rate.isDisposed)
      fail("DISPOSED", "the optimizer has been disposed, or the scope that it was made in has ended");
    const named = namedTensors("gradients", gradients);
    for (const name of named.keys())
      if (!this.written.has(name)) fail("INVALID_ARGUMENT", `gradients.${name} has no parameter`);
    for (const [name, written] of this.written) {
      const [parameter] = written;
      const gradient = named.get(name) ?? fail("INVALID_ARGUMENT", `gradients.${name} is missing`);
      for (const tensor of written)
        checkResident(`parameters.${name}${tensor === parameter ? "" : "'s state"}`, tensor, this.rate.device);
      checkResident(`gradients.${name}`, gradient, parameter.device);
      checkFloat(`gradients.${name}`, gradient);
      if (!sameShape(gradient.shape, parameter.shape))
        fail(
          "INVALID_SHAPE",
          `gradients.${name} must be ${showShape(parameter.shape)}, like its parameter, got ${showShape(gradient.shape)}`,
        );
      if (written.some((tensor) => tensor.storage === gradient.storage && overlaps(tensor, gradient)))
        fail("INVALID_ARGUMENT", `gradients.${name} overlaps its parameter or state`);
    }
    return named;
  }
}

limitArguments(Optimizer, { step: 1 });

function defineOptimizer<Options extends SgdOptions | AdamOptions>(
  rule: RuleName,
  own: readonly (keyof Options & string)[],
) {
  return publicFunction(rule, 2, (parameters: Tensors, options: Options = {} as Options): Optimizer => {
    const { learningRate = DEFAULT_RATE, ...rest } = checkOptions("the options", options, [
      "learningRate",
      ...own,
      "weightDecay",
    ]);
    return new Optimizer(parameters, learningRate, rule, rest);
  });
}

/**
 * Stochastic gradient descent, with or without momentum.
 *
 * @example
 * const optimizer = sgd({ weight, bias }, { learningRate: 0.1, momentum: 0.9 });
 * optimizer.step({ weight: gradWeight, bias: gradBias });
 */
export const sgd = defineOptimizer<SgdOptions>("sgd", ["momentum", "dampening", "nesterov"]);

/**
 * Adam (Kingma and Ba, 2015).
 *
 * @example
 * const optimizer = adam([weight, bias]);
 * optimizer.step([gradWeight, gradBias]);
 */
export const adam = defineOptimizer<AdamOptions>("adam", ["betas", "eps"]);

/**
 * Adam with decoupled weight decay (Loshchilov and Hutter, 2019).
 *
 * @example
 * const optimizer = adamW(parameters, { learningRate: 3e-4, weightDecay: 0.1 });
 */
export const adamW = defineOptimizer<AdamOptions>("adamW", ["betas", "eps"]);

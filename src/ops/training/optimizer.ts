// What all optimizers share. The step count and the learning rate live on the device, so that one plan, or one captured
// graph, serves every step.
import { limitArguments } from "../../core/arity.js";
import { checkNumber } from "../../core/check.js";
import { remember } from "../../core/collections.js";
import { isReal, type Precision, precisionOf, REAL_DTYPES } from "../../core/dtypes.js";
import { fail, within } from "../../core/errors.js";
import { overlaps } from "../../core/overlap.js";
import { layoutOf, sameShape, showShape } from "../../core/shapes.js";
import { type MapFormula, planMap } from "../../engines/map/index.js";
import { checkResident } from "../../runtime/memory/resource.js";
import { operator } from "../../runtime/operator.js";
import type { View } from "../../runtime/plan/view.js";
import type { Tensor } from "../../runtime/tensor.js";
import { namedTensors, type Tensors } from "./tensors.js";

/** A formula whose first inputs are tensors that it overwrites, followed by tensors that it reads, and then numbers. */
export interface Update {
  readonly formula: MapFormula;
  readonly scalars: readonly number[];
}

export interface Rule {
  /** The tensors that it keeps for each parameter. */
  readonly slots: readonly string[];
  readonly coefficients: number;
  /** Once a step, in f64: from the step count and the learning rate, to the next count and the coefficients. */
  readonly prepare: Update;
  /** From a parameter, its slots, its gradient and the coefficients, to the parameter and its slots. */
  readonly update: Update;
}

/** An operator that writes `outputs`, the first `kept` of which it also reads. */
function inPlaceOperator(
  { formula, scalars }: Update,
  kept: number,
): (outputs: readonly Tensor[], inputs: readonly Tensor[]) => void {
  return operator(formula.name, ["state", "inputs"], (planner, outputs: readonly View[], inputs: readonly View[]) => {
    for (const [i, view] of outputs.entries()) planner.result(view, view, { name: `state[${i}]` });
    planMap(planner, formula, outputs, [...outputs.slice(0, kept), ...inputs, ...scalars]);
    return outputs[0];
  });
}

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
export class Optimizer implements Disposable {
  /** `step`, and `NAME.SLOT` for each parameter. Save these, and copy into them to resume. */
  readonly state: Readonly<Record<string, Tensor>>;
  // No tensor is in a #private field, so that a scope which returns the optimizer finds them all.
  /** For each name, the parameter and its slots. */
  private readonly written = new Map<string, readonly Tensor[]>();
  /** In each precision that some parameter has. */
  private readonly coefficients = new Map<Precision, readonly Tensor[]>();
  private readonly rate: Tensor;
  readonly #prepare: ReturnType<typeof inPlaceOperator>;
  readonly #update: ReturnType<typeof inPlaceOperator>;
  #learningRate: number;

  /** @internal */
  constructor(given: Tensors, learningRate: unknown, { slots, coefficients, prepare, update }: Rule) {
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
    this.rate = device.tensor([this.#learningRate], { shape: [], dtype: "f64" });
    this.#prepare = inPlaceOperator(repeated(prepare, this.coefficients.size), 1);
    this.#update = inPlaceOperator(update, 1 + slots.length);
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
      this.#prepare([this.state.step, ...[...this.coefficients.values()].flat()], [this.rate]);
      for (const [name, written] of this.written) {
        const coefficients = this.coefficients.get(precisionOf(written[0].dtype)) ?? [];
        this.#update(written, [named.get(name) as Tensor, ...coefficients]);
      }
    });
  }

  /** Frees the state, and leaves the parameters. Doing so twice is safe. */
  dispose(): void {
    for (const tensor of [this.rate, ...Object.values(this.state), ...[...this.coefficients.values()].flat()])
      tensor.dispose();
  }

  [Symbol.dispose](): void {
    this.dispose();
  }

  /** A step that is refused must change nothing, so all is checked before the first launch. */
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

/** Gives the coefficients once for each of so many precisions. */
function repeated({ formula, scalars }: Update, times: number): Update {
  const apply: MapFormula["apply"] = (inputs) => {
    const [step, ...coefficients] = [formula.apply?.(inputs) ?? []].flat() as typeof inputs;
    return [step, ...new Array(times).fill(coefficients).flat()];
  };
  return { formula: { ...formula, apply }, scalars };
}

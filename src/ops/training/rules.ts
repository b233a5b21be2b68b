// The arithmetic of each optimizer, as formulas for the map engine.
import { checkBoolean, checkChoice, checkNumber } from "../../core/check.js";
import { fail } from "../../core/errors.js";
import { expm1 } from "../../core/functions.js";
import { checkFraction, checkList } from "../../engines/checks.js";
import type { MapFormula } from "../../engines/map/index.js";
import { adamStep } from "./adam-step.js";

export interface SgdOptions {
  /** Default 0.001. */
  readonly learningRate?: number;
  /** Default 0, which keeps no state. */
  readonly momentum?: number;
  /** The share of each gradient that is kept out of the velocity, after the first. Default 0. */
  readonly dampening?: number;
  /** Needs a momentum, and no dampening. Default false. */
  readonly nesterov?: boolean;
  /** This times the parameter is added to its gradient. Default 0. */
  readonly weightDecay?: number;
}

export interface AdamOptions {
  /** Default 0.001. */
  readonly learningRate?: number;
  /** How much of the gradient's running mean, and of its mean square, each step keeps. Default `[0.9, 0.999]`. */
  readonly betas?: readonly [number, number];
  /** Default 1e-8. */
  readonly eps?: number;
  /** Default 0 for `adam`, which adds it to the gradient, and 0.01 for `adamW`, which shrinks the parameter. */
  readonly weightDecay?: number;
}

export type RuleName = "sgd" | "adam" | "adamW";
/** The learning rate is not among them, since it lives on the device. */
export type RuleOptions = Omit<SgdOptions & AdamOptions, "learningRate">;

/** A formula, and the numbers that follow the tensors among its inputs. */
interface Stage {
  readonly formula: MapFormula;
  readonly scalars: readonly number[];
}

export interface Rule {
  /** The names of the tensors that it keeps for each parameter. */
  readonly slots: readonly string[];
  /** How many numbers `prepare` hands to `update`. */
  readonly coefficients: number;
  /** Runs once a step, in f64. It maps the step count and the learning rate to the next count and the coefficients. */
  readonly prepare: Stage;
  /** Maps a parameter, its slots, its gradient and the coefficients to the new parameter and slots. */
  readonly update: Stage;
}

/** As in PyTorch, the first gradient goes into the velocity whole. */
const PREPARE_SGD: MapFormula = {
  name: "prepareSgd",
  apply: ([step, rate, undamped]) => [step.add(1), rate.neg(), step.eq(0).select(step.constant(1), undamped)],
};

function sgdRule(options: SgdOptions): Rule {
  const momentum = checkNumber("momentum", options.momentum ?? 0, 0);
  const dampening = checkFraction("dampening", options.dampening ?? 0);
  const weightDecay = checkNumber("weightDecay", options.weightDecay ?? 0, 0);
  const nesterov = checkBoolean("nesterov", options.nesterov ?? false);
  if (momentum === 0 && (nesterov || dampening > 0))
    fail("INVALID_ARGUMENT", `${nesterov ? "nesterov" : "dampening"} needs a momentum`);
  if (nesterov && dampening > 0) fail("INVALID_ARGUMENT", `nesterov takes no dampening, got ${dampening}`);
  const formula: MapFormula = {
    name: "sgd",
    variant: [momentum > 0, nesterov, weightDecay > 0],
    apply([parameter, ...rest]) {
      const velocity = momentum > 0 ? rest.shift() : undefined;
      const [given, stepSize, undamped, momentumFactor, decay] = rest;
      const gradient = weightDecay > 0 ? parameter.fma(decay, given) : given;
      if (!velocity) return gradient.fma(stepSize, parameter);
      const next = gradient.fma(undamped, velocity.mul(momentumFactor));
      return [(nesterov ? next.fma(momentumFactor, gradient) : next).fma(stepSize, parameter), next];
    },
  };
  return {
    slots: momentum > 0 ? ["velocity"] : [],
    coefficients: 2,
    prepare: { formula: PREPARE_SGD, scalars: [1 - dampening] },
    update: { formula, scalars: [momentum, weightDecay] },
  };
}

/**
 * Both means start at zero, and the corrections undo that bias. It takes the logs of the betas, which keep the digits
 * of a beta near one.
 */
const PREPARE_ADAM: MapFormula = {
  name: "prepareAdam",
  apply([step, rate, log1, log2, weightDecay]) {
    const next = step.add(1);
    const [first, second] = [log1, log2].map((log) => expm1(log.mul(next)).neg());
    return [next, rate.div(first).neg(), next.constant(1).div(second.sqrt()), rate.mul(weightDecay).neg()];
  },
};

function checkBeta(name: string, value: unknown): number {
  return checkFraction(name, value) < 1
    ? (value as number)
    : fail("INVALID_ARGUMENT", `${name} must be less than 1, got 1`);
}

function adamRule(name: RuleName, options: AdamOptions): Rule {
  const [beta1, beta2] = checkList("betas", options.betas ?? [0.9, 0.999], checkBeta, 2);
  const weightDecay = checkNumber("weightDecay", options.weightDecay ?? (name === "adamW" ? 0.01 : 0), 0);
  const eps = checkNumber("eps", options.eps ?? 1e-8, 0);
  const decays = weightDecay > 0 ? name : undefined;
  const formula: MapFormula = {
    name,
    variant: decays,
    apply([parameter, mean, meanSquare, given, stepSize, correction, shrink, ...scalars]) {
      const [oneMinusBeta1, beta2, oneMinusBeta2, eps, decay] = scalars;
      const gradient = decays === "adam" ? parameter.fma(decay, given) : given;
      const coefficients = { oneMinusBeta1, beta2, oneMinusBeta2, correction, eps };
      const [direction, ...nextState] = adamStep(gradient, [mean, meanSquare], coefficients);
      const decayed = decays === "adamW" ? parameter.fma(shrink, parameter) : parameter;
      return [direction.fma(stepSize, decayed), ...nextState];
    },
  };
  return {
    slots: ["mean", "meanSquare"],
    coefficients: 3,
    prepare: { formula: PREPARE_ADAM, scalars: [Math.log(beta1), Math.log(beta2), weightDecay] },
    update: { formula, scalars: [1 - beta1, beta2, 1 - beta2, eps, weightDecay] },
  };
}

export function ruleOf(name: RuleName, options: RuleOptions): Rule {
  return checkChoice("rule", name, ["sgd", "adam", "adamW"]) === "sgd" ? sgdRule(options) : adamRule(name, options);
}

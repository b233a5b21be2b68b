// A call of any built-in operator, as a command line names it: `conv 1x64x56x56 64x64x3x3 padding=1 bias=@64`.
import { checkDType, type DType } from "../../core/dtypes.js";
import { fail, show, WarpsmithError } from "../../core/errors.js";
import type { Device, Tensor } from "../../index.js";
import * as warpsmith from "../../index.js";
import { EXAMPLES } from "./examples.js";
import { type Filling, realize } from "./tensors.js";
import { isNamed, nameOf, parseNamed, parsePositional } from "./words.js";

const NOT_OPERATORS = [
  "formula",
  "map",
  "sgd",
  "adam",
  "adamW",
  "clipGradNorm",
  "concat",
  "openDevice",
  "expertCapacity",
  "convAlgorithms",
  "planConv",
  "ropeFrequencies",
  "kvCache",
];

/** Every exported function is taken for an operator, so a new one needs no entry here. */
const OPERATORS = new Map(
  Object.entries<unknown>(warpsmith).filter(
    ([name, value]) => typeof value === "function" && /^[a-z]/.test(name) && !NOT_OPERATORS.includes(name),
  ) as [string, (...args: unknown[]) => unknown][],
);

export const OPERATOR_NAMES: readonly string[] = [...OPERATORS.keys()];

/** For the `--help` of each command that takes a call. */
export const PROBLEM_HELP = `
A call is an operator's name, its tensors, and its options as name=value:
  linear 16x4096 14336x4096:f16 bias=@14336 activation=gelu
  conv 32x64x56x56:channels-last 64x64x3x3 padding=1 stride=2,1
A tensor is a shape, and after colons any of: a dtype, channels-last, transposed, a range of values such as 0..7.
In an option, a tensor starts with @, a list has commas, and dotted names nest (batchNorm.mean=@64).
Without tensors, most operators take a headline example.`;

export interface PreparedCall {
  /** The call's tensors in order, as `argument 1` and so on, or by the name of their option. */
  readonly tensors: ReadonlyMap<string, Tensor>;
  /** Calls the operator, and gives what it returns. */
  run(): unknown;
}

export interface Problem {
  readonly operator: string;
  /** The call in full, with the example's words if it took them. */
  readonly text: string;
  /** For the tensors that name none. */
  readonly dtype: DType;
  /** Makes the tensors, of seeded random values. They last until the device, or the scope around this, ends. */
  prepare(device: Device, options?: Pick<Filling, "fillUpTo">): PreparedCall;
}

const plain = (name: string): string => name.toLowerCase().replace(/[-_]/g, "");

/** `add-rms-norm` is as good as `addRmsNorm`. */
function findOperator(name: string): string {
  const found = OPERATOR_NAMES.find((it) => plain(it) === plain(name));
  return (
    found ?? fail("INVALID_ARGUMENT", `there is no operator ${show(name)}; there are ${OPERATOR_NAMES.join(", ")}`)
  );
}

/** Options that are given replace the example's. */
function withExample(operator: string, words: readonly string[]): readonly string[] {
  if (!words.every(isNamed) || !Object.hasOwn(EXAMPLES, operator)) return words;
  const given = words.map(nameOf);
  return [...EXAMPLES[operator].split(" ").filter((word) => !given.includes(nameOf(word))), ...words];
}

/** Says how the command line spells what the operator missed. */
function addHint(error: unknown, operator: string, words: readonly string[]): unknown {
  if (!(error instanceof WarpsmithError) || error.code !== "INVALID_ARGUMENT") return error;
  const [, wanted] = /([\w.]+) must be a tensor/.exec(error.message) ?? [];
  const word = wanted && words.find((it) => nameOf(it) === wanted);
  if (word) error.message += `; in an option a tensor starts with @, as in ${word.replace("=", "=@")}`;
  else if (Object.hasOwn(EXAMPLES, operator)) error.message += `\nA call that works: ${operator} ${EXAMPLES[operator]}`;
  return error;
}

/** Reads a call. Its syntax is checked here, and its meaning by the operator when it runs. */
export function parseProblem([name, ...given]: readonly string[], defaultDType = "bf16"): Problem {
  const operator = findOperator(name ?? "");
  const dtype = checkDType("--dtype", defaultDType);
  const words = withExample(operator, given);
  if (words.length === 0) fail("INVALID_ARGUMENT", `${operator} needs its tensors, such as: ${operator} 4096x4096`);
  const positional = parsePositional(words);
  const named = parseNamed(words);
  return {
    operator,
    text: [operator, ...words].join(" "),
    dtype,
    prepare(device, options) {
      const filling = { dtype, ...options };
      const tensors = new Map<string, Tensor>();
      const args = positional.map((it, i) => realize(device, it, `argument ${i + 1}`, filling, tensors));
      if (words.some(isNamed)) args.push(realize(device, named, "", filling, tensors));
      const run = (): unknown => {
        try {
          return OPERATORS.get(operator)?.(...args);
        } catch (error) {
          throw addHint(error, operator, words);
        }
      };
      return { tensors, run };
    },
  };
}

// A call of any built-in operator, as a command line names it: `conv 1x64x56x56 64x64x3x3 padding=1 bias=@64`.
import { checkDType, type DType } from "../../core/dtypes.js";
import { fail, isPlainObject, show, WarpsmithError } from "../../core/errors.js";
import { OPERATORS } from "../../ops/index.js";
import type { Device } from "../../runtime/device.js";
import type { Operator } from "../../runtime/operator/define.js";
import type { Definition, Workload } from "../../runtime/operator/definition.js";
import { Tensor } from "../../runtime/tensor.js";
import { type Filling, realize } from "./tensors.js";
import { isNamed, nameOf, parseNamed, parsePositional } from "./words.js";

/** Every definition, in alphabetical order. */
export const DEFINITIONS: readonly Definition[] = [...OPERATORS.values()]
  .map(({ definition }) => definition)
  .sort((a, b) => a.name.localeCompare(b.name, "en"));

/** Every example and workload. Here a call starts with its operator's name. */
export const EXAMPLES = DEFINITIONS.flatMap(({ name, examples }) => examples.map((call) => `${name} ${call}`));
export const WORKLOADS: readonly Workload[] = DEFINITIONS.flatMap(({ name, workloads = [] }) =>
  workloads.map((workload) => ({ ...workload, call: `${name} ${workload.call}` })),
);

/** What an operator is called with when the command line gives no tensors. */
export const headlineOf = ({ workloads, examples }: Definition): string => workloads?.[0].call ?? examples[0];

/** For the `--help` of each command that takes a call. */
export const PROBLEM_HELP = `
A call is an operator's name, its tensors, and its options as name=value:
  linear 16x4096 14336x4096:f16 bias=@14336 activation=gelu
  conv 32x64x56x56:channels-last 64x64x3x3 padding=1 stride=2,1
A tensor is a shape, and after colons any of: a dtype, channels-last, transposed, a range of values such as 0..7.
In an option, a tensor starts with @, a list has commas, and dotted names nest (batchNorm.mean=@64).
Without tensors, an operator takes its headline call. \`warpsmith operators\` lists them all.`;

export interface PreparedCall {
  /** With the options last, if the operator takes any. */
  readonly args: readonly unknown[];
  /** The call's tensors in order, by the name of their parameter or option. */
  readonly tensors: ReadonlyMap<string, Tensor>;
  /** Calls the operator, and gives what it returns. */
  run(): unknown;
}

export interface Problem {
  readonly operator: Operator;
  /** The call in full, with the headline's words if it took them. */
  readonly text: string;
  /** The dtype of the tensors that name none. */
  readonly dtype: DType;
  /** Makes the tensors, of seeded random values. They last until the device, or the scope around this, ends. */
  prepare(device: Device, options?: Omit<Filling, "dtype">): PreparedCall;
}

/** The tensors in what an operator returned, by name. */
export function resultsOf(value: unknown, name = "result"): [string, Tensor][] {
  if (value instanceof Tensor) return [[name, value]];
  const items = Array.isArray(value) || isPlainObject(value) ? Object.entries(value) : [];
  return items.flatMap(([key, item]) => resultsOf(item, `${name}.${key}`));
}

const plain = (name: string): string => name.toLowerCase().replace(/[-_]/g, "");

/** `add-rms-norm` is as good as `addRmsNorm`. */
export function findOperator(name: string): Operator {
  const found = [...OPERATORS.values()].find((it) => plain(it.name) === plain(name));
  const names = DEFINITIONS.map((it) => it.name).join(", ");
  return found ?? fail("INVALID_ARGUMENT", `there is no operator ${show(name)}; there are ${names}`);
}

/** Options that are given replace the headline's. */
function withHeadline(definition: Definition, words: readonly string[]): readonly string[] {
  if (!words.every(isNamed)) return words;
  const given = words.map(nameOf);
  const headline = headlineOf(definition).split(" ");
  return [...headline.filter((word) => !given.includes(nameOf(word))), ...words];
}

/** Says how the command line spells what the operator missed. */
function addHint(error: unknown, definition: Definition, words: readonly string[]): unknown {
  if (!(error instanceof WarpsmithError) || error.code !== "INVALID_ARGUMENT") return error;
  const [, wanted] = /([\w.]+) must be a tensor/.exec(error.message) ?? [];
  const word = wanted && words.find((it) => nameOf(it) === wanted);
  if (word) error.message += `; in an option a tensor starts with @, as in ${word.replace("=", "=@")}`;
  else error.message += `\nA call that works: ${definition.name} ${headlineOf(definition)}`;
  return error;
}

/** Reads a call. Its syntax is checked here, and its meaning by the operator when it runs. */
export function parseProblem([name, ...given]: readonly string[], defaultDType = "bf16"): Problem {
  const operator = findOperator(name ?? "");
  const { definition } = operator;
  const { parameters, options } = definition;
  const dtype = checkDType("--dtype", defaultDType);
  const words = withHeadline(definition, given);
  const positional = parsePositional(words);
  const named = parseNamed(words);
  const hasOptions = words.some(isNamed) || (options && positional.length === parameters.length);
  return {
    operator,
    text: [operator.name, ...words].join(" "),
    dtype,
    prepare(device, settings) {
      const filling = { dtype, ...settings };
      const tensors = new Map<string, Tensor>();
      const args = positional.map((it, i) =>
        realize(device, it, parameters[i] ?? `argument ${i + 1}`, filling, tensors),
      );
      if (hasOptions) args.push(realize(device, named, "", filling, tensors));
      const run = (): unknown => {
        try {
          return operator.call(...args);
        } catch (error) {
          throw addHint(error, definition, words);
        }
      };
      return { args, tensors, run };
    },
  };
}

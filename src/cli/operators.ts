import type { Command } from "commander";
import * as warpsmith from "../index.js";
import type { Definition } from "../runtime/operator/definition.js";
import { DEFINITIONS, findOperator, headlineOf } from "./problems/index.js";

function signatureOf({ name, parameters, options }: Definition): string {
  const all = options ? [...parameters, `{ ${options.join(", ")} }`] : parameters;
  return `${name}(${all.join(", ")})${name in warpsmith ? "" : "  (a step of another call; not exported)"}`;
}

function describe(definition: Definition): string {
  const calls = new Set([headlineOf(definition), ...definition.examples]);
  // A shell would take JSON's quotes and braces for its own.
  const quoted = [...calls].map((call) => call.replace(/\S*[[{"]\S*/g, "'$&'"));
  return [signatureOf(definition), ...quoted.map((call) => `  ${definition.name} ${call}`)].join("\n");
}

export function addOperatorsCommand(program: Command): void {
  program
    .command("operators")
    .description("list the operators, with their parameters and options")
    .argument("[name]", "show only this one, with calls that work")
    .action((name?: string) =>
      console.log(name ? describe(findOperator(name).definition) : DEFINITIONS.map(signatureOf).join("\n")),
    );
}

// A node's attributes, by type. A file may hold anything, so each getter checks what it finds.
import { fail, show } from "../core/errors.js";
import type { Attribute, OnnxGraph, OnnxNode, StoredTensor } from "./model.js";

const isNumber = (value: unknown): boolean => typeof value === "number";
const isString = (value: unknown): boolean => typeof value === "string";
const listOf = (test: (item: unknown) => boolean) => (value: unknown) => Array.isArray(value) && value.every(test);

export const isGraph = (value: unknown): value is OnnxGraph => "nodes" in Object(value);

/** Without a default, the attribute is required. */
export class Attributes {
  constructor(readonly node: OnnxNode) {}

  get opset(): number {
    return this.node.opset;
  }

  has(name: string): boolean {
    return this.node.attributes.has(name);
  }

  int(name: string, fallback?: number): number {
    return this.get(name, "an integer", Number.isInteger, fallback);
  }

  flag(name: string, fallback = false): boolean {
    return this.int(name, Number(fallback)) !== 0;
  }

  float(name: string, fallback?: number): number {
    return this.get(name, "a number", isNumber, fallback);
  }

  string(name: string, fallback?: string): string {
    return this.get(name, "a string", isString, fallback);
  }

  /** A string among `choices`. Any other is refused by name. */
  choice<const T extends string>(name: string, choices: readonly T[], fallback?: T): T {
    const value = this.string(name, fallback) as T;
    if (choices.includes(value)) return value;
    return fail("UNSUPPORTED", `${name} is ${show(value)}, and only ${choices.join(", ")} are supported`);
  }

  ints(name: string, fallback?: readonly number[]): readonly number[] {
    return this.get(name, "a list of integers", listOf(Number.isInteger), fallback);
  }

  floats(name: string, fallback?: readonly number[]): readonly number[] {
    return this.get(name, "a list of numbers", listOf(isNumber), fallback);
  }

  strings(name: string, fallback?: readonly string[]): readonly string[] {
    return this.get(name, "a list of strings", listOf(isString), fallback);
  }

  stored(name: string, fallback?: StoredTensor): StoredTensor {
    return this.get(name, "a tensor", (value) => "bytes" in Object(value), fallback);
  }

  graph(name: string): OnnxGraph {
    return this.get(name, "a graph", isGraph);
  }

  private get<T extends Attribute>(name: string, wanted: string, test: (value: unknown) => boolean, fallback?: T): T {
    const value =
      this.node.attributes.get(name) ?? fallback ?? fail("INVALID_FILE", `the attribute ${name} is missing`);
    return test(value)
      ? (value as T)
      : fail("INVALID_FILE", `the attribute ${name} must be ${wanted}, got ${show(value)}`);
  }
}

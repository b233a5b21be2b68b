// What a model may hold. The limits lie far above real models, and bound the time and memory that a hostile one takes.
import { fail } from "../../core/errors.js";

export const LIMITS = {
  /** Protobuf's own limit. */
  bytes: 2 ** 31 - 1,
  fields: 2 ** 23,
  messages: 2 ** 20,
  "levels of nested messages": 100,
  /** V8 hashes longer strings by their length alone, so a Map of them takes quadratic time. */
  "bytes in a name": 16_000,
  "bytes in a string": 2 ** 26,
  "levels of subgraphs and function calls": 64,
  "nodes, with its functions inlined": 2 ** 18,
  "inputs, outputs and attributes, with its functions inlined": 2 ** 21,
  "bytes in sparse tensors, once they are dense": 2 ** 30,
} as const;

type Limit = keyof typeof LIMITS;

export function checkLimit(what: Limit, count: number): void {
  if (count > LIMITS[what]) fail("INVALID_FILE", `the model has more than ${LIMITS[what]} ${what}`);
}

/** A running total under a limit. */
export class Budget {
  private spent = 0;

  constructor(private readonly what: Limit) {}

  spend(count = 1): void {
    this.spent += count;
    checkLimit(this.what, this.spent);
  }
}

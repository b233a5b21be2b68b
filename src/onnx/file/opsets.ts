// Domains, and the versions of them that can be run.
import { fail } from "../../core/errors.js";
import type { OpsetProto, Signature } from "./schema.js";

/** Versions by domain. ONNX's own domain is the empty one. */
export type Opsets = ReadonlyMap<string, number>;

const OLDEST = 7;
const NEWEST = 29;
const MAX_SHOWN_LENGTH = 200;

export const domainOf = (domain = ""): string => (domain === "ai.onnx" ? "" : domain);

export function opsetsOf(protos: readonly OpsetProto[] = []): Opsets {
  return new Map(protos.map(({ domain, version = 0 }) => [domainOf(domain), Number(version)]));
}

/** No real name is long enough to be cut, and messages quote it. */
export function operatorOf({ domain, operator = "" }: Signature): string {
  return (domainOf(domain) ? `${domain}.${operator}` : operator).slice(0, MAX_SHOWN_LENGTH);
}

/** The version that a node runs in. One that is not supported is noted. */
export function checkOpset(node: Signature, version: number | undefined, unsupported: Set<string>): number {
  // Tools that add nodes of another domain often forget to import it, and each such domain starts at 1.
  if (domainOf(node.domain)) return version ?? 1;
  if (version === undefined) return fail("INVALID_FILE", "the model names no opset of ONNX's own operators");
  // Not has only ever had one definition, so tools stamp a model of it with opset 1.
  if ((version < OLDEST && node.operator !== "Not") || version > NEWEST)
    unsupported.add(`opset ${version} is not supported, only ${OLDEST} to ${NEWEST}`);
  return version;
}

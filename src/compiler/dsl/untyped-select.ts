import { fail } from "../../core/errors.js";
import type { Type, Value } from "./value.js";

/** A `select` between two numbers. Like a number, it takes the type of the place where it is used. */
export class UntypedSelect {
  /** @internal */
  static readonly ADVICE = "a select between two numbers, which has no type here; write select(a, b).to(type)";

  /** @internal */
  constructor(private readonly resolve: (type: Type) => Value) {}

  to<V extends Value>(type: Type<V>): V {
    return this.resolve(type) as V;
  }
}

// The methods of values, and a conversion to a number, would otherwise fail without a word about select.
const refusing: ProxyHandler<object> = {
  get(_, key) {
    if (key === Symbol.toPrimitive) fail("INVALID_ARGUMENT", `JavaScript cannot compute with ${UntypedSelect.ADVICE}`);
    if (typeof key === "string" && key !== "then")
      fail("INVALID_ARGUMENT", `.${key} is asked of ${UntypedSelect.ADVICE}`);
  },
};
Object.setPrototypeOf(UntypedSelect.prototype, new Proxy({}, refusing));

import { type Instruction, integer } from "../ptx/model.js";
import { checkArities, checkCall, checkMethods, listOf } from "./signature.js";
import { UntypedSelect } from "./untyped-select.js";
import { CONDITION, checkType, coerce, compute, constantsOf, OPERAND, TYPE, type Type, Value } from "./value.js";

/** A per-thread truth value. */
export class Pred extends Value {
  /** Its value, if that is known while tracing. */
  get known(): boolean | undefined {
    return this.held.kind === "integer" ? this.held.value !== 0n : undefined;
  }

  and(other: Pred): Pred {
    const right = this.same(other);
    if (this.known !== undefined) return this.known ? right : this;
    return right.known === undefined ? compute(pred, "and.pred", this, right) : right.and(this);
  }

  or(other: Pred): Pred {
    const right = this.same(other);
    if (this.known !== undefined) return this.known ? this : right;
    return right.known === undefined ? compute(pred, "or.pred", this, right) : right.or(this);
  }

  xor(other: Pred): Pred {
    return compute(pred, "xor.pred", this.register, this.same(other).register);
  }

  not(): Pred {
    return this.known === undefined ? compute(pred, "not.pred", this) : pred.of(this.known ? 0 : 1);
  }

  /** A number takes the type of the other side. Between two numbers, the type comes from where the result is used. */
  select(ifTrue: number | UntypedSelect, ifFalse: number | UntypedSelect): UntypedSelect;
  select<V extends Value>(ifTrue: number | UntypedSelect, ifFalse: V): V;
  select<V extends Value>(ifTrue: V, ifFalse: NoInfer<V> | number | UntypedSelect): V;
  select(ifTrue: Value | number | UntypedSelect, ifFalse: Value | number | UntypedSelect): Value | UntypedSelect {
    const typed = ifTrue instanceof Value ? ifTrue : ifFalse;
    if (!(typed instanceof Value))
      return checkMethods("select(…)", new UntypedSelect((type) => this.select(coerce(type, ifTrue), ifFalse)), {
        to: { type: TYPE },
      });
    const { type } = typed;
    const chosen = coerce(type, ifTrue);
    const otherwise = coerce(type, ifFalse);
    if (this.known !== undefined) return this.known ? chosen : otherwise;
    if (chosen instanceof Pred) return this.and(chosen).or(this.not().and(this.same(otherwise)));
    return compute(type, `selp.${type.register}`, chosen, otherwise, this);
  }

  /** One where it holds, zero elsewhere. */
  to<V extends Value>(type: Type<V>): V {
    return this.select(checkType(type).of(1), 0);
  }
}

checkArities(Pred.prototype, ["select"]);
checkMethods("", Pred.prototype, { select: { ifTrue: OPERAND, ifFalse: OPERAND } });

/** The type of a condition. */
export const pred: Type<Pred> = {
  name: "pred",
  kind: "predicate",
  bits: 1,
  register: "pred",
  wrap: (operand) => new Pred(pred, operand),
  of: constantsOf("pred", (value) => new Pred(pred, integer(value ? 1 : 0))),
};

export const ALWAYS: Pred = pred.of(1);

/** True where every one of the conditions is. */
export function allOf(conditions: readonly Pred[]): Pred {
  checkCall("allOf", arguments, { conditions: listOf(CONDITION) });
  return conditions.reduce((a, b) => a.and(b), ALWAYS);
}

export function guardOf(mask: Pred = ALWAYS): Instruction["guard"] {
  const condition = coerce(pred, mask);
  return condition.known ? undefined : condition.register;
}

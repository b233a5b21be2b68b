import { fail, within } from "../../core/errors.js";
import { parseBody } from "../ptx/body-parser.js";
import { Tokens } from "../ptx/lexer.js";
import { Scope } from "../ptx/scope.js";
import { wrapped } from "./int.js";
import { ConstPointer } from "./pointer.js";
import { checkCall, listOf, optional, STRING } from "./signature.js";
import { trace } from "./trace.js";
import { TYPE, type Type, VALUE, type Value } from "./value.js";

export type ValuesOf<R extends readonly Type[]> = { -readonly [K in keyof R]: R[K] extends Type<infer V> ? V : never };

/**
 * Splices PTX into the kernel. `$0`, `$1`, … stand for the results and then the inputs; a pointer stands for its
 * address. The text may declare registers and labels of its own, and must not write to its inputs.
 *
 * @example
 * const [reversed] = inlinePtx("brev.b32 $0, $1;", [u32], [x]);
 */
export function inlinePtx<const R extends readonly Type[]>(
  text: string,
  results: R,
  inputs: readonly (Value | ConstPointer<Value>)[] = [],
): ValuesOf<R> {
  checkCall("inlinePtx", arguments, {
    text: STRING,
    results: listOf(TYPE),
    inputs: optional(listOf((it) => (it instanceof ConstPointer ? undefined : VALUE(it)))),
  });
  const outputs = results.map((type) => trace().register(type.register));
  const sources = inputs.map(
    (it) => (it instanceof ConstPointer ? it.base.add(wrapped(it.base.type, BigInt(it.displacement))) : it).register,
  );
  const placeholders = [...outputs, ...sources];
  const { statements, variables } = within("inlinePtx", () => {
    const tokens = new Tokens(`{${text}\n}`);
    const scope = new Scope(`${trace().uniqueName("$inline")}_`, (name) => {
      if (!/^\$\d+$/.test(name)) return undefined;
      return placeholders[Number(name.slice(1))] ?? fail("INVALID_PTX", `there is no operand for ${name}`);
    });
    const body = parseBody(tokens, scope);
    return tokens.next === "" ? body : tokens.reject("the braces do not match");
  });
  trace().variables.push(...variables);
  for (const statement of statements) {
    if (statement.kind === "instruction") trace().emit(statement.opcode, statement.operands, statement);
    else trace().body.push(statement);
  }
  return outputs.map((register, i) => results[i].wrap(register)) as ValuesOf<R>;
}

// A function's parameters and results. A `.reg` parameter becomes a `.param` that the body loads first or stores last.
import type { Tokens } from "./lexer.js";
import { type Instruction, moveOpcode, named, type Operand, type Statement, type Variable } from "./model.js";
import { Scope } from "./scope.js";
import { parseDeclarator, parseHead } from "./variable-parser.js";

export class Signature {
  /** The outermost scope of the body. */
  readonly scope = new Scope("");
  private readonly moves: Record<"ld" | "st", Instruction[]> = { ld: [], st: [] };

  constructor(private readonly tokens: Tokens) {}

  /** `access` is what the body does with the list: it loads parameters, and stores results. */
  parseList(access: "ld" | "st"): Variable[] {
    return this.tokens.accept("(") ? this.tokens.list(")", () => this.parseParam(access)) : [];
  }

  /** The body, with its loads in front and its stores before every way out. */
  around(body: Statement[]): Statement[] {
    const { ld, st } = this.moves;
    if (ld.length + st.length === 0) return body;
    const stored = body.flatMap((it) => (it.kind === "instruction" && /^ret\b/.test(it.opcode) ? [...st, it] : [it]));
    return [...ld, ...stored, ...st];
  }

  private parseParam(access: "ld" | "st"): Variable {
    const tokens: Tokens = this.tokens;
    const head = parseHead(tokens);
    if (head.space !== "param" && head.space !== "reg") tokens.reject(`a parameter cannot be .${head.space}`);
    if (head.type === "pred") tokens.unsupported("a predicate as a parameter");
    const declared = parseDeclarator(tokens, { ...head, space: "param" });
    if (head.space === "param") return declared;
    this.scope.declareRegisters(declared.name, head);
    const name = `${declared.name}$param`;
    const register = this.scope.lookUp(declared.name) as Operand;
    const address: Operand = { kind: "address", base: named(name), offset: 0 };
    const operands = access === "ld" ? [register, address] : [address, register];
    const opcode = moveOpcode(`${access}.param`, declared);
    this.moves[access].push({ kind: "instruction", opcode, operands, line: tokens.line });
    return { ...declared, name };
  }
}

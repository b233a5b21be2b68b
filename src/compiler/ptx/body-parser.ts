// The statements between an entry's braces. Nested scopes are flattened, and `register + constant` becomes an addition.
import { parseFamilySize, parseInteger } from "./constants.js";
import type { Tokens } from "./lexer.js";
import { type Instruction, named, type Operand, type Register, type Statement, type Variable } from "./model.js";
import { IDENTIFIER, type OperandContext, parseCallOperand, parseOperand, parsePredicate } from "./operand-parser.js";
import type { Scope } from "./scope.js";
import { parseHead, parseQualifiers, parseVariables } from "./variable-parser.js";

const MAX_NESTING = 256;
const MAX_OPCODE_LENGTH = 256;

export interface Body {
  readonly statements: Statement[];
  readonly variables: Variable[];
}

function parseGuard(tokens: Tokens, context: OperandContext): Instruction["guard"] {
  if (!tokens.accept("@")) return undefined;
  return tokens.accept("!")
    ? { kind: "not", register: parsePredicate(tokens, context) }
    : parsePredicate(tokens, context);
}

/** `.loc file line column`, which may go on with `function_name label` and `inlined_at file line column`. */
function skipLocation(tokens: Tokens): void {
  do {
    if (tokens.take() === "function_name") tokens.take();
    while (/^[+\d]/.test(tokens.next)) parseInteger(tokens);
  } while (tokens.accept(","));
}

/** A label may hide a register of its name, even where the label is defined further down. */
const parseLabel = (tokens: Tokens): Operand => named(tokens.match(IDENTIFIER, "a label"));

function parseTarget(tokens: Tokens): string {
  const name = tokens.match(IDENTIFIER, "a label");
  return tokens.next === "<" ? tokens.unsupported(`numbered branch targets such as ${name}<n>`) : name;
}

/** Parses from an opening brace to the one that closes it. `outermost` may hold registers already. */
export function parseBody(tokens: Tokens, outermost: Scope): Body {
  const statements: Statement[] = [];
  const variables: Variable[] = [];
  const branches: [index: number, scope: Scope][] = [];
  let scopes = 0;
  let pragma: string | undefined;

  const contextOf = (scope: Scope): OperandContext => ({
    lookUp: (name) => scope.lookUp(name),
    precompute(operation, type, sources) {
      const name = `%operand$${statements.length}`;
      scope.declareRegisters(name, { type: type.replace(/^s/, "b"), lanes: 1 });
      const result = scope.lookUp(name) as Register;
      const operands = [result, ...sources];
      statements.push({ kind: "instruction", opcode: `${operation}.${type}`, operands, line: tokens.line });
      return result;
    },
  });

  const parseDeclaration = (scope: Scope): void => {
    const align = parseQualifiers(tokens);
    if (/^\.(func|calltargets|callprototype)$/.test(tokens.next)) {
      tokens.skipDeclaration();
      return;
    }
    const head = parseHead(tokens, align);
    if (head.space === "reg")
      tokens.list(";", () =>
        scope.declareRegisters(tokens.match(IDENTIFIER, "a register name"), head, parseFamilySize(tokens)),
      );
    else for (const variable of parseVariables(tokens, head)) variables.push(scope.declareVariable(variable));
  };

  const parseStatement = (scope: Scope, context: OperandContext): void => {
    const line = tokens.line;
    const guard = parseGuard(tokens, context);
    let word = tokens.match(IDENTIFIER, "an instruction");
    if (!guard && tokens.accept(":")) {
      if (scope.labels.has(word)) tokens.reject(`the label ${word} is defined twice`, line);
      scope.labels.add(word);
      const name = scope.label(word) ?? word;
      if (tokens.accept(".branchtargets")) {
        branches.push([statements.length, scope]);
        statements.push({ kind: "label", name, targets: tokens.list(";", () => parseTarget(tokens)) });
      } else statements.push({ kind: "label", name });
      return;
    }
    // Spaces may separate modifiers from their opcode.
    while (/^(\.[A-Za-z]|\.\dd|:$)/.test(tokens.next) && word.length < MAX_OPCODE_LENGTH)
      word += tokens.take() + (word.endsWith(":") ? tokens.take() : "");
    const parse = /^call\b/.test(word) ? parseCallOperand : /^bra\b/.test(word) ? parseLabel : parseOperand;
    const operands = tokens.list(";", () => parse(tokens, context));
    if (/^br[ax]\b/.test(word)) branches.push([statements.length, scope]);
    statements.push({ kind: "instruction", opcode: word, operands, guard, line, pragma });
    pragma = undefined;
  };

  const parseScope = (scope: Scope, depth: number): void => {
    if (depth > MAX_NESTING) tokens.reject(`braces nest more than ${MAX_NESTING} deep`);
    tokens.expect("{");
    const context = contextOf(scope);
    while (!tokens.accept("}")) {
      if (tokens.next === "{") parseScope(scope.nested(`$${++scopes}_`), depth + 1);
      else if (!tokens.next.startsWith(".")) parseStatement(scope, context);
      else if (tokens.accept(".pragma")) pragma = tokens.list(";", () => tokens.take().slice(1, -1))[0];
      else if (tokens.next === ".loc") skipLocation(tokens);
      else if (tokens.accept(".target")) tokens.words();
      else parseDeclaration(scope);
    }
  };
  parseScope(outermost, 0);

  // A branch may come before its label, so targets are looked up last.
  for (const [index, scope] of branches) {
    const branch = statements[index];
    if (branch.kind === "label") {
      const find = (name: string): string =>
        scope.label(name) ?? tokens.reject(`the branch target ${name} is not defined`);
      statements[index] = { ...branch, targets: branch.targets?.map(find) };
    }
    if (branch.kind !== "instruction") continue;
    const target = branch.operands.at(-1);
    const label = target?.kind === "name" ? scope.label(target.name) : undefined;
    if (!label) tokens.reject(`${branch.opcode} needs a label that is defined`, branch.line);
    statements[index] = { ...branch, operands: [...branch.operands.slice(0, -1), named(label)] };
  }
  return { statements, variables };
}

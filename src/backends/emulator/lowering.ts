// Rewrites what the compiler has no form for into plain branches.

import { type Instruction, integer, named, negate, type Register, type Statement } from "../../compiler/ptx/model.js";
import { fail } from "../../core/errors.js";
import { MEETINGS } from "./instructions/index.js";

const CHOSEN: Register = { kind: "register", name: "the choice of a brx", type: "pred" };

/** `brx.idx`, as one comparison for each of its targets. An index past them traps. */
function branchTable({ operands: [index, table], line }: Instruction, body: readonly Statement[]): Statement[] {
  const label = body.find((it) => it.kind === "label" && table?.kind === "name" && it.name === table.name);
  if (label?.kind !== "label" || !label.targets)
    fail("INVALID_PTX", `line ${line}: brx.idx needs a list of .branchtargets`);
  const choices = label.targets.flatMap((target, i): Statement[] => [
    { kind: "instruction", opcode: "setp.eq.u32", operands: [CHOSEN, index, integer(i)], line },
    { kind: "instruction", opcode: "bra", operands: [named(target)], guard: CHOSEN, line },
  ]);
  return [...choices, { kind: "instruction", opcode: "trap", operands: [], line }];
}

/** A guard on an instruction where threads meet, or on a `brx`, becomes a branch around it. */
export function lower(body: readonly Statement[]): Statement[] {
  return body.flatMap((statement, index): Statement[] => {
    if (statement.kind !== "instruction") return [statement];
    const { opcode, guard, line } = statement;
    const isTable = opcode.startsWith("brx.idx");
    if (!isTable && !(guard && MEETINGS.has(opcode.split(".")[0]))) return [statement];
    const plain = isTable ? branchTable(statement, body) : [{ ...statement, guard: undefined }];
    if (!guard) return plain;
    const name = `skip ${index}`;
    return [
      { kind: "instruction", opcode: "bra", operands: [named(name)], guard: negate(guard), line },
      ...plain,
      { kind: "label", name },
    ];
  });
}

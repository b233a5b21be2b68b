// Turns a PTX entry into a Wasm module: one function per basic block, and a loop that drives a warp through them.

import { forEachRead, instructionsOf } from "../../compiler/ptx/analysis.js";
import type { Entry, Instruction, Module, Register } from "../../compiler/ptx/model.js";
import { requirementOf } from "../../compiler/ptx/requirements.js";
import { archOf } from "../../compiler/ptx/targets.js";
import { Code } from "../../compiler/wasm/code.js";
import { compileModule } from "../../compiler/wasm/module.js";
import { fail } from "../../core/errors.js";
import { product, roundUp } from "../../core/integers.js";
import { Decoded } from "./decoder.js";
import { Emitter, type Unit } from "./emitter.js";
import { HEADER, LOCAL_MEMORY_OFFSET, STATE } from "./frame.js";
import { RegisterGuard } from "./hopper/register-guard.js";
import { HANDLERS, MEETINGS } from "./instructions/index.js";
import { lower } from "./lowering.js";
import { FRAME, Slots } from "./registers.js";
import type { Site } from "./sites.js";
import { pushHeader } from "./special-registers.js";
import type { Symbols } from "./symbols.js";

/** V8 compiles and runs much longer functions badly. */
const MAX_BLOCK_LENGTH = 1000;
/** Instructions that a thread runs before the next thread runs, so that spinning on a flag cannot starve it. */
const TIME_SLICE = 1 << 14;
const MAX_LOCAL_BYTES = 512 * 1024;

export interface Program {
  readonly entry: Entry;
  readonly symbols: Symbols;
  readonly sites: readonly Site[];
  /** For each basic block, the instruction that starts it. */
  readonly starts: readonly (Instruction | undefined)[];
  readonly frameBytes: number;
  /** The words of a frame that each block needs to find zero. */
  readonly zeroed: readonly number[];
  /** Exports `main(firstFrame, lanes)`, which runs each lane until it stops and returns the instructions run. */
  readonly wasm: WebAssembly.Module;
}

interface BasicBlock {
  readonly emit: Emitter;
  first?: Instruction;
  length: number;
  /** Where it goes when the condition, a local, is set; else it falls through to the next. */
  jump?: { readonly label: string | undefined; readonly condition?: number };
}

class BlockBuilder {
  readonly blocks: BasicBlock[] = [];
  readonly labels = new Map<string, number>();
  private current: BasicBlock;
  private isEmpty = true;

  constructor(private readonly unit: Unit) {
    this.current = this.begin();
  }

  label(name: string): void {
    if (!this.isEmpty) this.current = this.begin();
    this.labels.set(name, this.blocks.length - 1);
  }

  add(op: Decoded): void {
    if (this.current.length >= MAX_BLOCK_LENGTH) this.current = this.begin();
    const { emit } = this.current;
    emit.op = op;
    this.isEmpty = false;
    this.current.first ??= op.instruction;
    this.current.length++;
    if (op.name === "bra" || op.name === "ret" || op.name === "exit") this.branch(op);
    else {
      const handler = HANDLERS.get(op.name) ?? op.unsupported();
      emit.underGuard(() => {
        this.unit.guard.before(op.instruction, emit);
        const afterMeeting = handler(op, emit);
        if (!MEETINGS.has(op.name)) return;
        this.current = this.begin();
        this.current.emit.op = op;
        this.isEmpty = false;
        afterMeeting?.(this.current.emit);
      });
    }
    op.finish();
  }

  private branch(op: Decoded): void {
    op.take("uni");
    const [target] = op.operands(op.name === "bra" ? 1 : 0);
    const { guard } = op.instruction;
    const label = target?.kind === "name" ? target.name : undefined;
    this.current.jump = { label, condition: guard && this.current.emit.hold(guard, "pred") };
    this.current = this.begin();
  }

  private begin(): BasicBlock {
    this.isEmpty = true;
    return this.blocks[this.blocks.push({ emit: new Emitter(this.unit), length: 0 }) - 1];
  }
}

function finishBlocks({ blocks, labels }: BlockBuilder, unit: Unit): Code[] {
  const exitBlock = new Emitter(unit);
  exitBlock.setState(STATE.exited);
  exitBlock.code.i32(0);
  const functions = blocks.map(({ emit: { code, registers }, length, jump }, index) => {
    registers.writeBack();
    pushHeader(code.get(FRAME), HEADER.steps)
      .i32(length)
      .op("i32.add")
      .access("i32.store", 4 * HEADER.steps);
    if (!jump) return code.i32(index + 1);
    code.i32(labels.get(jump.label ?? "") ?? blocks.length);
    return jump.condition === undefined
      ? code
      : code
          .i32(index + 1)
          .get(jump.condition)
          .op("select");
  });
  return [...functions, exitBlock.code];
}

function warpDriver(frameBytes: number): Code {
  const code = new Code(["i32", "i32"], ["i32"]);
  const lanes = 1;
  const pc = code.local("i32");
  const steps = code.local("i32");
  code.open("loop");
  pushHeader(code, HEADER.state).op("i32.eqz").open("if");
  code
    .get(FRAME)
    .i32(0)
    .access("i32.store", 4 * HEADER.steps);
  pushHeader(code, HEADER.pc).set(pc).open("loop");
  code.get(FRAME).get(pc).op("call_indirect", 0, 0).set(pc);
  pushHeader(code, HEADER.state).op("i32.eqz");
  pushHeader(code, HEADER.steps).i32(TIME_SLICE).op("i32.lt_u").op("i32.and").op("br_if", 0).op("end");
  code
    .get(FRAME)
    .get(pc)
    .access("i32.store", 4 * HEADER.pc);
  pushHeader(code, HEADER.steps).get(steps).op("i32.add").set(steps).op("end");
  code.get(FRAME).i32(frameBytes).op("i32.add").set(FRAME);
  code.get(lanes).i32(1).op("i32.sub").op("local.tee", lanes).op("br_if", 0).op("end");
  return code.get(steps);
}

export function compileEntry(module: Module, entry: Entry, symbols: Symbols, checked: boolean): Program {
  if (symbols.localBytes > MAX_LOCAL_BYTES) fail("UNSUPPORTED", `${entry.name} has more than 512 KiB of local memory`);
  if (!checked && product(symbols.cluster) > 1)
    fail("UNSUPPORTED", `the cpu device does not implement the clusters of ${entry.name}`);
  const used = new Set<Register>();
  for (const instruction of instructionsOf(entry.body)) forEachRead(instruction, (register) => used.add(register));
  // With checks on, local memory lives with the checker.
  const slots = new Slots(LOCAL_MEMORY_OFFSET + (checked ? 0 : symbols.localBytes));
  const guard = new RegisterGuard(instructionsOf(entry.body), slots);
  const unit: Unit = { checked, symbols, slots, sites: [], used, guard };

  const builder = new BlockBuilder(unit);
  for (const statement of lower(entry.body)) {
    if (statement.kind === "label") builder.label(statement.name);
    if (statement.kind !== "instruction") continue;
    const op = new Decoded(statement);
    builder.add(op);
    const { arch } = requirementOf(statement.opcode);
    if (arch > Math.max(archOf(module.target), 75))
      op.invalid(`needs .target sm_${arch} or later, got ${module.target}`);
  }

  // An odd number of cache lines, so that a warp's frames do not all fall in the same cache sets.
  const frameBytes = roundUp(slots.end, 64) | 64;
  const wasm = compileModule({
    imports: { serve: { params: ["i32", "i32"], results: [] } },
    memory: checked ? "private" : "shared",
    main: warpDriver(frameBytes),
    table: finishBlocks(builder, unit),
  });
  const zeroed = [HEADER.pc, HEADER.state, HEADER.wgmmaDone, ...guard.fragments.map(({ word }) => word)];
  return {
    entry,
    symbols,
    zeroed,
    sites: unit.sites,
    starts: builder.blocks.map(({ first }) => first),
    frameBytes,
    wasm,
  };
}

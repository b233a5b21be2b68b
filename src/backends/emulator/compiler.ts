// Turns a PTX entry into a Wasm module: one function per basic block, and a loop that drives a warp through them.

import { forEachRead, instructionsOf } from "../../compiler/ptx/analysis.js";
import type { Entry, Instruction, Module, Register } from "../../compiler/ptx/model.js";
import { requirementOf } from "../../compiler/ptx/requirements.js";
import { archOf } from "../../compiler/ptx/targets.js";
import { Code } from "../../compiler/wasm/code.js";
import { compileModule } from "../../compiler/wasm/module.js";
import { lastOf } from "../../core/collections.js";
import { fail } from "../../core/errors.js";
import { product, roundUp } from "../../core/integers.js";
import { Decoded } from "./decoder.js";
import { Emitter, type Unit } from "./emitter.js";
import { HEADER, LOCAL_MEMORY_OFFSET, STATE } from "./frame.js";
import { RegisterGuard } from "./hopper/register-guard.js";
import { HANDLERS, MEETINGS } from "./instructions/index.js";
import { lower } from "./lowering.js";
import { FRAME, loadWord, Slots, storeWord } from "./registers.js";
import type { Site } from "./sites.js";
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
  private isEmpty = true;

  constructor(private readonly unit: Unit) {
    this.begin();
  }

  private get current(): BasicBlock {
    return lastOf(this.blocks);
  }

  label(name: string): void {
    if (!this.isEmpty) this.begin();
    this.labels.set(name, this.blocks.length - 1);
  }

  add(op: Decoded): void {
    if (this.current.length >= MAX_BLOCK_LENGTH) this.begin();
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
        this.begin();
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
    this.begin();
  }

  private begin(): void {
    this.isEmpty = true;
    this.blocks.push({ emit: new Emitter(this.unit), length: 0 });
  }
}

function finishBlocks({ blocks, labels }: BlockBuilder, unit: Unit): Code[] {
  const exitBlock = new Emitter(unit);
  exitBlock.setState(STATE.exited);
  exitBlock.code.i32(0);
  const functions = blocks.map(({ emit: { code, registers }, length, jump }, index) => {
    registers.writeBack();
    storeWord(loadWord(code.get(FRAME), HEADER.steps).opWith("i32.add", length), HEADER.steps);
    if (jump) code.i32(labels.get(jump.label ?? "") ?? blocks.length);
    if (!jump || jump.condition !== undefined) code.i32(index + 1);
    return jump?.condition === undefined ? code : code.get(jump.condition).op("select");
  });
  return [...functions, exitBlock.code];
}

function warpDriver(frameBytes: number): Code {
  const code = new Code(["i32", "i32"], ["i32"]);
  const lanes = 1;
  const pc = code.local("i32");
  const steps = code.local("i32");
  code.open("loop");
  loadWord(code, HEADER.state).op("i32.eqz").open("if");
  storeWord(code.get(FRAME).i32(0), HEADER.steps);
  loadWord(code, HEADER.pc).set(pc).open("loop");
  code.get(FRAME, pc).op("call_indirect", 0, 0).set(pc);
  loadWord(code, HEADER.state).op("i32.eqz");
  loadWord(code, HEADER.steps).opWith("i32.lt_u", TIME_SLICE).op("i32.and").op("br_if", 0).op("end");
  storeWord(code.get(FRAME, pc), HEADER.pc);
  loadWord(code, HEADER.steps).get(steps).op("i32.add").set(steps).op("end");
  code.get(FRAME).opWith("i32.add", frameBytes).set(FRAME);
  code.get(lanes).opWith("i32.sub", 1).op("local.tee", lanes).op("br_if", 0).op("end");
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
  const starts = builder.blocks.map(({ first }) => first);
  return { entry, symbols, zeroed, sites: unit.sites, starts, frameBytes, wasm };
}

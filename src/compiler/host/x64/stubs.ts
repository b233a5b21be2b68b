// Two fixed pieces of machine code. Both take their arguments as kernels do.
import { range } from "../../../core/integers.js";
import { Assembler, GENERAL } from "./assembler.js";
import { RET } from "./emitter.js";
import { MOV_LOAD, MOV_STORE } from "./places.js";

const { rax, rbx, rcx, rdx, rsi, rdi, rsp, r8 } = GENERAL;

/** `query(result, _, leaf)` runs `cpuid`, or `xgetbv` for the other stub, and stores eax, ebx, ecx and edx. */
export function queryStub(instruction: "cpuid" | "xgetbv"): Uint8Array {
  const asm = new Assembler();
  asm.push(rbx);
  asm.op(MOV_LOAD, rax, rdx);
  asm.op([0x33], rcx, rcx, false);
  asm.bytes(...(instruction === "cpuid" ? [0x0f, 0xa2] : [0x0f, 0x01, 0xd0]));
  for (const [i, register] of [rax, rbx, rcx, rdx].entries())
    asm.op(MOV_STORE, register, { base: rdi, offset: 4 * i }, false);
  asm.pop(rbx);
  asm.bytes(RET);
  return asm.finish();
}

/** Windows passes arguments in other registers, and expects rdi, rsi and xmm6 to xmm15 to survive a call. */
export function withWindowsEntry(code: Uint8Array): Uint8Array {
  const asm = new Assembler();
  const bodyOffset = 256;
  const saved = range(10).map((i) => [6 + i, { base: rsp, offset: 16 * i }] as const);
  const moveStack = (bytes: number): void => asm.op([0x8d], rsp, { base: rsp, offset: bytes });
  asm.push(rdi);
  asm.push(rsi);
  moveStack(-168);
  for (const [register, slot] of saved) asm.op([0x0f, 0x11], register, slot, false);
  asm.op(MOV_LOAD, rdi, rcx);
  asm.op(MOV_LOAD, rsi, rdx);
  asm.op(MOV_LOAD, rdx, r8);
  asm.bytes(0xe8);
  asm.int32(bodyOffset - asm.finish().length - 4);
  for (const [register, slot] of saved) asm.op([0x0f, 0x10], register, slot, false);
  moveStack(168);
  asm.pop(rsi);
  asm.pop(rdi);
  asm.bytes(RET);
  asm.align(bodyOffset);
  return Buffer.concat([asm.finish(), code]);
}

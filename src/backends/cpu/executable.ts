// Puts machine code where it can run. A page is writable first and executable afterwards, never both.

import { withWindowsEntry } from "../../compiler/host/x64/stubs.js";
import { lazy } from "../../core/collections.js";
import { fail } from "../../core/errors.js";
import { koffi, nativeMemory } from "../ffi.js";
import { pages } from "./pages.js";

export type NativeFunction = (params: number, scratch: number, chunk: number) => void;
export type Caller = (params: number, scratch: number, chunk: number, address: number) => void;

/** `jmp r9` or `jmp rcx`: to the fourth argument. */
const JUMP = process.platform === "win32" ? Uint8Array.of(0x41, 0xff, 0xe1) : Uint8Array.of(0xff, 0xe1);

const unowned = new FinalizationRegistry<[address: number, bytes: number]>((range) => pages().unmap(...range));

function mapCode(image: Uint8Array, owner?: object): number {
  const address = pages().map(image.length);
  if (address <= 0) fail("OUT_OF_MEMORY", "the system refused to map memory for a kernel");
  nativeMemory().copy(address, image, image.length);
  if (!pages().seal(address, image.length)) fail("UNSUPPORTED", "the system does not allow executable memory");
  if (owner) unowned.register(owner, [address, image.length]);
  return address;
}

/** The address of the code, which stays mapped as long as `owner` lives, or else as long as the process. */
export function install(code: Uint8Array, owner?: object): number {
  return mapCode(process.platform === "win32" ? withWindowsEntry(code) : code, owner);
}

/** All machine code is called through this one jump, so a thread binds only one function with koffi, at its start. */
export const jumpAddress: () => number = lazy(() => mapCode(JUMP));

export function callerAt(jump: number): Caller {
  // koffi sets up a thread's call stack when that thread first loads a library, and crashes on a call before then.
  pages();
  return koffi().decode(BigInt(jump), koffi().proto("void", new Array(4).fill("uintptr_t")));
}

export const caller: () => Caller = lazy(() => callerAt(jumpAddress()));

export function functionAt(address: number): NativeFunction {
  const call = caller();
  return (params, scratch, chunk) => call(params, scratch, chunk, address);
}

// The operating system's pages, through koffi.
import { lazy } from "../../core/collections.js";
import { koffi } from "../ffi.js";

export interface Pages {
  /** Maps pages that are readable, writable and zeroed. Gives zero or less on failure. */
  map(bytes: number): number;
  /** Makes pages executable, and no longer writable. */
  seal(address: number, bytes: number): boolean;
  unmap(address: number, bytes: number): void;
  /** Gives the pages back, and keeps the range usable. What it holds is lost. */
  discard(address: number, bytes: number): boolean;
  /** Asks for pages of 2 MiB. Only Linux gives them on request, and it may decline. */
  preferHuge(address: number, bytes: number): void;
}

function posixPages(): Pages {
  const libc = koffi().load(null);
  const mmap = libc.func("mmap", "intptr_t", ["uintptr_t", "size_t", "int", "int", "int", "int64_t"]);
  const mprotect = libc.func("mprotect", "int", ["uintptr_t", "size_t", "int"]);
  const munmap = libc.func("munmap", "int", ["uintptr_t", "size_t"]);
  const madvise = libc.func("madvise", "int", ["uintptr_t", "size_t", "int"]);
  const DONT_NEED = 4;
  const HUGE_PAGES = 14;
  const FIXED = 0x10;
  const READ = 1;
  const WRITE = 2;
  const EXECUTE = 4;
  const PRIVATE = 2;
  const anonymous = process.platform === "linux" ? 0x20 : 0x1000;
  return {
    map: (bytes) => Number(mmap(0, bytes, READ | WRITE, PRIVATE | anonymous, -1, 0)),
    seal: (address, bytes) => mprotect(address, bytes, READ | EXECUTE) === 0,
    unmap: munmap,
    // Elsewhere that advice is only a hint. On Linux a new mapping would lose the request for huge pages.
    discard: (address, bytes) =>
      process.platform === "linux"
        ? madvise(address, bytes, DONT_NEED) === 0
        : Number(mmap(address, bytes, READ | WRITE, PRIVATE | FIXED | anonymous, -1, 0)) === address,
    preferHuge: (address, bytes) => process.platform === "linux" && madvise(address, bytes, HUGE_PAGES),
  };
}

function windowsPages(): Pages {
  const kernel32 = koffi().load("kernel32.dll");
  const alloc = kernel32.func("VirtualAlloc", "intptr_t", ["uintptr_t", "size_t", "uint32_t", "uint32_t"]);
  const protect = kernel32.func("VirtualProtect", "int", ["uintptr_t", "size_t", "uint32_t", "void *"]);
  const free = kernel32.func("VirtualFree", "int", ["uintptr_t", "size_t", "uint32_t"]);
  const discard = kernel32.func("DiscardVirtualMemory", "uint32_t", ["uintptr_t", "size_t"]);
  const COMMIT_AND_RESERVE = 0x3000;
  const RELEASE = 0x8000;
  const READ_WRITE = 0x04;
  const EXECUTE_READ = 0x20;
  return {
    map: (bytes) => Number(alloc(0, bytes, COMMIT_AND_RESERVE, READ_WRITE)),
    seal: (address, bytes) => protect(address, bytes, EXECUTE_READ, new Uint32Array(1)) !== 0,
    unmap: (address) => free(address, 0, RELEASE),
    discard: (address, bytes) => discard(address, bytes) === 0,
    preferHuge() {},
  };
}

export const pages: () => Pages = lazy(process.platform === "win32" ? windowsPages : posixPages);

// What a PTX instruction is, as far as its opcode tells.

import type { Pipe } from "../compiler/ptx/gpus.js";
import { bitsOf, type Instruction } from "../compiler/ptx/model.js";
import type { Listing } from "./report.js";

/** An opcode has the kind of the first pattern that it matches. */
const KINDS: readonly (readonly [string, RegExp])[] = [
  ["tensor core", /^(mma|wmma\.mma|wgmma\.mma_async|tcgen05\.mma)\b/],
  [
    "synchronisation",
    /^(bar|barrier|mbarrier|fence|membar|wgmma|elect|setmaxnreg)\b|^cp\..*((commit|wait)_|mbarrier\.arr)/,
  ],
  ["TMA", /^cp\.(reduce\.)?async\.bulk/],
  ["move", /^(mov|cvta|prmt|mapa|ld\.param)\b/],
  ["shared memory", /^(ldmatrix|stmatrix)\b|^(ld|st|atom|red)\b.*\.shared/],
  ["local memory", /^(ld|st)\b.*\.local/],
  ["global memory", /^(ld|ldu|st|atom|red|cp|prefetch)\b/],
  ["warp exchange", /^(shfl|vote|match|redux|activemask)\b/],
  ["branch", /^(bra|brx|call|ret|exit|trap)\b/],
  ["conversion", /^cvt\b/],
  ["comparison", /^(setp?|selp|slct|testp)\b|\.pred$/],
  ["special function", /^(ex2|lg2|sin|cos|tanh|rcp|r?sqrt)\b|^div\b.*\.f\d/],
  ["float", /\.b?f(16|32|64)(x2)?$/],
];

export function kindOf(opcode: string): string {
  return KINDS.find(([, pattern]) => pattern.test(opcode))?.[0] ?? "integer";
}

export function listingOf(counts: Iterable<readonly [kind: string, count: number]>): Listing {
  const totals = new Map<string, number>();
  for (const [kind, count] of counts) if (count > 0) totals.set(kind, (totals.get(kind) ?? 0) + count);
  const sorted = [...totals].map(([kind, count]) => [kind, Math.round(count)] as const).sort(([, a], [, b]) => b - a);
  return { instructions: sorted.reduce((sum, [, count]) => sum + count, 0), mix: Object.fromEntries(sorted) };
}

/** The arithmetic that one thread's share of an instruction amounts to. */
export function flopsOf(opcode: string): readonly [Pipe, number] | undefined {
  const [, m, n, k] = /^(?:mma|wgmma\.mma_async)\b.*\.m(\d+)n(\d+)k(\d+)/.exec(opcode)?.map(Number) ?? [];
  if (k) {
    const [, wide] = /\.(tf32|f64)\b/.exec(opcode) ?? [];
    const pipe = `tensor ${wide ?? (/\.([su]8|e4m3|e5m2)\b/.test(opcode) ? "8-bit" : "f16")}` as Pipe;
    return [pipe, (2 * m * n * k) / (opcode.startsWith("wgmma") ? 128 : 32)];
  }
  const [, name, width, pair] = /^(add|sub|mul|div|fma|mad)\b.*\.b?f(16|32|64)(x2)?$/.exec(opcode) ?? [];
  return name ? [width === "64" ? "f64" : "f32", (/fma|mad/.test(name) ? 2 : 1) * (pair ? 2 : 1)] : undefined;
}

/** One of the one or two places in memory that an instruction touches. */
export interface Access {
  readonly instruction: Instruction;
  /** Which operand is the address. */
  readonly operand: number;
  readonly space: "global" | "shared" | "local" | "generic";
  readonly action: "load" | "store" | "atomic";
  /** Per thread. */
  readonly bytes: number;
  /** How many lanes give an address, from the first on. */
  readonly lanes: number;
}

export function accessesOf(instruction: Instruction): Access[] {
  const { opcode, operands } = instruction;
  const [name, ...modifiers] = opcode.split(".");
  const operand = operands.findIndex(({ kind }) => kind === "address");
  if (/^cp\.async\.c[ag]\b/.test(opcode) && operands[2]?.kind === "integer") {
    const common = { instruction, bytes: Number(operands[2].value), lanes: 32 };
    return [
      { ...common, operand: 1, space: "global", action: "load" },
      { ...common, operand: 0, space: "shared", action: "store" },
    ];
  }
  if (operand < 0 || !/^(ld|ldu|st|atom|red|ldmatrix|stmatrix)$/.test(name) || /\.(param|const)/.test(opcode))
    return [];
  const space = (/\.(global|shared|local)/.exec(opcode)?.[1] ?? "generic") as Access["space"];
  const action = name.startsWith("ld") ? "load" : name.startsWith("st") ? "store" : "atomic";
  const count = Number(/\.[vx](\d)\b/.exec(opcode)?.[1] ?? 1);
  if (name.endsWith("matrix")) return [{ instruction, operand, space, action, bytes: 16, lanes: 8 * count }];
  const bits = modifiers.map(bitsOf).findLast((width) => width !== undefined) ?? 32;
  return [{ instruction, operand, space, action, bytes: (count * bits) / 8, lanes: 32 }];
}

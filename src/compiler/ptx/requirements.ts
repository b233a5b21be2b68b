// Which GPUs and which PTX ISA an instruction needs.
import { remember } from "../../core/collections.js";

export interface Requirement {
  /** The oldest architecture that has the instruction. */
  readonly arch: number;
  /** The oldest ISA version that has it, times ten. */
  readonly isa: number;
  /** The only target that has the instruction, if later targets have dropped it. */
  readonly onlyOn?: string;
}

const TABLE: readonly (readonly [pattern: RegExp, arch: number, isa: number])[] = [
  [/^ldmatrix|^mma\./, 75, 65],
  [/^tanh\.|^ex2\..*f16/, 75, 70],
  [/^(cp\.async|redux|mbarrier)\./, 80, 70],
  [/^mma\..*(m16n8k16|m16n8k32|bf16|tf32|f64)/, 80, 70],
  [/^(min|max)\.(.*\.)?(NaN|f16)/, 80, 70],
  [/bf16|tf32|^cvt\..*f16x2\.f32/, 80, 70],
  [/::(cta|cluster)/, 0, 78],
  [/^cvt\..*(e4m3|e5m2)/, 89, 81],
  [/^mma\..*(e4m3|e5m2)/, 89, 84],
  [/^(add|sub|mul|setp|atom|red|ex2|tanh)\..*bf16/, 90, 78],
  [/^(stmatrix|mbarrier\.try_wait|mapa|barrier\.cluster)/, 90, 78],
  [/^(fence\.mbarrier_init|prefetch\.tensormap)|^mbarrier\..*shared::cluster/, 90, 80],
  [/^(wgmma|elect|setmaxnreg|cp\.async\.bulk|fence\.proxy\.async)|^mbarrier\..*expect_tx/, 90, 80],
  [/^(ld|st)\..*(v8\.|v4\.[bsuf]64)/, 100, 88],
];

const known = new Map<string, Requirement>();

function lookUp(opcode: string): Requirement {
  const rows = TABLE.filter(([pattern]) => pattern.test(opcode));
  return {
    arch: Math.max(0, ...rows.map((row) => row[1])),
    isa: Math.max(0, ...rows.map((row) => row[2])),
    onlyOn: /^(wgmma|setmaxnreg)/.test(opcode) ? "sm_90a" : undefined,
  };
}

export function requirementOf(opcode: string): Requirement {
  return remember(known, opcode, lookUp);
}

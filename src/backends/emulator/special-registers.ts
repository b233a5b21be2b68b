import type { Dim3 } from "../../compiler/ptx/model.js";
import type { Code } from "../../compiler/wasm/code.js";
import { product } from "../../core/integers.js";
import { HEADER } from "./frame.js";
import { FRAME } from "./registers.js";

export function pushHeader(code: Code, word: number): Code {
  return code.get(FRAME).access("i32.load", 4 * word);
}

const lane = (code: Code): Code => pushHeader(code, HEADER.index).i32(31).op("i32.and");
/** `pattern << lane`. */
const fromLane = (code: Code, pattern: number): Code => lane(code.i32(pattern)).op("i32.shl");

type Push = (code: Code, cluster: Dim3) => void;

/** How to put each special register on the stack, as an i32. */
export const SPECIAL_REGISTERS: ReadonlyMap<string, Push> = new Map<string, Push>([
  ...(["tid", "ntid", "ctaid", "nctaid"] as const).flatMap((name) =>
    [..."xyz"].map((axis, i): [string, Push] => [`%${name}.${axis}`, (code) => pushHeader(code, HEADER[name] + i)]),
  ),
  // The fourth element of each vector is unused.
  ...["tid", "ntid", "ctaid", "nctaid", "clusterid", "nclusterid", "cluster_ctaid", "cluster_nctaid"].map(
    (name): [string, Push] => [`%${name}.w`, (code) => code.i32(0)],
  ),
  ["%laneid", lane],
  ["%warpid", (code) => pushHeader(code, HEADER.warp)],
  ...[..."xyz"].flatMap((axis, i): [string, Push][] => [
    [
      `%clusterid.${axis}`,
      (code, cluster) =>
        pushHeader(code, HEADER.ctaid + i)
          .i32(cluster[i])
          .op("i32.div_u"),
    ],
    [
      `%nclusterid.${axis}`,
      (code, cluster) =>
        pushHeader(code, HEADER.nctaid + i)
          .i32(cluster[i])
          .op("i32.div_u"),
    ],
    [
      `%cluster_ctaid.${axis}`,
      (code, cluster) =>
        pushHeader(code, HEADER.ctaid + i)
          .i32(cluster[i])
          .op("i32.rem_u"),
    ],
    [`%cluster_nctaid.${axis}`, (code, cluster) => code.i32(cluster[i])],
  ]),
  ["%cluster_ctarank", (code) => pushHeader(code, HEADER.rank)],
  ["%cluster_nctarank", (code, cluster) => code.i32(product(cluster))],
  ["%lanemask_eq", (code) => fromLane(code, 1)],
  ["%lanemask_ge", (code) => fromLane(code, -1)],
  ["%lanemask_gt", (code) => fromLane(code, -2)],
  ["%lanemask_lt", (code) => fromLane(code, -1).i32(-1).op("i32.xor")],
  ["%lanemask_le", (code) => fromLane(code, -2).i32(-1).op("i32.xor")],
  ["%dynamic_smem_size", (code) => pushHeader(code, HEADER.dynamicSharedBytes)],
]);

/** Special registers that PTX has and the emulator does not: they describe time or the physical chip. */
export const MISSING_SPECIAL_REGISTER =
  /^%(n?(sm|warp)id|gridid|clock|globaltimer|envreg|pm\d|\w+_smem_|is_explicit|current_graph)/;

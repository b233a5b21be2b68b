import type { Dim3 } from "../../compiler/ptx/model.js";
import type { Code } from "../../compiler/wasm/code.js";
import { product } from "../../core/integers.js";
import { HEADER } from "./frame.js";
import { loadWord } from "./registers.js";

const lane = (code: Code): Code => loadWord(code, HEADER.index).opWith("i32.and", 31);
/** `pattern << lane`. */
const fromLane = (code: Code, pattern: number): Code => lane(code.i32(pattern)).op("i32.shl");

type Push = (code: Code, cluster: Dim3) => void;

/** The special registers that have an element for each axis. `size` is the cluster's along that axis. */
const VECTORS: Readonly<Record<string, (code: Code, axis: number, size: number) => void>> = {
  tid: (code, axis) => loadWord(code, HEADER.tid + axis),
  ntid: (code, axis) => loadWord(code, HEADER.ntid + axis),
  ctaid: (code, axis) => loadWord(code, HEADER.ctaid + axis),
  nctaid: (code, axis) => loadWord(code, HEADER.nctaid + axis),
  clusterid: (code, axis, size) => loadWord(code, HEADER.ctaid + axis).opWith("i32.div_u", size),
  nclusterid: (code, axis, size) => loadWord(code, HEADER.nctaid + axis).opWith("i32.div_u", size),
  cluster_ctaid: (code, axis, size) => loadWord(code, HEADER.ctaid + axis).opWith("i32.rem_u", size),
  cluster_nctaid: (code, _axis, size) => code.i32(size),
};

/** How to put each special register on the stack, as an i32. */
export const SPECIAL_REGISTERS: ReadonlyMap<string, Push> = new Map<string, Push>([
  ...Object.entries(VECTORS).flatMap(([name, push]): [string, Push][] => [
    ...[..."xyz"].map((axis, i): [string, Push] => [`%${name}.${axis}`, (code, cluster) => push(code, i, cluster[i])]),
    // The fourth element of each vector is unused.
    [`%${name}.w`, (code) => code.i32(0)],
  ]),
  ["%laneid", lane],
  ["%warpid", (code) => loadWord(code, HEADER.warp)],
  ["%cluster_ctarank", (code) => loadWord(code, HEADER.rank)],
  ["%cluster_nctarank", (code, cluster) => code.i32(product(cluster))],
  ["%lanemask_eq", (code) => fromLane(code, 1)],
  ["%lanemask_ge", (code) => fromLane(code, -1)],
  ["%lanemask_gt", (code) => fromLane(code, -2)],
  ["%lanemask_lt", (code) => fromLane(code, -1).opWith("i32.xor", -1)],
  ["%lanemask_le", (code) => fromLane(code, -2).opWith("i32.xor", -1)],
  ["%dynamic_smem_size", (code) => loadWord(code, HEADER.dynamicSharedBytes)],
]);

/** Special registers that PTX has and the emulator does not: they describe time or the physical chip. */
export const MISSING_SPECIAL_REGISTER =
  /^%(n?(sm|warp)id|gridid|clock|globaltimer|envreg|pm\d|\w+_smem_|is_explicit|current_graph)/;

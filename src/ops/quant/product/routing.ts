// In a mixture of experts the weights are a stack of matrices, and only the device knows which of them each row takes.
// A kernel then works on bands of rows that share a matrix, and looks its band up in a tensor of routes.

import { ceilDiv } from "../../../core/integers.js";
import { planRowTiles, rowTileCount } from "../../../engines/gemm/groups.js";
import type { Planner, View } from "../../../runtime/operator/index.js";

/** One of the two at most. With neither there is a single matrix. */
export interface Routing {
  /** The matrix of each row: dense i32, all in range, shaped like the activations without their last axis. */
  readonly picks?: View;
  /** For rows that are sorted by matrix, where those of each end: i32 `[experts]`. Later rows are not computed. */
  readonly groups?: View;
}

export type RoutingKind = keyof Routing;
type Rows = Routing & { readonly m: number };

export const routingOf = ({ picks, groups }: Routing): RoutingKind | undefined =>
  picks ? "picks" : groups && "groups";

/** The most bands of up to `height` rows that there can be. With picks, each row is a band. */
export const bandCount = (rows: Rows, height: number): number => (rows.picks ? rows.m : rowTileCount(rows, height));

/** What a kernel looks its band up in: the picks, or the GEMM engine's list of row tiles. */
export const planRoutes = (planner: Planner, rows: Rows, height: number): View | undefined =>
  rows.picks ?? planRowTiles(rows, height, planner);

/** The matrix of each row. Rows past the last group get the first matrix. */
export function planMatrixOfRows(planner: Planner, rows: Rows): View | undefined {
  const routes = planRoutes(planner, rows, 1);
  return routes?.restride([rows.m], [rows.picks ? 1 : routes.strides[0]]);
}

/** For cost models: one product with about as much work, in which the matrices that are used lie end to end. */
export function meanProblem<Problem extends Rows & { readonly n: number }>(problem: Problem): Problem {
  const { picks, groups, m, n } = problem;
  const experts = groups?.count ?? 1;
  // The number of experts that random routing is expected to use.
  const used = picks ? m : Math.round(experts * (1 - (1 - 1 / experts) ** m));
  return { ...problem, m: ceilDiv(m, used), n: n * used };
}

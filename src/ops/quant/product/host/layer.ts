// The parameters that the host kernels share, and how a chunk finds its rows and their matrix.

import type { HostInt, HostParamsOf, HostPointer, IntLike } from "../../../../compiler/host/index.js";
import type { DType } from "../../../../core/dtypes.js";
import type { WeightFormat } from "../../../../core/weight-format.js";
import { hostRowTileAt } from "../../../../engines/gemm/groups.js";
import { type OperandSpec, operandParams } from "../../../../engines/gemm/operand.js";
import { divisor, elementType, input, u32 } from "../../../../kernel.js";
import type { PlaneParams } from "../../unpack/planes.js";
import { type LayerSpec, layerParams } from "../problem.js";
import type { RoutingKind } from "../routing.js";
import type { Method } from "./multipliers.js";

export interface HostLayerSpec extends LayerSpec {
  readonly x: OperandSpec;
  readonly method: Method;
  /** The dtype of the global scale, if there is one. */
  readonly globalScale?: DType;
}

export function hostLayerParams(format: WeightFormat, spec: HostLayerSpec) {
  return {
    ...layerParams(format, spec, "f32"),
    x: operandParams(spec.x),
    globalScale: spec.globalScale && input(elementType(spec.globalScale)),
    routes: spec.routing && input(u32),
    tileLines: u32,
    tiles: divisor,
  };
}

export interface Band {
  readonly firstRow: HostInt;
  /** Zero for a band that the groups did not need. */
  readonly rows: HostInt;
  /** Which matrix of the stacks the rows take, if the weights are stacks. */
  readonly matrix?: HostInt;
}

export function bandAt(
  routing: RoutingKind | undefined,
  { routes, m }: { routes?: HostPointer; m: HostInt },
  band: HostInt,
  height: IntLike,
): Band {
  if (routes && routing === "groups") {
    const { group, firstRow, endRow } = hostRowTileAt(routes, band);
    return { matrix: group, firstRow, rows: endRow.sub(firstRow).min(height) };
  }
  const firstRow = band.mul(height);
  return { matrix: routes?.at(band).loadInt(), firstRow, rows: m.sub(firstRow).min(height) };
}

type Planes = HostParamsOf<PlaneParams>;

export function matricesOf(stacks: readonly Planes[], { matrix }: Band): readonly Planes[] {
  if (!matrix) return stacks;
  return stacks.map((planes) =>
    planes.map((plane) => ({ ...plane, data: plane.data.at(matrix.mul(plane.matrixBytes)) })),
  );
}

// The parameters that the host kernels share, and how a chunk finds its rows and their matrix.
import type { HostInt, HostParamsOf, HostPointer, IntLike } from "../../../../compiler/host/index.js";
import type { DType } from "../../../../core/dtypes.js";
import { range } from "../../../../core/integers.js";
import type { WeightFormat } from "../../../../core/weight-format.js";
import type { Activation } from "../../../../engines/activation.js";
import { ROW_TILE_WORDS } from "../../../../engines/gemm/groups.js";
import { type OperandSpec, operandParams } from "../../../../engines/gemm/operand.js";
import { type ResultSpec, resultParams } from "../../../../engines/gemm/result.js";
import { elementType, input, u32 } from "../../../../kernel.js";
import { type PlaneParams, planeParams } from "../../unpack/planes.js";
import type { RoutingKind } from "../routing.js";
import type { Method } from "./multipliers.js";

export interface HostLayerSpec {
  readonly x: OperandSpec;
  readonly result: ResultSpec;
  readonly matrices: number;
  readonly gate?: Activation;
  readonly method: Method;
  /** The dtype of the global scale, if there is one. */
  readonly globalScale?: DType;
  readonly routing?: RoutingKind;
}

export function layerParams(format: WeightFormat, spec: HostLayerSpec) {
  return {
    x: operandParams(spec.x),
    matrices: range(spec.matrices).map(() => planeParams(format)),
    globalScale: spec.globalScale && input(elementType(spec.globalScale)),
    routes: spec.routing && input(u32),
    result: resultParams(spec.result, "f32"),
    m: u32,
    n: u32,
    k: u32,
    tileLines: u32,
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
  p: { routes?: HostPointer; m: HostInt },
  band: HostInt,
  height: IntLike,
): Band {
  const { routes, m } = p;
  if (routes && routing === "groups") {
    const [matrix, firstRow, endRow] = range(3).map((word) => routes.at(band.mul(ROW_TILE_WORDS).add(word)).loadInt());
    return { matrix, firstRow, rows: endRow.sub(firstRow).min(height) };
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

// Launches of users' own kernels, written in the kernel language.

import { Kernel } from "../../compiler/dsl/kernel.js";
import type { PointerParam } from "../../compiler/dsl/params.js";
import { checkDim3, LIMITS } from "../../compiler/ptx/targets.js";
import { checkOptions } from "../../core/check.js";
import { fail, show, within } from "../../core/errors.js";
import type { Device } from "../device.js";
import { checkResident, Resource } from "../memory/resource.js";
import { Tensor } from "../tensor.js";
import { checkStructure, packArguments, splitMapArgument } from "./arguments.js";
import { TensorMap } from "./tensor-map.js";

/** What launch records give as the algorithm. */
export const CUSTOM = "custom";

/** A count, or `[x, y, z]` with any trailing ones left out. */
export type Extent = number | readonly number[];

export interface LaunchOptions {
  /** How many blocks to run. */
  readonly grid: Extent;
}

export function addressFor(device: Device, name: string, value: unknown, written: boolean): number {
  if (!(value instanceof Resource)) fail("INVALID_ARGUMENT", `${name} must be a tensor or buffer, got ${show(value)}`);
  checkResident(name, value, device);
  device.kernels.capture?.use(value.storage, written);
  if (written) value.storage.version++;
  return value.address;
}

export function launchKernel(device: Device, kernel: Kernel, options: LaunchOptions, args: unknown): void {
  if (!(kernel instanceof Kernel)) fail("INVALID_ARGUMENT", `the kernel must come from kernel(), got ${show(kernel)}`);
  const grid = checkDim3("grid", checkOptions("options", options, ["grid"]).grid, LIMITS.grid);
  checkStructure("arguments", kernel.params, args);
  if (grid[0] % kernel.cluster !== 0)
    fail("INVALID_ARGUMENT", `grid.x must be a multiple of the cluster's ${kernel.cluster} blocks, got ${grid[0]}`);
  const loaded = device.kernels.load(kernel);
  const addressOf = (name: string, { type, writable }: PointerParam, value: unknown): number => {
    if (value instanceof Tensor && (value.dtype === "bool" ? "u8" : value.dtype) !== type.name) {
      fail("INVALID_ARGUMENT", `${name} of kernel ${kernel.name} points to ${type.name}, got ${value}`);
    }
    return addressFor(device, name, value, writable);
  };
  const params = packArguments(kernel.layout, args, addressOf, (name, param, value, into) => {
    const { tensor, ...extra } = splitMapArgument(value);
    if (!(tensor instanceof Tensor)) fail("INVALID_ARGUMENT", `${name} must be a tensor, got ${show(tensor)}`);
    addressOf(name, param.pointer, tensor);
    const layout = param.layoutOf(name, tensor, extra);
    into.set(within(name, () => new TensorMap(device, { ...layout, buffer: tensor })).bytes);
  });
  device.kernels.launch(loaded, CUSTOM, { grid, block: loaded.block, sharedBytes: loaded.sharedBytes }, params);
}

// Launches of users' own kernels, written in the kernel language.

import { Kernel } from "../../compiler/dsl/kernel.js";
import type { PointerParam } from "../../compiler/dsl/params.js";
import type { Dim3 } from "../../compiler/ptx/model.js";
import { checkDim3, LIMITS } from "../../compiler/ptx/targets.js";
import { checkOptions } from "../../core/check.js";
import { fail, show, within } from "../../core/errors.js";
import type { Device } from "../device.js";
import { checkResident, Resource } from "../memory/resource.js";
import type { Operation } from "../operator/dispatch.js";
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

export function checkPointer(device: Device, name: string, value: unknown): Resource {
  if (!(value instanceof Resource)) fail("INVALID_ARGUMENT", `${name} must be a tensor or buffer, got ${show(value)}`);
  checkResident(name, value, device);
  return value;
}

export function addressFor(device: Device, name: string, value: unknown, written: boolean): number {
  const { storage, address } = checkPointer(device, name, value);
  device.kernels.capture?.use(storage, written);
  if (written) storage.version++;
  return address;
}

type Arguments = readonly [device: Device, kernel: Kernel, options: LaunchOptions, args: unknown];

function checkLaunch(...[device, kernel, options, args]: Arguments): Dim3 {
  device.checkOpen();
  if (!(kernel instanceof Kernel)) fail("INVALID_ARGUMENT", `the kernel must come from kernel(), got ${show(kernel)}`);
  const grid = checkDim3("grid", checkOptions("options", options, ["grid"]).grid, LIMITS.grid);
  checkStructure("arguments", kernel.params, args);
  if (grid[0] % kernel.cluster !== 0)
    fail("INVALID_ARGUMENT", `grid.x must be a multiple of the cluster's ${kernel.cluster} blocks, got ${grid[0]}`);
  return grid;
}

function launchKernel(...[device, kernel, options, args]: Arguments): void {
  const grid = checkLaunch(device, kernel, options, args);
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

export const LAUNCH: Operation = {
  name: "launch",
  run: (args) => launchKernel(...(args as Arguments)),
  effects(given) {
    const [device, kernel, options, args] = given as Arguments;
    checkLaunch(device, kernel, options, args);
    const written: Resource[] = [];
    const note = (name: string, { writable }: PointerParam, value: unknown): number => {
      const resource = checkPointer(device, name, value);
      if (writable) written.push(resource);
      return 0;
    };
    packArguments(kernel.layout, args, note, (name, map, value) =>
      note(name, map.pointer, splitMapArgument(value).tensor),
    );
    return { result: undefined, written };
  },
};

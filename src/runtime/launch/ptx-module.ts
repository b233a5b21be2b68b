// Users' own PTX text, and launches of its entries.

import type { Launcher, LaunchShape } from "../../backends/backend.js";
import { staticSharedBytes } from "../../compiler/ptx/analysis.js";
import {
  byteSize,
  type Dim3,
  type Entry,
  type Module,
  packVariables,
  type Variable,
} from "../../compiler/ptx/model.js";
import { normalizePtx, parsePtx } from "../../compiler/ptx/parser.js";
import { archOf, checkDim3, LIMITS } from "../../compiler/ptx/targets.js";
import { limitArguments } from "../../core/arity.js";
import { checkInteger, checkOptions, checkString } from "../../core/check.js";
import { lazy } from "../../core/collections.js";
import { fail, show } from "../../core/errors.js";
import { formatBytes, product } from "../../core/integers.js";
import { TENSOR_MAP_ALIGNMENT } from "../../core/tensor-map.js";
import type { Device } from "../device.js";
import { checkBytes, type DeviceBuffer } from "../memory/buffer.js";
import { Resource } from "../memory/resource.js";
import { dispatch, type Operation } from "../operator/dispatch.js";
import type { Tensor } from "../tensor.js";
import { writeAddress, writeScalar } from "./arguments.js";
import { addressFor, CUSTOM, checkPointer, type Extent, type LaunchOptions } from "./custom-launch.js";
import { TensorMap } from "./tensor-map.js";

export interface RawLaunchOptions extends LaunchOptions {
  readonly block: Extent;
  /** Dynamic shared memory. Default 0. */
  readonly sharedBytes?: number;
}

/** A tensor or buffer passes its address, a number is converted to the declared type, and a typed array passes its bytes. */
export type RawArgument = Tensor | DeviceBuffer | TensorMap | number | bigint | ArrayBufferView;

type Arguments = readonly [options: RawLaunchOptions, args: readonly RawArgument[]];

/** An entry of a PTX module. */
export class PtxKernel {
  private readonly staticSharedBytes: number;
  private readonly operation: Operation;

  /** @internal */
  constructor(
    private readonly device: Device,
    module: Module,
    private readonly entry: Entry,
    ptx: string,
    launcher: () => Launcher,
  ) {
    this.staticSharedBytes = staticSharedBytes(module, entry);
    this.operation = {
      name: `launch of ${entry.name}`,
      run: ([options, args]: Arguments) =>
        device.kernels.launch(
          { name: entry.name, ptx, launcher },
          CUSTOM,
          this.checkLaunch(options, args),
          this.pack(args),
        ),
      effects: ([options, args]: Arguments) => {
        this.checkLaunch(options, args);
        // PTX does not say which pointers a kernel writes through.
        const pointers = args
          .map((it) => (it instanceof TensorMap ? it.buffer : it))
          .filter((it) => it instanceof Resource);
        return { result: undefined, written: pointers.map((it) => checkPointer(device, "an argument", it)) };
      },
    };
  }

  /** `args` has one item for each `.param` of the entry. */
  launch(options: RawLaunchOptions, args: readonly RawArgument[] = []): void {
    dispatch(this.operation, [options, args]);
  }

  private checkLaunch(options: RawLaunchOptions, args: readonly RawArgument[]): LaunchShape {
    const { length } = this.entry.params;
    this.device.checkOpen();
    checkOptions("options", options, ["grid", "block", "sharedBytes"]);
    const grid = checkDim3("grid", options.grid, LIMITS.grid);
    const shape = {
      grid,
      block: this.checkBlock(options.block),
      sharedBytes: this.checkShared(options.sharedBytes ?? 0),
    };
    if (Array.isArray(args) && args.length === length) return shape;
    const got = Array.isArray(args) ? args.length : show(args);
    return fail("INVALID_ARGUMENT", `the entry takes an array of ${length} arguments, got ${got}`);
  }

  private checkBlock(extent: Extent): Dim3 {
    const block = checkDim3("block", extent, LIMITS.block);
    const { reqntid, maxntid = [LIMITS.threads] } = this.entry.directives;
    checkInteger("the number of threads in a block", product(block), 1, Math.min(product(maxntid), LIMITS.threads));
    if (reqntid && block.some((size, axis) => size !== (reqntid[axis] ?? 1))) {
      fail("INVALID_ARGUMENT", `block must be ${show(reqntid)}, as the entry's .reqntid says, got ${show(block)}`);
    }
    return block;
  }

  private checkShared(bytes: number): number {
    const { name, sharedBytes: limit } = this.device.backend.hardware.target;
    if (checkInteger("sharedBytes", bytes, 0) + this.staticSharedBytes <= limit) return bytes;
    return fail(
      "INVALID_ARGUMENT",
      `sharedBytes (${bytes}) and the static shared memory (${this.staticSharedBytes}) exceed the ${formatBytes(limit)} of a block on ${name}`,
    );
  }

  private pack(args: readonly RawArgument[]): Uint8Array {
    const { params } = this.entry;
    const { offsets, bytes } = packVariables(params);
    const packed = new Uint8Array(bytes);
    for (const [i, param] of params.entries())
      this.packOne(packed, offsets[i], `argument ${i} (${param.name})`, param, args[i]);
    return packed;
  }

  private packOne(packed: Uint8Array, offset: number, name: string, param: Variable, value: RawArgument): void {
    const size = byteSize(param);
    const view = new DataView(packed.buffer);
    const mismatch = (got: string): never =>
      fail(
        "INVALID_ARGUMENT",
        `${name} is .${param.type}${param.count === undefined ? "" : `[${param.count}]`}, ${size} bytes, but got ${got}`,
      );
    if (value instanceof Resource) {
      if (size !== 8 || param.type === "f64") mismatch(`a ${value}, which passes a 64-bit address`);
      writeAddress(view, offset, addressFor(this.device, name, value, true));
    } else if (value instanceof TensorMap) {
      if (size !== value.bytes.length || offset % TENSOR_MAP_ALIGNMENT !== 0)
        mismatch(`a tensor map, which takes a .param .align ${TENSOR_MAP_ALIGNMENT} .b8 of ${value.bytes.length}`);
      addressFor(this.device, `the buffer of ${name}`, value.buffer, true);
      packed.set(value.bytes, offset);
    } else if (ArrayBuffer.isView(value)) {
      if (value.byteLength !== size) mismatch(`a typed array of ${value.byteLength}`);
      packed.set(checkBytes(name, value), offset);
    } else if (param.count !== undefined) mismatch(`${show(value)}; pass a typed array`);
    // Compilers declare a C `int` as .u32, so either sign is taken.
    else writeScalar(view, offset, name, { name: param.type, bits: 8 * size, kind: "either" }, value);
  }
}

limitArguments(PtxKernel, { launch: 2 });

function checkParamBytes({ name, params }: Entry): void {
  if (packVariables(params).bytes > LIMITS.paramBytes)
    fail("UNSUPPORTED", `${name} has more than ${LIMITS.paramBytes} bytes of parameters`);
}

/** PTX text, compiled for one device. */
export class PtxModule {
  private readonly ptx: string;
  private readonly module: Module;
  private readonly launcherOf: (entry: string) => Launcher;

  /** @internal */
  constructor(
    private readonly device: Device,
    text: string,
  ) {
    this.ptx = normalizePtx(checkString("the PTX", text));
    const { backend } = device;
    // A driver knows more of PTX than the parser does, so on a GPU the bodies are left to it.
    this.module = parsePtx(this.ptx, { bodies: backend.kind !== "cuda" });
    const wanted = this.module.target;
    const { name, arch } = backend.hardware.target;
    // A GPU's driver judges the target itself, and the CPU runs any.
    const fits = wanted.endsWith("a") ? archOf(wanted) === arch : archOf(wanted) <= arch;
    if (backend.kind === "emulator" && !fits) fail("UNSUPPORTED", `PTX for ${wanted} does not run on ${name}`);
    for (const entry of this.module.entries) {
      if (staticSharedBytes(this.module, entry) > LIMITS.staticSharedBytes)
        fail("INVALID_PTX", `${entry.name} has more than 48 KiB of static shared memory`);
      // On a GPU one such entry must not keep the others from running.
      if (backend.kind !== "cuda") checkParamBytes(entry);
    }
    this.launcherOf = backend.load(this.ptx);
  }

  kernel(name: string): PtxKernel {
    const { entries } = this.module;
    const entry = entries.find((candidate) => candidate.name === name);
    if (!entry)
      fail(
        "INVALID_ARGUMENT",
        `kernel: the module has no entry ${show(name)}; it has ${show(entries.map((it) => it.name))}`,
      );
    checkParamBytes(entry);
    return new PtxKernel(
      this.device,
      this.module,
      entry,
      this.ptx,
      lazy(() => this.launcherOf(name)),
    );
  }
}

limitArguments(PtxModule, { kernel: 1 });

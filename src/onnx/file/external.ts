// The tensors that a model keeps in other files. The model chooses their paths, so none may leave its folder.
import { realpath } from "node:fs/promises";
import { dirname, join, posix, sep, win32 } from "node:path";
import { obtaining } from "../../backends/system.js";
import { remember } from "../../core/collections.js";
import { fail, show, withinAsync } from "../../core/errors.js";
import { product } from "../../core/integers.js";
import { onFile, readExactly } from "../../io/files.js";
import { bitsOf, bytesOf, packedBytes, widen } from "../element-types.js";
import type { ExternalTensor, StoredTensor } from "../model.js";
import { withRegularFile } from "./source.js";

/** Tensors stream through a buffer of this size, so loading never holds a second copy of the weights. */
const BUFFER_BYTES = 4 * 2 ** 20;
/** Tied weights may share their bytes, but a small file must not be able to fill the device. */
const MAX_REREADS = 16;

/** The caller's own sources, by location. A string is a path, which is trusted. */
export type GivenData = ReadonlyMap<string, Uint8Array | Blob | string>;

interface Source {
  readonly size: number;
  /** The bytes last until the next read. */
  read(start: number, length: number): Promise<Uint8Array>;
}

export const normalLocation = (location: string): string => posix.normalize(location.replaceAll("\\", "/"));

export class ExternalData {
  private readonly paths = new Map<string, Promise<string>>();
  private readonly bytesRead = new Map<string, number>();
  private buffer: Uint8Array | undefined;

  constructor(
    /** Undefined if the model came as bytes. */
    private readonly modelPath: string | undefined,
    private readonly given: GivenData = new Map(),
  ) {}

  /** Checks that the file holds the tensor, and then gives `write` its bytes, widened and in order. */
  stream(tensor: ExternalTensor, write: (piece: Uint8Array) => void): Promise<void> {
    const { type, shape, offset } = tensor;
    const location = normalLocation(tensor.location);
    const count = product(shape);
    const length = packedBytes(type, count);
    const copy = async ({ size, read }: Source): Promise<void> => {
      if (offset + length > size) fail("INVALID_FILE", `it has ${size} bytes, but a tensor ends at ${offset + length}`);
      const total = (this.bytesRead.get(location) ?? 0) + length;
      if (total > MAX_REREADS * size) fail("INVALID_FILE", `its tensors overlap more than ${MAX_REREADS} times over`);
      this.bytesRead.set(location, total);
      const step = (8 * BUFFER_BYTES) / bitsOf(type);
      for (let done = 0; done < count; done += step) {
        const elements = Math.min(step, count - done);
        write(widen(type, await read(offset + packedBytes(type, done), packedBytes(type, elements)), elements));
      }
    };
    return withinAsync(`the external data ${show(tensor.location)}`, () => this.open(location, copy));
  }

  async read(tensor: ExternalTensor): Promise<StoredTensor> {
    const pieces: Uint8Array[] = [];
    await this.stream(tensor, (piece) => pieces.push(obtaining("a tensor", () => piece.slice())));
    return {
      type: tensor.type,
      shape: tensor.shape,
      bytes: bytesOf(obtaining("a tensor", () => Buffer.concat(pieces))),
    };
  }

  private async open(location: string, use: (source: Source) => Promise<void>): Promise<void> {
    const given = this.given.get(location);
    if (given instanceof Uint8Array)
      return use({ size: given.length, read: async (start, length) => given.subarray(start, start + length) });
    if (given instanceof Blob) {
      const read: Source["read"] = async (at, length) =>
        new Uint8Array(await given.slice(at, at + length).arrayBuffer());
      return use({ size: given.size, read });
    }
    this.buffer ??= new Uint8Array(BUFFER_BYTES);
    const { buffer } = this;
    return onFile(given ?? location, async () =>
      withRegularFile(given ?? (await remember(this.paths, location, () => this.resolve(location))), (file, size) =>
        use({ size, read: (start, length) => readExactly(file, buffer.subarray(0, length), start) }),
      ),
    );
  }

  private async resolve(location: string): Promise<string> {
    const { modelPath } = this;
    const refuse = (): never => fail("INVALID_FILE", "it lies outside the model's folder");
    if (win32.parse(location).root || location.split("/")[0] === "..") refuse();
    if (modelPath === undefined)
      return fail(
        "INVALID_FILE",
        "a model that comes as bytes has no folder; pass the data in the option externalData",
      );
    const folder = await realpath(dirname(modelPath));
    const path = await realpath(join(folder, location));
    // In Hugging Face's cache the model and its data are both links, to files that lie side by side elsewhere.
    const isInside = path.startsWith(join(folder, sep)) || dirname(path) === dirname(await realpath(modelPath));
    return isInside ? path : refuse();
  }
}

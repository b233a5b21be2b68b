import { publicFunction } from "../core/arity.js";
import { checkString } from "../core/check.js";
import { fail, show } from "../core/errors.js";
import type { Device } from "../runtime/device.js";
import type { Tensor } from "../runtime/tensor.js";
import { withFile } from "./files.js";
import { GGUF_DTYPES, type GgufEntry, type GgufHeader, type GgufMetadata, readGgufHeader } from "./gguf-header.js";
import { checkLoadArguments, type LoadOptions, loadTensors, type StoredTensor } from "./load-tensors.js";

export interface Gguf {
  readonly tensors: Map<string, Tensor>;
  readonly metadata: GgufMetadata;
}

type Part = GgufHeader & { readonly path: string };

const readPart = async (path: string): Promise<Part> => ({
  path,
  ...(await withFile(path, "r", (file) => readGgufHeader(path, file))),
});

/** A model that is split has its metadata in the first part, and the others are found by their names. */
async function readParts(path: string): Promise<Part[]> {
  const parts = [await readPart(path)];
  const count = parts[0].metadata["split.count"];
  if (typeof count !== "number" || count <= 1) return parts;
  const numbered = (part: number): string =>
    `-${String(part).padStart(5, "0")}-of-${String(count).padStart(5, "0")}.gguf`;
  if (!path.endsWith(numbered(1)))
    fail("INVALID_FILE", `${path}: it is one of ${count} parts; pass the one whose name ends in ${numbered(1)}`);
  while (parts.length < count)
    parts.push({ ...(await readPart(path.slice(0, -numbered(1).length) + numbered(parts.length + 1))), metadata: {} });
  return parts;
}

function toStored(path: string, { dtype, type, ...entry }: GgufEntry): StoredTensor {
  if (dtype) return { ...entry, dtype };
  return fail(
    "UNSUPPORTED",
    `${path}: the tensor ${show(entry.name)} has the type ${type}, and must have one of ${GGUF_DTYPES.join(", ")}`,
  );
}

/**
 * Loads a GGUF file onto a device, or all the parts of a split model, given the first. Quantized tensors stay as they
 * are stored, and shapes list the outermost axis first. On an error nothing stays allocated.
 *
 * @example
 * const { tensors, metadata } = await loadGguf(device, "model-q4_k_m.gguf");
 */
export const loadGguf = publicFunction(
  "loadGguf",
  3,
  async (device: Device, path: string, options: LoadOptions = {}): Promise<Gguf> => {
    const filter = checkLoadArguments(device, options);
    // Every header is checked before anything is allocated.
    const parts = await readParts(checkString("path", path));
    const seen = new Set<string>();
    const files = parts.map(({ path, entries }) => {
      for (const { name } of entries) {
        if (seen.has(name)) fail("INVALID_FILE", `${path}: there are two tensors named ${show(name)}`);
        seen.add(name);
      }
      return { path, entries: entries.filter(({ name }) => filter(name)).map((entry) => toStored(path, entry)) };
    });
    return { tensors: await loadTensors(device, files), metadata: parts[0].metadata };
  },
);

// From a path, or the bytes of a file, to a model.
import { fail, withinAsync } from "../../core/errors.js";
import type { OnnxModel } from "../model.js";
import { decodeModel } from "./decode.js";
import type { ExternalData } from "./external.js";
import { Linker } from "./link.js";
import { checkNotMistaken, readModelFile } from "./source.js";
import { ValueReader } from "./values.js";

async function parse(bytes: Uint8Array, external: ExternalData): Promise<OnnxModel> {
  checkNotMistaken(bytes);
  const proto = await decodeModel(bytes);
  if (!proto.graph) fail("INVALID_FILE", "it is damaged, or is no ONNX model: it has no graph");
  if (!proto.graph.outputs) fail("INVALID_FILE", "the graph has no outputs");
  const values = new ValueReader();
  const linker = new Linker(proto, values);
  const graph = linker.graph(proto.graph);
  for (const { attributes, name, tensor } of linker.pending) attributes.set(name, await external.read(tensor));
  const outputNames = proto.graph.outputs.map(({ name = "" }) => name);
  return { graph, outputNames, constants: linker.constants, unsupported: values.unsupported };
}

/** Weights in other files are not read yet. */
export function readModel(source: string | Uint8Array, external: ExternalData): Promise<OnnxModel> {
  if (typeof source !== "string") return parse(source, external);
  return withinAsync(source, async () => parse(await readModelFile(source), external));
}

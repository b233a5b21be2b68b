// Every ONNX operator that can be translated, by name.
import { fail } from "../../core/errors.js";
import type { Translation } from "../call.js";
import type { OnnxNode } from "../model.js";
import * as tables from "./tables.js";

const ENTRIES = Object.values(tables).flatMap((table) => Object.entries(table));

export const TRANSLATIONS: ReadonlyMap<string, Translation> = new Map(ENTRIES);
if (TRANSLATIONS.size < ENTRIES.length) throw new RangeError("an ONNX operator is translated in two tables");

export function translationOf({ operator }: OnnxNode): Translation {
  return TRANSLATIONS.get(operator) ?? fail("UNSUPPORTED", `the operator ${operator} is not supported`);
}

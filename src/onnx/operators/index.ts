// Every ONNX operator that can be translated, by name.
import { fail } from "../../core/errors.js";
import type { Translation } from "../call.js";
import type { OnnxNode } from "../model.js";
import * as tables from "./tables.js";

export const TRANSLATIONS: ReadonlyMap<string, Translation> = new Map(Object.values(tables).flatMap(Object.entries));

export function translationOf({ operator }: OnnxNode): Translation {
  return TRANSLATIONS.get(operator) ?? fail("UNSUPPORTED", `the operator ${operator} is not supported`);
}

// Every operator's definition, for the command line and the tests. Importing this loads all the families.
import "./registry.js";
// These only serve ONNX, and have no public function. They are listed and checked like the others.
import "./elementwise/bit-cast.js";
import "./sampling/uniform.js";
import "./shaping/resolve-indices.js";
import { LOADED_OPERATORS, type Operator } from "../runtime/operator/define.js";

export const OPERATORS: ReadonlyMap<string, Operator> = LOADED_OPERATORS;

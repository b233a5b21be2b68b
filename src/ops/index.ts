// Every operator's definition, for the command line and the tests. Importing this loads all the families.
import "./registry.js";
import { LOADED_OPERATORS, type Operator } from "../runtime/operator/define.js";

export const OPERATORS: ReadonlyMap<string, Operator> = LOADED_OPERATORS;

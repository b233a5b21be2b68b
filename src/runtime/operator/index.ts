// What the file of an operator needs.
export type { Planner } from "../plan/planner.js";
export { checkView, checkWeight, View } from "../plan/view.js";
export type { Tensor } from "../tensor.js";
export { defineOperator } from "./define.js";
export type { Definition, Planned, Workload } from "./definition.js";
export type { Results } from "./results.js";

// Formulas that several families use as steps of their plans.
import { applyActivation } from "../activation.js";
import type { MapFormula } from "./index.js";

export const MUL: MapFormula = { name: "mul", apply: ([a, b]) => a.mul(b) };

export const SWIGLU: MapFormula = { name: "swiglu", apply: ([gate, up]) => applyActivation("silu", gate).mul(up) };

import { checkChoice } from "../../core/check.js";
import { WORKLOADS } from "../problems/index.js";

export const SUITES = [...new Set(WORKLOADS.flatMap(({ suite }) => suite ?? []))].sort();
export const DEFAULT_SUITES = ["products", "resnet50"];

/** The calls of a suite, at the sizes that suit one kind of device. */
export function callsOfSuite(name: string, kind: "gpu" | "cpu"): string[] {
  checkChoice("--suite", name, SUITES);
  return WORKLOADS.filter(({ suite, on = kind }) => suite === name && on === kind).map(({ call }) => call);
}

// The text that a tuning record is filed under. Calls that differ only in ways that barely bear on speed share one.
import { isPlainObject, show } from "../../core/errors.js";
import { isDense, showShape } from "../../core/shapes.js";
import { BufferArgument, MAX_ALIGNMENT, View } from "../plan/view.js";

/** Where a result goes, and what is fused onto its way there. */
const EPILOGUE_OPTIONS = ["out", "bias", "batchNorm", "residual", "addend", "activation", "alpha", "beta", "eps"];
const DEFAULTS: Readonly<Record<string, string>> = {
  stride: "1",
  padding: "0",
  dilation: "1",
  groups: "1",
  algorithm: '"auto"',
};

function nameView(view: View): string {
  const { alignment } = view.origin;
  const isChannelsLast = view.rank >= 3 && isDense(view, "channels-last");
  const layout = isDense(view, "contiguous")
    ? ""
    : isChannelsLast
      ? " channels-last"
      : ` strides ${showShape(view.strides)}`;
  return `${view}${layout}${alignment < MAX_ALIGNMENT ? ` aligned to ${alignment}` : ""}`;
}

function nameValue(value: unknown): string {
  if (value instanceof View) return nameView(value);
  if (value instanceof BufferArgument) return "buffer";
  if (Array.isArray(value)) {
    // A per-axis option means the same as one number and as a list of equal ones.
    const isUniform = typeof value[0] === "number" && value.every((item) => item === value[0]);
    return isUniform ? String(value[0]) : `[${value.map(nameValue).join(", ")}]`;
  }
  if (value instanceof Map) return nameValue(Object.fromEntries(value));
  if (!isPlainObject(value)) return value === undefined ? "" : show(value);
  const entries = Object.keys(value)
    .sort()
    .map((key) => [key, nameValue(value[key])])
    .filter(([key, text]) => text !== "" && text !== DEFAULTS[key] && !EPILOGUE_OPTIONS.includes(key));
  return entries.length > 0 ? `{ ${entries.map((entry) => entry.join(": ")).join(", ")} }` : "";
}

/** Such as `conv(f32[1, 3, 224, 224], f32[64, 3, 7, 7], { padding: 3, stride: 2 })`. */
export function nameProblem(operator: string, args: readonly unknown[]): string {
  return `${operator}(${args.map(nameValue).filter(Boolean).join(", ")})`;
}

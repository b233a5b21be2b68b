// References for the activations and the fused options.
import fc from "fast-check";

/** The normal distribution function, from a series of positive terms. */
function phi(x) {
  if (Math.abs(x) > 9) return x > 0 ? 1 : 0;
  let sum = 0;
  for (let n = 1, term = x; sum + term !== sum && n < 1000; n += 2, term *= (x * x) / n) sum += term;
  return 0.5 + (sum * Math.exp((-x * x) / 2)) / Math.sqrt(2 * Math.PI);
}

export const ACTIVATIONS = {
  relu: (x) => Math.max(x, 0),
  relu6: (x) => Math.min(Math.max(x, 0), 6),
  gelu: (x) => x * phi(x),
  "gelu-tanh": (x) => 0.5 * x * (1 + Math.tanh(Math.sqrt(2 / Math.PI) * (x + 0.044715 * x ** 3))),
  silu: (x) => x / (1 + Math.exp(-x)),
  sigmoid: (x) => 1 / (1 + Math.exp(-x)),
  tanh: Math.tanh,
  hardswish: (x) => (x * Math.min(Math.max(x + 3, 0), 6)) / 6,
};

export const maybe = (arbitrary) => fc.option(arbitrary, { nil: undefined, freq: 2 });
export const activation = maybe(fc.constantFrom(...Object.keys(ACTIVATIONS)));
export const activated = (name, x) => (name ? ACTIVATIONS[name](x) : x);

/** Which of a stage's options to pass. */
export const stage = fc.record({
  bias: fc.boolean(),
  norm: fc.constantFrom("none", "folded", "statistics", "affine"),
  wide: fc.boolean(),
  activation,
});

/** Random `options` for a drawn stage, and `apply(sum, channel, residual)`, which does what they ask. */
export function sampleStage(sample, { bias, norm, wide, activation: name }, channels, dtype) {
  const draw = (shape) => sample([channels], wide ? "f32" : dtype, "offset", shape);
  const offset = draw();
  const mean = draw();
  const variance = draw((u) => 1.25 + u);
  const scale = draw();
  const shift = draw();
  const eps = 0.01;
  const statistics = { mean: mean.tensor, variance: variance.tensor, eps };
  const batchNorm = {
    folded: { scale: scale.tensor, shift: shift.tensor },
    statistics,
    affine: { ...statistics, weight: scale.tensor, bias: shift.tensor },
  }[norm];
  const apply = (sum, channel, residual = 0) => {
    const of = ({ dense }) => dense.values[channel];
    let value = sum + (bias ? of(offset) : 0);
    if (norm === "statistics" || norm === "affine") value = (value - of(mean)) / Math.sqrt(of(variance) + eps);
    if (norm === "folded" || norm === "affine") value = value * of(scale) + of(shift);
    return activated(name, value + residual);
  };
  return { options: { bias: bias ? offset.tensor : undefined, batchNorm, activation: name }, apply };
}

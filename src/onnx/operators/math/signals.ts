// Fourier transforms, and the tables that go with them.

import { checkInteger, checkNumber } from "../../../core/check.js";
import { fail } from "../../../core/errors.js";
import { showShape } from "../../../core/shapes.js";
import { mul } from "../../../ops/elementwise/binary.js";
import { unary } from "../../../ops/elementwise/unary.js";
import { concat } from "../../../ops/shaping/concat.js";
import { dft, stft } from "../../../ops/signal/dft.js";
import type { Tensor } from "../../../runtime/tensor.js";
import type { Call, Translation, Translations } from "../../call.js";
import type { Operand } from "../../operand.js";
import { tabulate } from "../common/host.js";
import { integerOf, optionalInteger, typeAttribute } from "../common/inputs.js";
import { converted } from "./casts.js";

/** The host writes tables element by element, so a file must not be able to ask for a vast one. */
const MAX_TABLE_ELEMENTS = 2 ** 24;

/** A translation that fills a tensor of `output_datatype` on the host. */
function tabulating(attributes: readonly string[], make: (call: Call) => Operand): Translation {
  return {
    attributes: [...attributes, "output_datatype"],
    check: (node) => typeAttribute(node, "output_datatype", "f32"),
    lower: (call) => converted(call, make(call), typeAttribute(call, "output_datatype", "f32")),
  };
}

/** A window that is a sum of cosines, of which the i-th has i periods. */
function cosineWindow(coefficientsOf: (call: Call) => readonly number[], attributes: string[] = []): Translation {
  return tabulating(["periodic", ...attributes], (call) => {
    const size = checkInteger("size", integerOf(call, 0), 0, MAX_TABLE_ELEMENTS);
    const step = (2 * Math.PI) / (call.flag("periodic", true) ? size : size - 1);
    const coefficients = coefficientsOf(call);
    return tabulate(call, "f64", [size], (n) =>
      coefficients.reduce((sum, it, i) => sum + it * Math.cos(i * n * step), 0),
    );
  });
}

function hammingCoefficients(call: Call): number[] {
  const alpha = call.opset < 29 ? 25 / 46 : 0.54;
  return [call.float("alpha", alpha), -call.float("beta", 1 - alpha)];
}

/** Triangles whose corners are evenly spaced on the mel scale, and rounded down to whole bins. */
function melWeights(call: Call): Operand {
  const length = checkInteger("dft_length", integerOf(call, 1), 0, MAX_TABLE_ELEMENTS);
  const bins = Math.floor(length / 2) + 1;
  const bands = checkInteger("num_mel_bins", integerOf(call, 0), 0, Math.floor(MAX_TABLE_ELEMENTS / bins));
  const rate = checkInteger("sample_rate", integerOf(call, 2), 1);
  const lowest = checkNumber("lower_edge_hertz", call.number(3), 0);
  const highest = checkNumber("upper_edge_hertz", call.number(4), lowest);
  const binOf = (hertz: number): number => Math.floor(((length + 1) * hertz) / rate);
  if (binOf(highest) >= bins) fail("INVALID_ARGUMENT", `upper_edge_hertz is ${highest}, past the last bin`);
  // The scale's constant factor cancels out.
  const [low, high] = [lowest, highest].map((hertz) => Math.log1p(hertz / 700));
  const corners = Array.from({ length: bands + 2 }, (_, i) =>
    binOf(700 * Math.expm1(low + (i * (high - low)) / (bands + 2))),
  );
  return tabulate(call, "f64", [bins, bands], (i) => {
    const bin = Math.floor(i / bands);
    const peak = corners[(i % bands) + 1];
    const foot = corners[(i % bands) + (bin < peak ? 0 : 2)];
    return bin === peak ? 1 : Math.max(1 - Math.abs((bin - peak) / (foot - peak)), 0);
  });
}

/**
 * The first bin of a real signal is real. Where it is negative, PyTorch gives it the phase π, but the `atan2` that PyTorch
 * exports gives −π unless the imaginary part is above zero. onnxruntime's rounding errors put it there, and vocoders such
 * as Kokoro's count on that. So it is raised by far less than a rounding error.
 */
function withPositivePhase(spectra: Tensor): Tensor {
  const first = spectra.slice(2, 0, 1).slice(3, 0, 1);
  return concat([concat([first, mul(unary(first, "abs"), 2 ** -60)], { axis: 3 }), spectra.slice(2, 1)], { axis: 2 });
}

function transform(call: Call): Tensor {
  const x = call.tensor(0);
  const axis = optionalInteger(call, 2) ?? call.int("axis", call.opset < 20 ? 1 : -2);
  // transformers.js 3 leaves out the last axis of a batch of real signals, which its onnxruntime lets pass.
  const isBare = x.shape.length === 2 && Math.abs(axis) === 1;
  return dft(isBare ? x.reshape([...x.shape, 1]) : x, {
    axis: isBare ? 1 : axis,
    length: optionalInteger(call, 1),
    inverse: call.flag("inverse"),
    oneSided: call.flag("onesided"),
  });
}

function shortTimeTransform(call: Call): Tensor {
  const given = call.tensor(0);
  // PyTorch's exporters leave out the last axis of a real signal, which onnxruntime lets pass.
  const signal = given.shape.length === 2 ? given.reshape([...given.shape, 1]) : given;
  if (signal.shape.length !== 3)
    fail("INVALID_SHAPE", `signal must be [batch, samples, 1 or 2], got ${showShape(given.shape)}`);
  const window = call.optionalTensor(2);
  const frameLength = optionalInteger(call, 3) ?? (window ? undefined : signal.shape[1]);
  const isOneSided = call.flag("onesided", true);
  const isComplex = signal.shape[2] === 2;
  const spectra = stft(signal, { hop: integerOf(call, 1), window, frameLength, oneSided: isOneSided && !isComplex });
  if (!isComplex) return withPositivePhase(spectra);
  // A complex signal's spectrum is not symmetric, so this loses half of it. It is what `onesided` asks for.
  return isOneSided ? spectra.slice(2, 0, Math.floor(spectra.shape[2] / 2) + 1) : spectra;
}

export const SIGNALS: Translations = {
  DFT: { attributes: ["axis", "inverse", "onesided"], lower: transform },
  STFT: { attributes: ["onesided"], lower: shortTimeTransform },
  HannWindow: cosineWindow(() => [0.5, -0.5]),
  HammingWindow: cosineWindow(hammingCoefficients, ["alpha", "beta"]),
  BlackmanWindow: cosineWindow(() => [0.42, -0.5, 0.08]),
  MelWeightMatrix: tabulating([], melWeights),
};

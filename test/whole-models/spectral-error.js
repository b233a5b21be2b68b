// Compares two sounds by their spectrograms, which leave out the phase.
import { range } from "#internal/core";

const WINDOW = 256;
const HANN = range(WINDOW).map((i) => Math.sin((Math.PI * i) / WINDOW) ** 2);
const COSINES = range(WINDOW).map((i) => Math.cos((2 * Math.PI * i) / WINDOW));

function magnitude(samples, start, bin) {
  let real = 0;
  let imaginary = 0;
  for (let i = 0; i < WINDOW; i++) {
    const sample = HANN[i] * (samples[start + i] ?? 0);
    real += sample * COSINES[(bin * i) % WINDOW];
    imaginary += sample * COSINES[(bin * i + WINDOW / 4) % WINDOW];
  }
  return Math.hypot(real, imaginary);
}

/** The spectral convergence: the norm of the difference of the magnitudes, over the norm of those that are wanted. */
export function spectralError(got, want) {
  if (got.type !== want.type || `${got.dims}` !== `${want.dims}`) return Infinity;
  let error = 0;
  let energy = 0;
  for (let start = 0; start < want.data.length; start += WINDOW / 2) {
    for (let bin = 0; bin <= WINDOW / 2; bin++) {
      const wanted = magnitude(want.data, start, bin);
      error += (magnitude(got.data, start, bin) - wanted) ** 2;
      energy += wanted ** 2;
    }
  }
  return Math.sqrt(error / energy);
}

/** The root mean square of each bin over time. */
function meanSpectrum({ data }) {
  const starts = range(Math.ceil(data.length / (WINDOW / 2))).map((i) => (i * WINDOW) / 2);
  return range(WINDOW / 2 + 1).map(
    (bin) => Math.hypot(...starts.map((start) => magnitude(data, start, bin))) / Math.sqrt(starts.length),
  );
}

/** Sounds whose lengths differ, by up to a twentieth, cannot be aligned. Only their mean spectra are compared then. */
export function unalignedError(got, want) {
  const ratio = got.data.length / want.data.length;
  if (ratio === 1 || Math.abs(ratio - 1) > 0.05) return spectralError(got, want);
  const [ours, wanted] = [got, want].map(meanSpectrum);
  return Math.hypot(...ours.map((it, bin) => it - wanted[bin])) / Math.hypot(...wanted);
}

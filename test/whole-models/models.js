// The full-size models that export.py writes, and what to feed them.
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { range } from "#internal/core";
import { feed, picture, rowError, sentences, tokens } from "../support/onnx-models.js";
import { ROOT } from "../support/tools.js";
import { spectralError, unalignedError } from "./spectral-error.js";

const FOLDER = join(ROOT, ".tools/onnx-models");

const floats = (dims, values) => feed("float32", dims, (_, i) => values[i]);

const images = {
  feeds: (batch, height = 224, width = 224) => ({ pixel_values: picture([batch, 3, height, width]) }),
  checked: [[1], [3], [2]],
  timed: [[1]],
};

const imagesOfAnySize = { ...images, checked: [[1], [3], [2, 161, 200]] };

const text = {
  feeds: sentences,
  checked: [
    [1, 16],
    [16, 128],
    [3, 37],
    [2, 1],
  ],
  timed: [
    [1, 16],
    [16, 128],
  ],
  newLength: (i) => [1, 17 + i],
};

const audio = {
  feeds: (batch) => ({ input_features: picture([batch, 80, 3000]) }),
  checked: [[1], [2], [3]],
  timed: [[1]],
};

const CACHE_SLOTS = range(6).flatMap((layer) => [`${layer}.key`, `${layer}.value`]);

/** Prompts are padded on the left, by one more token in each row. */
const generation = {
  feeds(batch, length, past) {
    const cache = picture([batch, 12, past, 64]);
    return {
      input_ids: tokens([batch, length], past, 50000 + past),
      attention_mask: feed("int64", [batch, past + length], ([row, at]) => Number(at >= row)),
      position_ids: feed("int64", [batch, length], ([row, at]) => Math.max(past + at - row, 0)),
      ...Object.fromEntries(CACHE_SLOTS.map((slot) => [`past_key_values.${slot}`, cache])),
    };
  },
  carried: ({ position_ids, attention_mask }, outputs) =>
    attention_mask.dims[1] > position_ids.dims[1] &&
    Object.fromEntries(CACHE_SLOTS.map((slot) => [`past_key_values.${slot}`, outputs[`present.${slot}`]])),
  checked: [
    [1, 12, 0],
    [1, 1, 12],
    [1, 1, 13],
    [1, 1, 14],
    [3, 7, 0],
    [3, 1, 7],
    [3, 4, 8],
  ],
  timed: [
    [1, 32, 0],
    [1, 1, 64],
  ],
  newLength: (i) => [1, 1, 65 + i],
};

const speech = { checked: [[21], [48], [9]], timed: [[48]], newLength: (i) => [49 + i] };

/** A blank follows each phoneme. With both noise scales at zero, the random numbers have no effect. */
const piper = {
  ...speech,
  feeds(length) {
    const input = tokens([1, length], 14, 39);
    input.data = input.data.map((id, i) => (i === 0 ? 1n : i === length - 1 ? 2n : id * BigInt(1 - (i % 2))));
    return { input, input_lengths: feed("int64", [1], () => length), scales: floats([3], [0, 1, 0]) };
  },
};

/** "Hello, world." in Kokoro's phonemes, with the space after it. */
const GREETING = [50, 83, 54, 156, 57, 135, 3, 16, 65, 156, 87, 158, 54, 46, 4, 16];
const STYLE_BYTES = 1024;

/** These exports draw no random numbers. A voice has a style for each length, and a made-up one gives only noise. */
const kokoro = {
  ...speech,
  checked: [[17], [33], [8]],
  feeds(length) {
    const voice = readFileSync(join(FOLDER, "kokoro-voice.bin")).subarray((length - 2) * STYLE_BYTES);
    return {
      input_ids: feed("int64", [1, length], (_, i) => (i % (length - 1) ? GREETING[(i - 1) % GREETING.length] : 0)),
      style: feed("float32", [1, STYLE_BYTES / 4], (_, i) => voice.readFloatLE(4 * i)),
      speed: floats([1], [1]),
    };
  },
};

/** onnxruntime's levels of optimisation differ by up to 1.3e-5 on the f32 models other than speech. */
const F32 = { errorOf: rowError, tolerance: 1e-4 };

/** A rounding that falls the other way can change one token a lot, so whole sentences are compared. */
const sentenceError = (got, want) => rowError(got, want, want.data.length / want.dims[0]);

const byBothExporters = (name, kind) => ({ [`${name}-torchscript`]: kind, [`${name}-dynamo`]: kind });

/**
 * - `feeds(...sizes)` gives seeded inputs. `carried(feeds, outputs)` replaces some by the outputs of the run before.
 * - `checked` and `timed` list sizes, and `newLength(i)` gives sizes that have not been run.
 * - `errorOf(got, want)` must be within `tolerance` for every output.
 */
export const MODELS = Object.entries({
  ...byBothExporters("resnet-50", imagesOfAnySize),
  ...byBothExporters("mobilenet-v2", images),
  ...byBothExporters("vit-base", images),
  ...byBothExporters("minilm", text),
  ...byBothExporters("whisper-tiny-encoder", audio),
  ...byBothExporters("distilgpt2", generation),
  "minilm-xenova": text,
  // Once one rounding to 8 bits falls the other way, the later ones are as good as drawn anew, and the difference
  // stays at the size of the quantization's noise. These allow twice what onnxruntime's levels differ by: 0.16, 0.06.
  "minilm-xenova-quantized": { ...text, errorOf: sentenceError, tolerance: 0.32 },
  "resnet-50-qdq": { ...imagesOfAnySize, tolerance: 0.12 },
  // All levels run this file alike. Changing its style by a thousandth draws the roundings anew, and gives 0.11.
  // Such noise can also move a phoneme's length by a frame.
  "kokoro-quantized": { ...kokoro, errorOf: unalignedError, tolerance: 0.22 },
  // Speech magnifies f32's roundings. These allow five times what the levels differ by: 5e-5 and 1.3e-2.
  piper: { ...piper, tolerance: 2.5e-4 },
  kokoro: { ...kokoro, errorOf: spectralError, tolerance: 6.5e-2 },
  // It takes the sine of a running phase that passes 2^16 radians, where one step of f32 is 2^-7.
  "kokoro-steady": { ...kokoro, tolerance: 2 ** -7 },
}).map(([name, kind]) => ({ name, path: join(FOLDER, `${name}.onnx`), ...F32, ...kind }));

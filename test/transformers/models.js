// Lays the tiny models out as the Hub does, with tokenizers and preprocessors to match.
import { cpSync, mkdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { ROOT } from "../support/tools.js";

const SPECIAL = ["[PAD]", "[CLS]", "[SEP]", "[UNK]"];
const WORDS = [..."abcdefghijklmnopqrstuvwxyz", "0", "1"];

/** One token for each letter. */
function tokenizerFiles(name, lastSpecial = []) {
  const special = [...SPECIAL, ...lastSpecial];
  const vocab = Object.fromEntries([...SPECIAL, ...WORDS, ...lastSpecial].map((token, id) => [token, id]));
  return {
    "tokenizer_config.json": { tokenizer_class: name, pad_token: "[PAD]", unk_token: "[UNK]", model_max_length: 32 },
    "tokenizer.json": {
      added_tokens: special.map((content) => ({ id: vocab[content], content, special: true })),
      normalizer: null,
      pre_tokenizer: { type: "WhitespaceSplit" },
      post_processor: null,
      decoder: { type: "WordPiece", prefix: "##" },
      model: { type: "WordPiece", unk_token: "[UNK]", continuing_subword_prefix: "##", vocab },
    },
  };
}

const FILES = {
  distilbert: tokenizerFiles("DistilBertTokenizer"),
  llama: tokenizerFiles("PreTrainedTokenizer"),
  whisper: {
    // Any later id would be a timestamp.
    ...tokenizerFiles("WhisperTokenizer", ["<|notimestamps|>"]),
    "generation_config.json": { decoder_start_token_id: 1, is_multilingual: false },
    "preprocessor_config.json": {
      feature_extractor_type: "WhisperFeatureExtractor",
      processor_class: "WhisperProcessor",
      sampling_rate: 16000,
      chunk_length: 1,
      n_samples: 16000,
      n_fft: 400,
      hop_length: 160,
      nb_max_frames: 100,
      feature_size: 8,
    },
  },
  resnet: {
    "config.json": { model_type: "resnet", id2label: { ...WORDS.slice(0, 10) } },
    "preprocessor_config.json": {
      image_processor_type: "ViTImageProcessor",
      do_resize: true,
      size: { width: 12, height: 12 },
      resample: 2,
      do_rescale: true,
      rescale_factor: 1 / 255,
    },
  },
};

export function writeModels(folder) {
  cpSync(join(ROOT, "test/fixtures/transformers"), folder, { recursive: true });
  mkdirSync(join(folder, "resnet/onnx"), { recursive: true });
  cpSync(join(ROOT, "test/fixtures/onnx/resnet-dynamo.onnx"), join(folder, "resnet/onnx/model.onnx"));
  for (const [model, files] of Object.entries(FILES))
    for (const [name, contents] of Object.entries(files))
      writeFileSync(join(folder, model, name), JSON.stringify(contents));
}

// Builds what a tokenizer.json would hold from a GGUF file's metadata.
import type { GgufMetadata } from "warpsmith/io";
import type { TokenizerSource } from "./text.js";

const TOKEN_TYPES = { normal: 1, unknown: 2, control: 3, userDefined: 4 } as const;
const SPACE = "▁";

const BYTE_LEVEL = { type: "ByteLevel", add_prefix_space: false, use_regex: true };
/** Llama 3 and Qwen2 cut text alike, but for how many digits stay together. */
const words = (digits: string) => [
  {
    type: "Split",
    behavior: "Isolated",
    invert: false,
    pattern: {
      Regex: String.raw`'(?:[sStTmMdD]|[rRvV][eE]|[lL][lL])|[^\r\n\p{L}\p{N}]?\p{L}+|${digits}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+`,
    },
  },
  { ...BYTE_LEVEL, use_regex: false },
];
/** A file only names its way of cutting text into words. */
const PRE_TOKENIZERS = new Map<unknown, readonly object[]>([
  ["gpt-2", [BYTE_LEVEL]],
  ["smollm", [{ type: "Digits", individual_digits: true }, BYTE_LEVEL]],
  ["llama-bpe", words(String.raw`\p{N}{1,3}`)],
  ["qwen2", words(String.raw`\p{N}`)],
]);

type Setting = (name: string) => unknown;

function listOf<T>(setting: Setting, name: string): ArrayLike<T> {
  const value = setting(name);
  if (typeof value === "object" && value !== null) return value as ArrayLike<T>;
  throw new Error(`the file has no list tokenizer.ggml.${name}`);
}

function bytePairs(setting: Setting) {
  const pre = setting("pre");
  const pretokenizers = PRE_TOKENIZERS.get(pre);
  if (!pretokenizers)
    throw new Error(`the pre-tokenizer "${pre}" is not supported, only ${[...PRE_TOKENIZERS.keys()].join(", ")}`);
  return {
    normalizer: null,
    pre_tokenizer: { type: "Sequence", pretokenizers },
    decoder: BYTE_LEVEL,
    model: { merges: listOf<string>(setting, "merges"), ignore_merges: pre === "llama-bpe" },
  };
}

/** SentencePiece keeps no merges. It joins whichever two neighbours make the token with the highest score. */
function sentencePiece(setting: Setting, tokens: readonly string[], types: ArrayLike<number>) {
  const known = new Set(tokens);
  const scores = listOf<number>(setting, "scores");
  const merges = [...tokens.keys()]
    .filter((id) => types[id] === TOKEN_TYPES.normal)
    .sort((a, b) => scores[b] - scores[a])
    .flatMap((id) =>
      Array.from(tokens[id].split("").keys(), (cut) => [tokens[id].slice(0, cut), tokens[id].slice(cut)]),
    )
    .filter((pair) => pair.every((part) => known.has(part)));
  const replace = (from: string, content: string) => ({ type: "Replace", pattern: { String: from }, content });
  const prefix = setting("add_space_prefix") === false ? [] : [{ type: "Prepend", prepend: SPACE }];
  return {
    normalizer: { type: "Sequence", normalizers: [...prefix, replace(" ", SPACE)] },
    pre_tokenizer: null,
    decoder: { type: "Sequence", decoders: [replace(SPACE, " "), { type: "ByteFallback" }, { type: "Fuse" }] },
    model: { merges, byte_fallback: true },
  };
}

function startingWith(token: string) {
  const single = [{ SpecialToken: { id: token, type_id: 0 } }, { Sequence: { id: "A", type_id: 0 } }];
  return { type: "TemplateProcessing", single, pair: single };
}

export function ggufTokenizer(metadata: GgufMetadata): TokenizerSource {
  const setting: Setting = (name) => metadata[`tokenizer.ggml.${name}`];
  const kind = setting("model");
  if (kind !== "gpt2" && kind !== "llama")
    throw new Error(`the tokenizer "${kind}" is not supported, only gpt2 and llama`);
  const tokens = Array.from(listOf<string>(setting, "tokens"));
  const types = listOf<number>(setting, "token_type");
  const { model, ...steps } = kind === "gpt2" ? bytePairs(setting) : sentencePiece(setting, tokens, types);
  const [bosToken, eosToken] = ["bos", "eos"].map(
    (name): string | undefined => tokens[Number(setting(`${name}_token_id`))],
  );
  const addsBos = setting("add_bos_token") ?? (kind === "llama" || setting("pre") === "llama-bpe");
  const whole: readonly number[] = [TOKEN_TYPES.unknown, TOKEN_TYPES.control, TOKEN_TYPES.userDefined];
  const template = metadata["tokenizer.chat_template"];
  return {
    definition: {
      ...steps,
      added_tokens: tokens.flatMap((content, id) =>
        whole.includes(types[id])
          ? [{ id, content, special: types[id] !== TOKEN_TYPES.userDefined, normalized: false }]
          : [],
      ),
      post_processor: addsBos && bosToken !== undefined ? startingWith(bosToken) : null,
      model: { type: "BPE", vocab: Object.fromEntries(tokens.map((token, id) => [token, id])), ...model },
    },
    chatTemplate: typeof template === "string" ? template : undefined,
    bosToken,
    eosToken,
    stops: ["eot", "eom"].map((name) => setting(`${name}_token_id`)).filter((id) => typeof id === "number"),
  };
}

// What users do with transformers.js. Nothing here knows which runtime is under it.
const wave = (length, step) => Float32Array.from({ length }, (_, i) => Math.sin(i * step + 1e-5 * i * i));
const GREEDY = { max_new_tokens: 12, min_new_tokens: 12, do_sample: false };

/** The result, what ran each session, and whether a device of Warpsmith's outlived the pipeline. */
async function use({ pipeline }, task, model, options, call) {
  const session_options = { intraOpNumThreads: 1, ...options.session_options };
  const pipe = await pipeline(task, model, { dtype: "fp32", ...options, session_options });
  const result = await call(pipe);
  const devices = Object.values(pipe.model.sessions).map(({ device }) => device);
  const kinds = devices.map((device) => device?.info.kind ?? "onnxruntime");
  await pipe.dispose();
  return { result, kinds, isOpen: devices.some((device) => device?.isOpen) };
}

const embed = (dtype) => (library) =>
  use(library, "feature-extraction", "minilm", { dtype }, async (extract) => {
    const sentences = ["A kernel counts when it has been run.", "So does this"];
    return (await extract(sentences, { pooling: "mean", normalize: true })).tolist();
  });

const generate = (options) => (library) =>
  use(library, "text-generation", "llama", options, async (pipe) => ({
    logits: (await pipe.model(pipe.tokenizer("w a r p"))).logits.to("float32").tolist(),
    one: await pipe("w a r p", GREEDY),
    padded: await pipe(["s m i t h", "g p u"], GREEDY),
  }));

exports.classify = (library, options = {}) =>
  use(library, "text-classification", "distilbert", options, (pipe) => pipe(["g o o d", "b a d"], { top_k: 2 }));

exports.TASKS = {
  "feature extraction": embed("fp32"),
  "feature extraction, q8": embed("q8"),
  "text classification": exports.classify,
  "image classification": (library) => {
    const pixels = Uint8ClampedArray.from(wave(20 * 15 * 3, 0.1), (value) => 128 + 127 * value);
    return use(library, "image-classification", "resnet", {}, (pipe) => pipe(new library.RawImage(pixels, 20, 15, 3)));
  },
  "speech recognition": (library) =>
    use(library, "automatic-speech-recognition", "whisper", {}, (pipe) =>
      pipe([wave(16000, 0.05), wave(9000, 0.9)], GREEDY),
    ),
  "text generation, external data": generate({ use_external_data_format: true }),
  "text generation, fp16": generate({ dtype: "fp16" }),
  "text generation, q8": generate({ dtype: "q8" }),
  "text generation, q4": generate({ dtype: "q4" }),
  async "helper graphs"({ Tensor, interpolate_4d, matmul, rfft, slice, topk }) {
    const tensor = (...dims) =>
      new Tensor(
        "float32",
        wave(
          dims.reduce((a, b) => a * b),
          0.7,
        ),
        dims,
      );
    const resize = (mode) => interpolate_4d(tensor(1, 2, 5, 4), { size: [7, 9], mode });
    const results = await Promise.all([
      ...["nearest", "bilinear", "bicubic"].map(resize),
      matmul(tensor(3, 5), tensor(5, 4)),
      rfft(tensor(2, 12), new Tensor("int64", [-1n], [])),
      slice(tensor(4, 6), [1, 5], [3, 0], [0, 1], [1, -2]),
      topk(tensor(2, 9), 3),
    ]);
    return { result: results.flat().map((it) => ({ dims: it.dims, data: Array.from(it.data, Number) })) };
  },
};

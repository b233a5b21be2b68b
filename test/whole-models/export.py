"""Writes the full-size models that .tools/onnx-models lacks: export.py [PATTERN]. setup.sh installs what it needs."""

import re
import shutil
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch
import transformers as hf
from exporting import (
    EXPORTERS,
    AudioEncoder,
    Classifier,
    Decoder,
    Network,
    TextEncoder,
    export,
    quantize_qdq,
    randomize,
)
from huggingface_hub import hf_hub_download

import onnx

FOLDER = Path(__file__).resolve().parents[2] / ".tools/onnx-models"
MINILM = "sentence-transformers/all-MiniLM-L6-v2"
KOKORO = "onnx-community/Kokoro-82M-v1.0-ONNX"

NETWORKS: dict[str, Callable[[], Network]] = {
    "minilm": lambda: TextEncoder(hf.BertModel.from_pretrained(MINILM, add_pooling_layer=False)),
    "resnet-50": lambda: Classifier(hf.ResNetForImageClassification.from_pretrained("microsoft/resnet-50"), 224, True),
    "distilgpt2": lambda: Decoder(hf.GPT2LMHeadModel.from_pretrained("distilbert/distilgpt2")),
    "mobilenet-v2": lambda: randomize(
        Classifier(hf.MobileNetV2ForImageClassification(hf.MobileNetV2Config(num_labels=1000, tf_padding=False)))
    ),
    "whisper-tiny-encoder": lambda: AudioEncoder(hf.WhisperModel.from_pretrained("openai/whisper-tiny").encoder),
    "vit-base": lambda: Classifier(hf.ViTForImageClassification.from_pretrained("google/vit-base-patch16-224")),
}
DOWNLOADS = {
    "minilm-xenova": ("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"),
    "minilm-xenova-quantized": ("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx"),
    "piper": ("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"),
    "kokoro": (KOKORO, "onnx/model.onnx"),
    "kokoro-quantized": (KOKORO, "onnx/model_quantized.onnx"),
}


def download(name: str, path: Path) -> None:
    shutil.copyfile(hf_hub_download(*DOWNLOADS[name]), path)


def write_export(name: str, exporter: str, path: Path) -> None:
    export(NETWORKS[name](), exporter, path)


def write_qdq_resnet(path: Path) -> None:
    torch.manual_seed(0)
    # Smooth images, as check.js feeds.
    images = [torch.nn.functional.interpolate(torch.randn(1, 3, 14, 14), 224, mode="bilinear") for _ in range(4)]
    quantize_qdq(FOLDER / "resnet-50-torchscript.onnx", path, [{"pixel_values": it} for it in images])


def write_steady_kokoro(path: Path) -> None:
    """Kokoro takes the phase of spectral bins that hold only rounding errors, so no two runtimes give the same samples.
    This copy moves the spectrum away from zero, and can be compared closely."""
    model = onnx.load(FOLDER / "kokoro.onnx")
    nodes = model.graph.node
    index = next(i for i, node in enumerate(nodes) if node.op_type == "STFT")
    spectrum, nodes[index].output[0] = nodes[index].output[0], "spectrum"
    model.graph.initializer.append(onnx.helper.make_tensor("shift", onnx.TensorProto.FLOAT, [], [1]))
    nodes.insert(index + 1, onnx.helper.make_node("Add", ["spectrum", "shift"], [spectrum]))
    path.write_bytes(model.SerializeToString())


WRITERS: dict[str, Callable[[Path], None]] = {
    **{name: partial(download, name) for name in DOWNLOADS},
    **{f"{name}-{exporter}": partial(write_export, name, exporter) for name in NETWORKS for exporter in EXPORTERS},
    "resnet-50-qdq": write_qdq_resnet,
    "kokoro-steady": write_steady_kokoro,
}

FOLDER.mkdir(parents=True, exist_ok=True)
for name, write in WRITERS.items():
    path = FOLDER / f"{name}.onnx"
    if not path.exists() and re.search("".join(sys.argv[1:]), name):
        # An export that is interrupted must not look finished.
        unfinished = path.with_suffix(".partial")
        write(unfinished)
        unfinished.rename(path)
        print(f"Wrote {path.name}", flush=True)

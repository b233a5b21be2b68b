"""Gives each kind of network the interface that its published ONNX files have, and exports it."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from onnxruntime import quantization
from torch import Tensor, nn
from transformers import DynamicCache

EXPORTERS = ("torchscript", "dynamo")
BATCH = {0: "batch"}
SEQUENCE = {0: "batch", 1: "length"}

Axes = dict[int, str]
Feeds = dict[str, Tensor]

torch.set_num_threads(1)


class Network(nn.Module):
    """`inputs` and `outputs` name the dynamic axes of each tensor. `feeds` makes inputs of the given sizes."""

    inputs: dict[str, Axes]
    outputs: dict[str, Axes]
    feeds: Callable[..., Feeds]


class Classifier(Network):
    inputs = {"pixel_values": BATCH}
    outputs = {"logits": BATCH}

    def __init__(self, model: nn.Module, side: int = 224, any_size: bool = False) -> None:
        super().__init__()
        self.model, self.side = model, side
        if any_size:
            self.inputs = {"pixel_values": {0: "batch", 2: "height", 3: "width"}}

    def feeds(self, batch: int = 2, height: int = 0, width: int = 0) -> Feeds:
        return {"pixel_values": torch.randn(batch, 3, height or self.side, width or self.side)}

    def forward(self, *inputs: Tensor) -> Tensor:
        return self.model(*inputs).logits


class TextEncoder(Network):
    inputs = {"input_ids": SEQUENCE, "attention_mask": SEQUENCE, "token_type_ids": SEQUENCE}
    outputs = {"last_hidden_state": SEQUENCE}

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def feeds(self, batch: int = 2, length: int = 7) -> Feeds:
        return {
            "input_ids": torch.randint(self.model.config.vocab_size, (batch, length)),
            "attention_mask": (torch.arange(length) < length - 2 * torch.arange(batch)[:, None]).long(),
            "token_type_ids": torch.randint(2, (batch, length)),
        }

    def forward(self, *inputs: Tensor) -> Tensor:
        return self.model(**dict(zip(self.inputs, inputs))).last_hidden_state


class AudioEncoder(Network):
    inputs = {"input_features": BATCH}
    outputs = {"last_hidden_state": BATCH}

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def feeds(self, batch: int = 2) -> Feeds:
        config = self.model.config
        return {"input_features": torch.randn(batch, config.num_mel_bins, 2 * config.max_source_positions)}

    def forward(self, *inputs: Tensor) -> Tensor:
        return self.model(*inputs).last_hidden_state


class Decoder(Network):
    """One graph serves the prompt, with an empty cache, and every step after it."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model
        self.slots = [f"{layer}.{it}" for layer in range(model.config.num_hidden_layers) for it in ("key", "value")]
        self.inputs = {"input_ids": SEQUENCE, "attention_mask": {0: "batch", 1: "total"}, "position_ids": SEQUENCE}
        self.inputs |= {f"past_key_values.{slot}": {0: "batch", 2: "past"} for slot in self.slots}
        self.outputs = {"logits": SEQUENCE} | {f"present.{slot}": {0: "batch", 2: "total"} for slot in self.slots}

    def feeds(self, batch: int = 2, length: int = 3, past: int = 5) -> Feeds:
        config = self.model.config
        heads = getattr(config, "num_key_value_heads", config.num_attention_heads)
        cache = (batch, heads, past, config.hidden_size // config.num_attention_heads)
        # Only the cache is padded, so that every query has a key to attend to.
        mask = (torch.arange(past + length) >= torch.arange(batch).clamp(max=past)[:, None]).long()
        return {
            "input_ids": torch.randint(config.vocab_size, (batch, length)),
            "attention_mask": mask,
            "position_ids": (mask.cumsum(1) - 1)[:, past:].contiguous(),
        } | {f"past_key_values.{slot}": torch.randn(cache) for slot in self.slots}

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        ids, mask, positions, *past = inputs
        cache = DynamicCache()
        for layer in range(len(past) // 2):
            cache.update(past[2 * layer][:, :, :0], past[2 * layer + 1][:, :, :0], layer)
            cache.layers[layer].keys, cache.layers[layer].values = past[2 * layer : 2 * layer + 2]
        logits = self.model(ids, attention_mask=mask, position_ids=positions, past_key_values=cache).logits
        return logits, *(it for layer in cache.layers for it in (layer.keys, layer.values))


def randomize(network: Network) -> Network:
    """Seeded weights that keep activations near 1, with no bias of zero or scale of one to hide a mistake."""
    torch.manual_seed(0)
    with torch.no_grad():
        for name, weight in network.named_parameters():
            if weight.squeeze().dim() > 1:
                weight.normal_(0, weight[0].numel() ** -0.5)
            else:
                weight.normal_(1 if name.endswith("weight") else 0, 0.1)
        norms = [it for it in network.eval().modules() if isinstance(it, nn.BatchNorm2d)]
        for norm in norms:
            norm.train().momentum = 1.0
        if norms:
            network(*network.feeds(8).values())
    return network.eval()


def export(network: Network, exporter: str, path: Path, opset: int | None = None) -> None:
    torch.manual_seed(0)
    if exporter == "dynamo":
        shapes = tuple(dict.fromkeys(axes, torch.export.Dim.DYNAMIC) for axes in network.inputs.values())
        options = {"dynamic_shapes": (shapes,), "external_data": False, "opset_version": opset}
    else:
        options = {"dynamic_axes": network.inputs | network.outputs, "opset_version": opset or 17}
    with torch.no_grad():
        torch.onnx.export(
            network.eval(),
            tuple(network.feeds().values()),
            path,
            input_names=list(network.inputs),
            output_names=list(network.outputs),
            dynamo=exporter == "dynamo",
            verbose=False,
            **options,
        )


@dataclass
class Calibration(quantization.CalibrationDataReader):
    batches: list[Feeds]

    def get_next(self) -> dict[str, np.ndarray] | None:
        return {name: it.numpy() for name, it in self.batches.pop().items()} if self.batches else None


def quantize_qdq(source: Path, path: Path, batches: list[Feeds]) -> None:
    quantization.quantize_static(
        source,
        path,
        Calibration(batches),
        quant_format=quantization.QuantFormat.QDQ,
        per_channel=True,
        activation_type=quantization.QuantType.QUInt8,
    )

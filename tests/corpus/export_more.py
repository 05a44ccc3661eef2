#!/usr/bin/env python3
"""Export further small architectures with seeded weights, in the layout that plant.py's --models takes.

Needs torch and onnxscript. mobile: inverted residuals with squeeze-and-excite. translator: an encoder and a
decoder with cross-attention and gated feed-forward layers.
"""

import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort
import torch
from onnxruntime import quantization
from onnxruntime.transformers import float16
from torch import nn


class InvertedResidual(nn.Module):
    def __init__(self, channels, kernel):
        super().__init__()
        wide = 2 * channels
        self.expand = nn.Sequential(
            *(nn.Conv2d(channels, wide, 1, bias=False), nn.BatchNorm2d(wide), nn.Hardswish()),
            *(nn.Conv2d(wide, wide, kernel, padding=kernel // 2, groups=wide, bias=False), nn.BatchNorm2d(wide)),
            nn.SiLU(),
        )
        self.excite = nn.Sequential(
            nn.AdaptiveAvgPool2d(1), nn.Conv2d(wide, 8, 1), nn.ReLU(), nn.Conv2d(8, wide, 1), nn.Sigmoid()
        )
        self.project = nn.Sequential(nn.Conv2d(wide, channels, 1, bias=False), nn.BatchNorm2d(channels))

    def forward(self, x):
        wide = self.expand(x)
        return x + self.project(wide * self.excite(wide))


def mobile():
    stem = (nn.Conv2d(3, 16, 3, 2, 1), nn.BatchNorm2d(16), nn.ReLU6())
    blocks = (InvertedResidual(16, kernel) for kernel in (3, 5, 3))
    head = (nn.PixelShuffle(2), nn.AvgPool2d(3, 2, 1), nn.Flatten(), nn.Linear(4 * 16 * 16, 10))
    return nn.Sequential(*stem, *blocks, *head), {"image": torch.randn(2, 3, 32, 32)}


class Attention(nn.Module):
    def __init__(self, width, causal=False):
        super().__init__()
        self.norm, self.causal = nn.LayerNorm(width), causal
        self.query, self.pair, self.out = nn.Linear(width, width), nn.Linear(width, 2 * width), nn.Linear(width, width)

    def forward(self, x, memory=None):
        normed = self.norm(x)
        parts = (self.query(normed), *self.pair(normed if memory is None else memory).chunk(2, -1))
        query, key, value = (part.unflatten(-1, (4, 8)).transpose(1, 2) for part in parts)
        mixed = nn.functional.scaled_dot_product_attention(query, key, value, is_causal=self.causal)
        return x + self.out(mixed.transpose(1, 2).flatten(2))


class Gated(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.gate, self.up, self.down = nn.Linear(width, 48), nn.Linear(width, 48), nn.Linear(48, width)

    def forward(self, x):
        normed = self.norm(x)
        return x + self.down(nn.functional.gelu(self.gate(normed)) * self.up(normed))


class Translator(nn.Module):
    def __init__(self, width=32):
        super().__init__()
        self.listen = nn.Sequential(nn.Conv1d(10, width, 3, 2, 1), nn.Tanh())
        self.encoder = nn.Sequential(Attention(width), Gated(width), nn.LayerNorm(width))
        self.embed, self.own, self.cross = nn.Embedding(50, width), Attention(width, True), Attention(width)
        self.head = nn.Sequential(Gated(width), nn.LayerNorm(width), nn.Linear(width, 50))

    def forward(self, sound, tokens):
        memory = self.encoder(self.listen(sound).transpose(1, 2))
        return self.head(self.cross(self.own(self.embed(tokens)), memory))


def translator():
    return Translator(), {"sound": torch.randn(2, 10, 16), "tokens": torch.randint(50, (2, 8))}


def randomise(model):
    """Fresh normalisations are all ones and zeros, and fresh weights too small for faults to carry."""
    for name, tensor in model.state_dict().items():
        if tensor.ndim == 1 and (name.endswith("var") or bool((tensor == 1).all())):
            tensor.uniform_(0.5, 1.5)
        elif tensor.ndim == 1:
            tensor.normal_(0, 0.2)
        elif tensor.ndim > 1:
            tensor.normal_(0, 1.2 / tensor[0].numel() ** 0.5)


class OneSample(quantization.CalibrationDataReader):
    def __init__(self, feeds):
        self.samples = iter([feeds])

    def get_next(self):
        return next(self.samples, None)


def export(build, folder):
    torch.manual_seed(0)
    model, inputs = build()
    randomise(model.eval())
    folder.mkdir(parents=True, exist_ok=True)
    feeds = {name: tensor.numpy() for name, tensor in inputs.items()}
    np.savez(folder / "inputs.npz", **feeds)
    forms = {
        "base": {"dynamo": False, "opset_version": 17},
        "opset14": {"dynamo": False, "opset_version": 14, "do_constant_folding": False},
        "dynamo": {"dynamo": True, "opset_version": 20, "external_data": False},
    }
    for name, form in forms.items():
        path = folder / f"{name}.onnx"
        torch.onnx.export(model, tuple(inputs.values()), path, input_names=list(inputs), output_names=["y"], **form)

    base = folder / "base.onnx"
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(folder / "optimised.onnx")
    ort.InferenceSession(base, options)
    half = float16.convert_float_to_float16(onnx.load(base), keep_io_types=True)
    quantization.onnx_model.ONNXModel(half).topological_sort()
    onnx.save(half, folder / "fp16.onnx")
    if build is mobile:
        quantization.quantize_static(base, folder / "int8.onnx", OneSample(feeds))
    else:
        quantization.quantize_dynamic(base, folder / "int8.onnx")


if __name__ == "__main__":
    for architecture in (mobile, translator):
        export(architecture, Path(sys.argv[1]) / architecture.__name__)

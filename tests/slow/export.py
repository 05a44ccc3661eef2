"""Fetches trained models from Hugging Face and writes each as FOLDER/NAME/model.onnx with inputs.npz.

Usage: python export.py FOLDER NAME...   (needs torch and transformers)
"""

import argparse
import json
import shutil
from pathlib import Path

import numpy as np
import torch
import transformers
from huggingface_hub import hf_hub_download

TEXT = (
    "A converter rewrites a network one node at a time, and every rewrite is a chance to change what it "
    "computes. Most such changes are harmless rounding, but a few swap two axes or lose a small constant. "
) * 4


class Wrapper(torch.nn.Module):
    """Gives a function of a model the plain tensor arguments and results that the exporter wants."""

    def __init__(self, model, function):
        super().__init__()
        self.model, self.function = model, function

    def forward(self, *arguments):
        return self.function(self.model, *arguments)


def load(kind, repository):
    return kind.from_pretrained(repository, attn_implementation="eager").eval()


def tokens(repository, count):
    tokenizer = transformers.AutoTokenizer.from_pretrained(repository)
    return tokenizer(TEXT, max_length=count, truncation=True, return_tensors="pt")


def picture():
    """Smooth shapes with some noise, in the range of a normalised photograph."""
    y, x = torch.meshgrid(torch.linspace(-3, 3, 224), torch.linspace(-3, 3, 224), indexing="ij")
    planes = torch.stack([torch.sin(x * y), torch.cos(x * x + y * y), torch.tanh(x - y)])
    return (planes + 0.1 * torch.randn(planes.shape))[None]


def export(folder, model, function, inputs, outputs):
    torch.onnx.export(
        Wrapper(model, function).eval(),
        tuple(inputs.values()),
        folder / "model.onnx",
        input_names=list(inputs),
        output_names=outputs,
        opset_version=18,
        dynamo=True,
        external_data=True,
        verbose=False,
    )
    return {name: value.numpy() for name, value in inputs.items()}


def minilm(folder):
    repository = "Xenova/all-MiniLM-L6-v2"
    shutil.copyfile(hf_hub_download(repository, "onnx/model.onnx"), folder / "model.onnx")
    ids = tokens("sentence-transformers/all-MiniLM-L6-v2", 128)["input_ids"].numpy()
    return {
        "input_ids": ids,
        "attention_mask": np.ones_like(ids),
        "token_type_ids": np.zeros_like(ids),
    }


def piper(folder):
    """The scales are noise, length and the noise of durations: with both noises at 0 it is deterministic."""
    voice = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
    shutil.copyfile(hf_hub_download("rhasspy/piper-voices", voice), folder / "model.onnx")
    config = json.loads(Path(hf_hub_download("rhasspy/piper-voices", voice + ".json")).read_text())
    phonemes = "^_" + "".join(f"{phoneme}_" for phoneme in "h\u0259lo\u028a w\u025cld") + "$"
    ids = np.array([[config["phoneme_id_map"][phoneme][0] for phoneme in phonemes]])
    return {
        "input": ids,
        "input_lengths": np.array([ids.size]),
        "scales": np.float32([0, 1, 0]),
    }


def kokoro(folder):
    """It is run on generated inputs alone, since its voices are separate files."""
    shutil.copyfile(hf_hub_download("onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx"), folder / "model.onnx")
    return {}


def classifier(folder, repository):
    model = load(transformers.AutoModelForImageClassification, repository)
    return export(
        folder,
        model,
        lambda model, x: model(x).logits,
        {"pixel_values": picture()},
        ["logits"],
    )


def resnet50(folder):
    return classifier(folder, "microsoft/resnet-50")


def vit(folder):
    return classifier(folder, "google/vit-base-patch16-224")


def gpt2(folder):
    """One step of decoding after 31 tokens, with the real cache going in and the longer one coming out."""
    repository = "openai-community/gpt2"
    model, ids = (
        load(transformers.AutoModelForCausalLM, repository),
        tokens(repository, 32)["input_ids"],
    )

    def flatten(cache):
        return [tensor for layer in cache.layers for tensor in (layer.keys, layer.values)]

    def step(model, input_ids, attention_mask, *past):
        cache = transformers.DynamicCache()
        for layer in range(len(past) // 2):
            cache.update(past[2 * layer], past[2 * layer + 1], layer)
        result = model(
            input_ids,
            attention_mask=attention_mask,
            past_key_values=cache,
            use_cache=True,
        )
        return result.logits, *flatten(result.past_key_values)

    past = flatten(model(ids[:, :-1], use_cache=True).past_key_values)
    names = [f"{layer}.{part}" for layer in range(len(past) // 2) for part in ("key", "value")]
    inputs = {
        "input_ids": ids[:, -1:].contiguous(),
        "attention_mask": torch.ones_like(ids),
    }
    inputs |= {f"past.{name}": tensor.contiguous() for name, tensor in zip(names, past, strict=True)}
    return export(folder, model, step, inputs, ["logits", *(f"present.{name}" for name in names)])


def decode(model, source, target):
    return model(source, decoder_input_ids=target, use_cache=False).logits


def t5(folder):
    repository = "google-t5/t5-small"
    ids = tokens(repository, 48)["input_ids"]
    inputs = {
        "input_ids": ids,
        "decoder_input_ids": torch.cat([torch.zeros_like(ids[:, :1]), ids[:, :11]], 1),
    }
    return export(
        folder,
        load(transformers.AutoModelForSeq2SeqLM, repository),
        decode,
        inputs,
        ["logits"],
    )


def whisper(folder):
    repository = "openai/whisper-tiny"
    seconds = np.arange(48000) / 16000
    chirp = 0.3 * np.sin(2 * np.pi * 200 * seconds * (1 + seconds))
    extractor = transformers.AutoFeatureExtractor.from_pretrained(repository)
    inputs = {
        "input_features": extractor(chirp, sampling_rate=16000, return_tensors="pt").input_features,
        "decoder_input_ids": tokens(repository, 12)["input_ids"],
    }
    return export(
        folder,
        load(transformers.AutoModelForSpeechSeq2Seq, repository),
        decode,
        inputs,
        ["logits"],
    )


MAKERS = {maker.__name__: maker for maker in (minilm, piper, kokoro, resnet50, vit, gpt2, t5, whisper)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="+", choices=MAKERS)
    arguments = parser.parse_args()
    for name in arguments.names:
        folder = arguments.folder / name
        folder.mkdir(parents=True, exist_ok=True)
        torch.manual_seed(0)
        with torch.no_grad():
            inputs = MAKERS[name](folder)
        np.savez(folder / "inputs.npz", **inputs)  # last, so that it marks a whole export


if __name__ == "__main__":
    main()

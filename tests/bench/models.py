"""Builds and caches the models that the benchmarks time.

    python tests/bench/models.py [NAME ...] [--variants base optimised ...]

Each model gets a folder in the cache, with `inputs.npz` (batch 1, 128 tokens) and a file for each variant:

    base       exported from PyTorch at opset 17, with trained weights from Hugging Face
    optimised  after onnxruntime's basic optimisations
    float16    converted, with float32 inputs and outputs
    int8       dynamically quantised for text models; statically, in QDQ form, for image models
    int4       with MatMulNBits in blocks of 32, for text models
    int4-int8  the same at accuracy level 4, which rounds the activations to int8

The inputs of `smollm` are one step of decoding, after 32 tokens.

Exporting needs torch, transformers and timm, which are installed in an environment of their own.
"""

import argparse
import functools
import os
import subprocess
import sys
from pathlib import Path

import numpy as np

CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "lockstep"
IMAGE_MODELS = {
    "resnet18": "resnet18.a1_in1k",
    "resnet50": "resnet50.a1_in1k",
    "mobilenetv2": "mobilenetv2_100.ra_in1k",
}
TEXT_MODELS = {
    "minilm": "sentence-transformers/all-MiniLM-L6-v2",
    "bert": "google-bert/bert-base-uncased",
}
NAMES = ("resnet50", "minilm", "bert", "mobilenetv2")
DECODER = "smollm"
TOKENS = 128


def sample(name, seed=0):
    rng = np.random.default_rng(seed)
    if name == DECODER:
        step = {"input_ids": [[504]], "attention_mask": [[1] * 33], "position_ids": [[32]]}
        caches = [f"past_key_values.{layer}.{part}" for layer in range(30) for part in ("key", "value")]
        step |= {cache: rng.standard_normal((1, 3, 32, 64), dtype=np.float32) for cache in caches}
        return {key: np.asarray(value) for key, value in step.items()}
    if name in IMAGE_MODELS:
        return {"pixels": rng.standard_normal((1, 3, 224, 224), dtype=np.float32)}
    return {
        "input_ids": rng.integers(1000, 30000, (1, TOKENS)),
        "attention_mask": np.ones((1, TOKENS), np.int64),
        "token_type_ids": np.zeros((1, TOKENS), np.int64),
    }


def image_module(name):
    import timm
    import torch

    try:
        return timm.create_model(IMAGE_MODELS[name], pretrained=True)
    except OSError as error:
        print(f"{name}: using random weights, since the download failed: {error}", file=sys.stderr)
    # Batch statistics keep the activations at a realistic size; denormal ones would spoil timings.
    torch.manual_seed(0)
    module = timm.create_model(IMAGE_MODELS[name], bn_momentum=1.0).train()
    module(torch.randn(4, 3, 224, 224))
    return module


def text_module(name):
    import torch
    import transformers

    class Encoder(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.model = transformers.AutoModel.from_pretrained(TEXT_MODELS[name], attn_implementation="eager")

        def forward(self, ids, mask, types):
            return self.model(input_ids=ids, attention_mask=mask, token_type_ids=types).last_hidden_state

    return Encoder()


def export(name, target):
    """Runs in the environment that has torch."""
    import torch

    inputs = sample(name)
    image = name in IMAGE_MODELS
    axes = {0: "batch"} if image else {0: "batch", 1: "tokens"}
    with torch.no_grad():
        torch.onnx.export(
            (image_module if image else text_module)(name).eval(),
            tuple(torch.from_numpy(value) for value in inputs.values()),
            target,
            input_names=list(inputs),
            output_names=["output"],
            dynamic_axes=dict.fromkeys([*inputs, "output"], axes),
            opset_version=17,
            dynamo=False,
        )


def torch_python():
    python = CACHE / "venv-torch/bin/python"
    if not python.exists():
        subprocess.run([sys.executable, "-m", "venv", python.parents[1]], check=True)
        subprocess.run([python, "-m", "pip", "install", "-q", "torch", "transformers", "timm", "onnx"], check=True)
    return python


def build_base(name, target):
    decoder = [Path(__file__).parents[1] / "slow" / "export_smollm.py"]
    subprocess.run(
        [torch_python(), *(decoder if name == DECODER else [__file__, name, "--export"]), target], check=True
    )


def build_optimised(name, target):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.optimized_model_filepath = str(target)
    onnxruntime.InferenceSession(model_path(name), options, providers=["CPUExecutionProvider"])


def build_float16(name, target):
    import onnx
    from onnxruntime.transformers.float16 import convert_float_to_float16
    from onnxruntime.transformers.onnx_model import OnnxModel

    model = convert_float_to_float16(onnx.load(model_path(name)), keep_io_types=True)
    OnnxModel.graph_topological_sort(model.graph)
    onnx.save(model, target)


def build_int8(name, target):
    from onnxruntime import quantization

    class Samples(quantization.CalibrationDataReader):
        def __init__(self):
            self.samples = (sample(name, seed) for seed in range(2))

        def get_next(self):
            return next(self.samples, None)

    if name in IMAGE_MODELS:
        quantization.quantize_static(model_path(name), target, Samples(), per_channel=True)
    else:
        quantization.quantize_dynamic(model_path(name), target)


def build_int4(name, target, accuracy_level=None):
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    source = str(model_path(name))
    quantiser = MatMulNBitsQuantizer(source, block_size=32, is_symmetric=True, accuracy_level=accuracy_level)
    quantiser.process()
    quantiser.model.save_model_to_file(str(target))


BUILDERS = {"base": build_base, "optimised": build_optimised, "float16": build_float16, "int8": build_int8}
VARIANTS = tuple(BUILDERS)
BUILDERS |= {"int4": build_int4, "int4-int8": functools.partial(build_int4, accuracy_level=4)}


def cached(name, file, build):
    path = CACHE / "models" / "bench" / name / file
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        partial = path.with_name(f"partial-{os.getpid()}-{file}")
        build(name, partial)
        partial.rename(path)
    return path


def model_path(name, variant="base"):
    """The model's file, built on first use."""
    return cached(name, f"{variant}.onnx", BUILDERS[variant])


def inputs_path(name):
    return cached(name, "inputs.npz", lambda name, target: np.savez(target, **sample(name)))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", default=NAMES, metavar="NAME", help=", ".join(NAMES))
    parser.add_argument("--variants", nargs="+", default=VARIANTS, choices=BUILDERS)
    parser.add_argument("--export", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if unknown := set(args.names) - {*IMAGE_MODELS, *TEXT_MODELS, DECODER}:
        parser.error(f"unknown models: {', '.join(sorted(unknown))}")
    if args.export:
        export(args.names[0], args.export)
        return
    for variant in args.variants:
        for name in args.names:
            inputs_path(name)
            print(model_path(name, variant), flush=True)


if __name__ == "__main__":
    main()

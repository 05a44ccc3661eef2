"""The memory that it takes to compare a large decoder with its 4-bit conversion.

The graph is written here, a weight at a time, since an exporter would hold the whole model in memory twice. The
weights are the trained ones, and onnxruntime's quantiser rounds them. The files take 12 GB.
"""

import json
import tempfile
from pathlib import Path

import ml_dtypes  # noqa: F401 (teaches numpy the checkpoint's bfloat16)
import numpy as np
import onnx
from huggingface_hub import hf_hub_download
from onnx import TensorProto, helper, numpy_helper
from onnxruntime.quantization.matmul_nbits_quantizer import DefaultWeightOnlyQuantConfig, DefaultWeightOnlyQuantizer
from safetensors import safe_open
from tokenizers import Tokenizer

import measure

REPOSITORY = "HuggingFaceTB/SmolLM2-1.7B-Instruct"
BLOCK = 32
# Measuring harm on the long prompt would take many minutes.
CASES = {"32 tokens": (32, []), "512 tokens, --harm-trials 0": (512, ["--harm-trials", 0])}


class Llama:
    """Writes a prompt's pass through a Llama in plain operators, with its weights in external data."""

    def __init__(self, data, quantised):
        self.config = json.loads(Path(hf_hub_download(REPOSITORY, "config.json")).read_text())
        self.checkpoint = safe_open(hf_hub_download(REPOSITORY, "model.safetensors"), "numpy")
        self.data, self.quantised, self.nodes, self.constants = data, quantised, [], []
        self.head_size = self.config["hidden_size"] // self.config["num_attention_heads"]

    def constant(self, array):
        tensor = numpy_helper.from_array(np.asarray(array), f"c{len(self.constants)}")
        if len(tensor.raw_data) > 1024:
            place = Path(self.data.name).name, self.data.tell(), self.data.write(tensor.raw_data)
            tensor = TensorProto(name=tensor.name, dims=tensor.dims, data_type=tensor.data_type, raw_data=b"")
            onnx.external_data_helper.set_external_data(tensor, *place)
            tensor.ClearField("raw_data")
        self.constants.append(tensor)
        return tensor.name

    def weight(self, name):
        return self.checkpoint.get_tensor(f"model.{name}.weight").astype(np.float32)

    def op(self, kind, *inputs, **attributes):
        name = f"n{len(self.nodes)}"
        inputs = [value if isinstance(value, str) else self.constant(value) for value in inputs]
        self.nodes.append(helper.make_node(kind, inputs, [f"{name}_out"], name, **attributes))
        return f"{name}_out"

    def linear(self, x, name):
        weight = np.ascontiguousarray(self.weight(name).T)
        if not self.quantised:
            return self.op("MatMul", x, weight)
        quantiser = DefaultWeightOnlyQuantizer(DefaultWeightOnlyQuantConfig(block_size=BLOCK, is_symmetric=True))
        codes, scales, _ = quantiser.qbits_block_quant(weight)
        sizes = {"K": weight.shape[0], "N": weight.shape[1], "bits": 4, "block_size": BLOCK}
        return self.op("MatMulNBits", x, codes, scales, domain="com.microsoft", **sizes)

    def norm(self, x, name):
        mean = self.op("ReduceMean", self.op("Pow", x, np.float32(2)), axes=[-1])
        size = self.op("Sqrt", self.op("Add", mean, np.float32(self.config["rms_norm_eps"])))
        return self.op("Mul", self.op("Div", x, size), self.weight(name))

    def heads(self, x, name):
        split = self.op("Reshape", self.linear(x, name), [0, 0, -1, self.head_size])
        return self.op("Transpose", split, perm=[0, 2, 1, 3])

    def rotate(self, x, cos, sin):
        half = self.head_size // 2
        low, high = (self.op("Slice", x, [start], [start + half], [3]) for start in (0, half))
        turned = self.op("Concat", self.op("Neg", high), low, axis=3)
        return self.op("Add", self.op("Mul", x, cos), self.op("Mul", turned, sin))

    def attend(self, x, name, cos, sin, mask):
        q, k = (self.rotate(self.heads(x, f"{name}.{part}_proj"), cos, sin) for part in "qk")
        scores = self.op("MatMul", q, self.op("Transpose", k, perm=[0, 1, 3, 2]))
        scores = self.op("Add", self.op("Mul", scores, np.float32(self.head_size**-0.5)), mask)
        mixed = self.op("MatMul", self.op("Softmax", scores, axis=-1), self.heads(x, f"{name}.v_proj"))
        merged = self.op("Reshape", self.op("Transpose", mixed, perm=[0, 2, 1, 3]), [0, 0, -1])
        return self.linear(merged, f"{name}.o_proj")

    def feed_forward(self, x, name):
        gate = self.linear(x, f"{name}.gate_proj")
        gate = self.op("Mul", gate, self.op("Sigmoid", gate))
        return self.linear(self.op("Mul", gate, self.linear(x, f"{name}.up_proj")), f"{name}.down_proj")

    def positions(self):
        """The cosines and sines of the rotation, and the causal mask."""
        length = self.op("Gather", self.op("Shape", "input_ids"), 1)
        places = self.op("Range", 0, length, 1)
        column = self.op("Unsqueeze", places, [1])
        rates = self.config["rope_theta"] ** -(np.arange(0, self.head_size, 2) / self.head_size)
        angles = self.op("Mul", self.op("Cast", column, to=TensorProto.FLOAT), np.tile(rates, 2).astype(np.float32))
        mask = self.op("Where", self.op("Greater", places, column), np.finfo(np.float32).min, np.float32(0))
        return self.op("Cos", angles), self.op("Sin", angles), mask

    def model(self):
        x, positions = self.op("Gather", self.weight("embed_tokens"), "input_ids"), self.positions()
        for layer in (f"layers.{k}" for k in range(self.config["num_hidden_layers"])):
            x = self.op(
                "Add", x, self.attend(self.norm(x, f"{layer}.input_layernorm"), f"{layer}.self_attn", *positions)
            )
            x = self.op("Add", x, self.feed_forward(self.norm(x, f"{layer}.post_attention_layernorm"), f"{layer}.mlp"))
        self.linear(self.norm(x, "norm"), "embed_tokens")
        self.nodes[-1].output[0] = "logits"
        ids = helper.make_tensor_value_info("input_ids", TensorProto.INT64, ["batch", "length"])
        logits = helper.make_tensor_value_info(
            "logits", TensorProto.FLOAT, ["batch", "length", self.config["vocab_size"]]
        )
        graph = helper.make_graph(self.nodes, "llama", [ids], [logits], self.constants)
        opsets = [helper.make_opsetid("", 17), helper.make_opsetid("com.microsoft", 1)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=9)


def build(path, quantised):
    if not path.exists():
        with path.with_suffix(".data").open("wb") as data:
            onnx.save(Llama(data, quantised).model(), path)
    return path


def decoder(args):
    """SmolLM2-1.7B against its 4-bit conversion, on one thread."""
    text = (Path(__file__).resolve().parents[2] / "docs/architecture.md").read_text()
    tokens = Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json")).encode(text).ids

    def column(folder, length, options):
        np.savez(folder / "prompt.npz", input_ids=np.array([tokens[:length]]))
        pair = build(folder / "base.onnx", False), build(folder / "q4.onnx", True)
        cost = measure.lockstep_cpu(
            "compare", *pair, "--inputs", folder / "prompt.npz", "--threads", 1, *options, runs=1
        )
        size = (folder / "base.data").stat().st_size / 2**20
        return {
            "The baseline's weights": f"{size:.0f} MiB",
            "Private memory": f"{cost.private:.0f} MiB",
            "That / the baseline": f"{cost.private / size:.2f}",
            "CPU time": f"{cost.cpu:.3g} s",
            "Diagnosis": cost.report["diagnosis"],
        }

    with tempfile.TemporaryDirectory() as work:
        folder = (args.keep or Path(work)) / "decoder"
        folder.mkdir(parents=True, exist_ok=True)
        measure.print_table({label: column(folder, *case) for label, case in CASES.items()})

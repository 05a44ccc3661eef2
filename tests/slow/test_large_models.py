"""A pair with over 2 GB of weights each. It needs about 12 GB of disk."""

import json
import shutil
import subprocess

import numpy as np
import pytest
from onnx import TensorProto, helper

from hostile import field_head
from service import Server
from support import make_model, report, save_model

LAYERS, WIDTH = 9, 8192
LAYER_BYTES = WIDTH * WIDTH * 4
FAULTY = 8  # its weights lie beyond the first 2 GiB


def skeleton():
    nodes = []
    for k in range(LAYERS):
        nodes.append(helper.make_node("MatMul", [f"h{k}", f"w{k}"], [f"p{k}"], f"layer{k}"))
        nodes.append(helper.make_node("Tanh", [f"p{k}"], [f"h{k + 1}"]))
    return make_model(nodes, {"h0": (np.float32, [4, WIDTH])}, [f"h{LAYERS}"])


def weight_proto(k):
    return TensorProto(name=f"w{k}", dims=[WIDTH, WIDTH], data_type=TensorProto.FLOAT)


def write_model(folder, fault):
    folder.mkdir()
    model = skeleton()
    with (folder / "weights.bin").open("wb") as data:
        for k in range(LAYERS):
            weight = (np.random.default_rng(k).random((WIDTH, WIDTH), np.float32) - 0.5) / 24
            (weight * 1.5 if fault and k == FAULTY else weight).tofile(data)
            tensor = weight_proto(k)
            tensor.data_location = TensorProto.EXTERNAL
            for key, value in {"location": "weights.bin", "offset": k * LAYER_BYTES, "length": LAYER_BYTES}.items():
                tensor.external_data.add(key=key, value=str(value))
            model.graph.initializer.append(tensor)
    save_model(folder / "model.onnx", model)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    path = tmp_path_factory.mktemp("large")
    write_model(path / "baseline", fault=False)
    write_model(path / "candidate", fault=True)
    yield path
    shutil.rmtree(path)


def test_over_http(folder):
    form = [
        f"-F{side}=@{folder / side / name}"
        for side in ("baseline", "candidate")
        for name in ("model.onnx", "weights.bin")
    ]
    with Server(folder) as server:
        command = ["curl", "-sS", "--noproxy", "*", "--fail-with-body", *form, f"{server.url}/v1/runs?wait=600"]
        result = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    print(f"\n2 x {LAYERS * LAYER_BYTES / 1e9:.1f} GB over HTTP: compared in {result['seconds']:.1f} s")
    assert result["verdict"] == "different", result["summary"]
    (culprit,) = result["culprits"]
    assert culprit["cause"] == "weight"
    assert f"layer{FAULTY}" in [item["name"] for item in culprit["candidate"]["nodes"]]


def test_one_file_beyond_protobufs_limit(folder):
    """protobuf will not write it, so the weights' fields are framed here."""
    model = skeleton()
    graph = model.graph.SerializeToString()
    model.ClearField("graph")
    heads = [weight_proto(k).SerializeToString() + field_head(9, LAYER_BYTES) for k in range(LAYERS)]
    heads = [field_head(5, len(head) + LAYER_BYTES) + head for head in heads]
    with (folder / "whole.onnx").open("wb") as out, (folder / "baseline" / "weights.bin").open("rb") as data:
        out.write(
            model.SerializeToString() + field_head(7, len(graph) + sum(map(len, heads)) + LAYERS * LAYER_BYTES) + graph
        )
        for head in heads:
            out.write(head + data.read(LAYER_BYTES))
    result = report(
        "compare", folder / "baseline" / "model.onnx", folder / "whole.onnx", "--memory-limit", "1G", status=0
    )
    assert result["verdict"] == "identical"

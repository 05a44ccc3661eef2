"""Loading models: the schema, every encoding of tensors, files that are no model, and external data."""

import bz2
import gzip
import lzma
import os
import pickle
import re
import zipfile

import ml_dtypes
import numpy as np
import onnx
import pytest
from google.protobuf.descriptor import FieldDescriptor
from onnx import TensorProto, helper, numpy_helper

from hostile import delimited
from support import MODELS, ROOT, evaluate, lockstep, make_model, refusal, report, save_model, tarred, zipped

node = helper.make_node
WEIGHT = np.arange(12, dtype=np.float32).reshape(3, 4)


def schema_fields():
    """(message path, label, type, name, number) for each field of our schema."""
    path = []
    for line in (ROOT / "proto" / "onnx.proto").read_text().splitlines():
        if opened := re.match(r"\s*message (\w+)", line):
            path.append(opened[1])
        elif line.strip() == "}":
            path.pop()
        elif field := re.match(r"\s*(optional|repeated) (\w+) (\w+) = (\d+)", line):
            yield tuple(path), *field.groups()
        else:
            assert re.match(r"\s*(//|syntax|package|$)", line), line


def test_schema_agrees_with_the_standard():
    fields = list(schema_fields())
    assert len(fields) > 80
    for path, label, kind, name, number in fields:
        message = getattr(onnx, path[0]).DESCRIPTOR
        for nested in path[1:]:
            message = message.nested_types_by_name[nested]
        theirs = message.fields_by_name[name]
        assert (theirs.number, theirs.is_repeated) == (int(number), label == "repeated"), (path, name)
        if theirs.type == FieldDescriptor.TYPE_MESSAGE:
            same_on_the_wire = {"SparseTensor": "Tensor", "Optional": "Sequence"}
            assert same_on_the_wire.get(theirs.message_type.name, theirs.message_type.name) == kind
        else:
            wire = FieldDescriptor.TYPE_INT32 if theirs.type == FieldDescriptor.TYPE_ENUM else theirs.type
            assert wire == getattr(FieldDescriptor, f"TYPE_{kind.upper()}"), (path, name)


def constant_model(*tensors, sparse=()):
    """A model whose outputs are its initializers, with the exotic dtypes cast to float32."""
    nodes = []
    for tensor in [*tensors, *(item.values for item in sparse)]:
        plain = helper.tensor_dtype_to_np_dtype(tensor.data_type).type.__module__ == "numpy"
        cast = {} if plain else {"to": TensorProto.FLOAT}
        nodes.append(node("Cast" if cast else "Identity", [tensor.name], [f"out_{tensor.name}"], **cast))
    model = make_model(nodes, {}, [item.output[0] for item in nodes], opset=25)
    model.graph.initializer.extend(tensors)
    model.graph.sparse_initializer.extend(sparse)
    return model


def sample_of(number):
    dtype = helper.tensor_dtype_to_np_dtype(number)
    name = TensorProto.DataType.Name(number)
    if name == "STRING":
        return np.array(["", "a", "\u00e9t\u00e9", "d d", "e"], dtype=object)
    if name == "FLOAT8E8M0":
        return np.array([0.5, 1, 2, 4, 64]).astype(dtype)
    if "INT" in name:
        limits = ml_dtypes.iinfo(dtype)
        return np.array([limits.min, limits.max, 0, 1, limits.max - 1], dtype=dtype)
    return (np.array([0, 1, -2, 0.5, 3]) * (1 + 2j if "COMPLEX" in name else 1)).astype(dtype)


@pytest.mark.parametrize("raw", [True, False])
def test_every_dtype_in_both_encodings(tmp_path, raw):
    samples = {number: sample_of(number) for number in TensorProto.DataType.values() if number}
    tensors = [
        numpy_helper.from_array(values, f"t{number}")
        if raw
        else helper.make_tensor(f"t{number}", number, values.shape, values)
        for number, values in samples.items()
    ]
    got = evaluate(tmp_path, constant_model(*tensors), {})
    for number, values in samples.items():
        ours = got[f"out_t{number}"]
        np.testing.assert_array_equal(ours, values.astype(ours.dtype), err_msg=f"dtype {number}")


@pytest.mark.parametrize("indices", [[1, 5], [[0, 1], [1, 2]]])
def test_sparse_initializer(tmp_path, indices):
    values = numpy_helper.from_array(np.float32([7, 8]), "s")
    sparse = helper.make_sparse_tensor(values, numpy_helper.from_array(np.int64(indices)), [2, 3])
    got = evaluate(tmp_path, constant_model(sparse=[sparse]), {})
    np.testing.assert_array_equal(got["out_s"], [[0, 7, 0], [0, 0, 8]])
    assert report("trace", tmp_path / "model.onnx")["rows"][0]["candidate"]["kind"] == "SPARSE_INITIALIZER"


def tensor_file(**fields):
    tensor = TensorProto(name="w", **{"data_type": TensorProto.FLOAT, **fields})
    model = make_model([node("Identity", ["w"], ["y"])], {}, ["y"])
    model.graph.initializer.append(tensor)
    return model.SerializeToString()


def sparse_file(index, dims):
    values = numpy_helper.from_array(np.float32([7]), "s")
    sparse = helper.make_sparse_tensor(values, numpy_helper.from_array(np.int64([index])), dims)
    return constant_model(sparse=[sparse]).SerializeToString()


def graph_file(*nodes, **options):
    return make_model(nodes, {"x": WEIGHT}, ["y"], **options).SerializeToString()


GOOD = graph_file(node("Relu", ["x"], ["y"]))
BAD_FILES = {
    "empty": (b"", "is empty"),
    "truncated": ((MODELS / "resnet" / "base.onnx").read_bytes()[:5000], "truncated"),
    "cut before its opsets": (GOOD[:-6], "truncated"),
    "text": (b"Not Found\n", "not an ONNX model"),
    "LFS pointer": (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n", "git lfs pull"),
    "pickle": (pickle.dumps({"weight": [1.0]}), "pickle"),
    "checkpoint": (zipped({"model/data.pkl": b"\x80\x02}."}), "PyTorch checkpoint"),
    "web page": (b"<!DOCTYPE html><title>404</title>", "HTML"),
    "a tensor": (numpy_helper.from_array(WEIGHT, "w").SerializeToString(), "not a valid ONNX model"),
    "short data": (tensor_file(dims=[4], raw_data=bytes(12)), "initializer 'w': float32[4] needs 16 bytes"),
    "few values": (tensor_file(dims=[3], data_type=TensorProto.INT64, int64_data=[1]), "needs 3 values"),
    "wrong field": (tensor_file(dims=[1], data_type=TensorProto.INT32, float_data=[1]), "needs 1 values"),
    "negative dimension": (tensor_file(dims=[-1]), "negative dimension"),
    "huge shape": (tensor_file(dims=[2**20, 2**19]), "but it has 0"),
    "overflowing shape": (tensor_file(dims=[2**40, 2**40]), "too large"),
    "high rank": (tensor_file(dims=[1] * 13, float_data=[1]), "limit is 12"),
    "unknown dtype": (tensor_file(data_type=99), "number 99"),
    "sparse index": (sparse_file(6, [2, 3]), "index 6 is outside"),
    "huge sparse": (sparse_file(0, [2**20, 2**19]), "limit of 4 GiB"),
    "many parts": (b"\x08\x08" + delimited(7, delimited(1, b"\x2a\x00" * 5_000_001)), "limit of 5000000"),
    "cycle": (graph_file(node("Add", ["x", "z"], ["y"]), node("Relu", ["y"], ["z"])), "cycle"),
    "undefined input": (graph_file(node("Relu", ["z"], ["y"])), "nothing defines 'z'"),
    "defined twice": (graph_file(node("Relu", ["x"], ["y"]), node("Abs", ["x"], ["y"])), "defined twice"),
    "undefined output": (graph_file(node("Relu", ["x"], ["z"])), "output 'y'"),
    "unknown attribute": (graph_file(node("Relu", ["x"], ["y"], slope=1)), "unknown attribute 'slope'"),
    "future opset": (graph_file(node("Relu", ["x"], ["y"]), opset=99), "opset 99"),
    "unknown operators": (
        graph_file(node("Frob", ["x"], ["z"]), node("Nicate", ["z"], ["y"], domain="my"), domains={"my": 1}),
        "Frob, my.Nicate",
    ),
}


@pytest.mark.parametrize("case", BAD_FILES)
def test_bad_file_gets_one_clear_sentence(tmp_path, case):
    content, words = BAD_FILES[case]
    (tmp_path / "good.onnx").write_bytes(GOOD)
    (tmp_path / "bad.onnx").write_bytes(content)
    sentence = refusal("compare", tmp_path / "good.onnx", tmp_path / "bad.onnx", "--memory-limit", "256M")
    assert "candidate" in sentence
    assert words in sentence


def test_huge_declared_input_meets_the_memory_limit(tmp_path):
    model = make_model([node("Relu", ["x"], ["y"])], {"x": (np.float32, [2**18, 2**18])}, ["y"])
    path = save_model(tmp_path / "model.onnx", model)
    assert "limit" in refusal("trace", path, "--memory-limit", "256M")
    assert report("compare", path, path, "--mode", "nodes", "--memory-limit", "256M")["passed"]


def test_names_that_are_not_utf8_are_mended(tmp_path):
    content = graph_file(node("Relu", ["x"], ["@@@"]), node("Abs", ["@@@"], ["y"]))
    (tmp_path / "model.onnx").write_bytes(content.replace(b"@@@", b"a\xff\x00"))
    names = [row["candidate"]["name"] for row in report("trace", tmp_path / "model.onnx", status=0)["rows"]]
    assert names == ["x", "a\ufffd\ufffd", "y", "y"]


def test_unsorted_nodes_run_with_a_warning(tmp_path):
    model = make_model([node("Neg", ["z"], ["y"]), node("Sqrt", ["x"], ["z"])], {"x": WEIGHT}, ["y"])
    np.testing.assert_allclose(evaluate(tmp_path, model, {"x": WEIGHT})["y"], -np.sqrt(WEIGHT))
    assert any("topological" in warning for warning in report("trace", tmp_path / "model.onnx")["warnings"])


# External data


def external_model(location, **entries):
    model = make_model([node("Identity", ["w"], ["y"])], {}, ["y"], {"w": WEIGHT})
    tensor = model.graph.initializer[0]
    tensor.ClearField("raw_data")
    tensor.data_location = TensorProto.EXTERNAL
    for key, value in {"location": location, **entries}.items():
        tensor.external_data.add(key=key, value=str(value))
    return model


@pytest.fixture
def folder(tmp_path):
    """A model's folder with its data, beside a file that the model must not reach."""
    inside = tmp_path / "inside"
    (inside / "sub").mkdir(parents=True)
    for path in (inside / "w.bin", inside / "sub" / "w.bin", tmp_path / "outside.bin"):
        path.write_bytes(WEIGHT.tobytes())
    (inside / "odd.bin").write_bytes(b"abc" + WEIGHT.tobytes() + b"rest")
    (inside / "near").symlink_to("w.bin")
    (inside / "far").symlink_to(tmp_path / "outside.bin")
    (inside / "up").symlink_to(tmp_path)
    os.mkfifo(inside / "pipe")
    return inside


@pytest.mark.parametrize(
    ("location", "entries"),
    [("w.bin", {}), ("./sub/w.bin", {}), ("near", {}), ("odd.bin", {"offset": 3, "length": 48})],
)
def test_external_data_beside_the_model(folder, location, entries):
    np.testing.assert_array_equal(evaluate(folder, external_model(location, **entries), {})["y"], WEIGHT)


@pytest.mark.parametrize(
    ("location", "entries", "words"),
    [
        ("../outside.bin", {}, "outside the model's folder"),
        ("sub/../../outside.bin", {}, "outside the model's folder"),
        ("{tmp}/outside.bin", {}, "outside the model's folder"),
        ("far", {}, "outside the model's folder"),
        ("up/outside.bin", {}, "outside the model's folder"),
        ("gone.bin", {}, "'gone.bin' is missing"),
        ("pipe", {}, "not a regular file"),
        ("w.bin", {"offset": 4}, "too short"),
        ("w.bin", {"offset": -4}, "not a number"),
        ("w.bin", {"length": 44}, "needs 48 bytes"),
    ],
)
def test_external_data_is_refused(folder, location, entries, words):
    model = external_model(location.format(tmp=folder.parent), **entries)
    assert words in refusal("trace", save_model(folder / "model.onnx", model))


def test_model_and_data_linked_into_one_store(tmp_path):
    """As in a Hugging Face cache."""
    for name in ("blobs", "snapshot"):
        (tmp_path / name).mkdir()
    (tmp_path / "blobs" / "1f").write_bytes(WEIGHT.tobytes())
    (tmp_path / "snapshot" / "w.bin").symlink_to("../blobs/1f")
    (tmp_path / "snapshot" / "model.onnx").symlink_to(save_model(tmp_path / "blobs" / "2e", external_model("w.bin")))
    lockstep("trace", tmp_path / "snapshot" / "model.onnx", status=0)


PACKERS = {
    "zip": zipped,
    "deflated zip": lambda members: zipped(members, zipfile.ZIP_DEFLATED),
    "tar": lambda members: tarred(members, "w"),
    "tar.gz": lambda members: tarred(members, "w:gz"),
    "padded tar.gz": lambda members: tarred(members, "w:gz") + bytes(512),
    "joined tar.gz": lambda members: gzip.compress((tar := tarred(members, "w"))[:700]) + gzip.compress(tar[700:]),
    "tar.bz2": lambda members: tarred(members, "w:bz2"),
}


@pytest.mark.parametrize("packer", PACKERS)
def test_model_in_an_archive(tmp_path, packer):
    members = {
        "export/model.onnx": external_model("./data/w.bin").SerializeToString(),
        "export/data/w.bin": WEIGHT.tobytes(),
        "__MACOSX/export/._model.onnx": b"\0",
    }
    (tmp_path / "upload").write_bytes(PACKERS[packer](members))
    plain = save_model(tmp_path / "plain.onnx", make_model([node("Identity", ["w"], ["y"])], {}, ["y"], {"w": WEIGHT}))
    assert report("compare", plain, tmp_path / "upload", status=0)["verdict"] == "identical"


@pytest.mark.parametrize(
    ("members", "words"),
    [
        ({"a.onnx": GOOD, "b.onnx": GOOD}, "'a.onnx' and 'b.onnx'"),
        ({"notes.txt": b"", "w.bin": b""}, "no .onnx file"),
        ({"a.onnx": external_model("w.bin").SerializeToString()}, "'w.bin' is missing"),
        ({"m/a.onnx": external_model("../w.bin").SerializeToString(), "w.bin": b""}, "outside"),
    ],
)
def test_archive_is_refused(tmp_path, members, words):
    (tmp_path / "upload.zip").write_bytes(zipped(members))
    assert words in refusal("trace", tmp_path / "upload.zip")


@pytest.mark.parametrize("compress", [gzip.compress, bz2.compress, lzma.compress], ids=["gzip", "bzip2", "xz"])
def test_a_damaged_archive_is_never_judged(tmp_path, compress):
    weight = np.random.default_rng(0).integers(0, 256, 40_000, np.uint8)
    model = make_model([node("Identity", ["w"], ["y"])], {}, ["y"], {"w": weight})
    # With a large blocking factor, tar's last member ends long before the stream and its checksum do.
    whole = compress(tarred({"model.onnx": model.SerializeToString()}, "w") + bytes(1 << 18))
    flipped = bytearray(whole)
    flipped[len(whole) // 2] ^= 1
    (tmp_path / "upload").write_bytes(whole)
    lockstep("trace", tmp_path / "upload", status=0)
    for damaged in (flipped, whole[:-3]):
        (tmp_path / "upload").write_bytes(damaged)
        assert "damaged" in refusal("trace", tmp_path / "upload")


def test_damage_between_joined_gzip_streams_is_not_taken_for_their_end(tmp_path):
    tar = tarred({"model.onnx": external_model("w.bin").SerializeToString(), "w.bin": WEIGHT.tobytes()}, "w")
    (tmp_path / "upload").write_bytes(gzip.compress(tar[:1024]) + b"\x1e" + gzip.compress(tar[1024:])[1:])
    assert "damaged" in refusal("trace", tmp_path / "upload")


def test_a_damaged_zip_is_never_judged(tmp_path):
    members = {"model.onnx": external_model("w.bin").SerializeToString(), "w.bin": WEIGHT.tobytes()}
    (tmp_path / "upload").write_bytes(zipped(members).replace(WEIGHT.tobytes(), (WEIGHT + 1).tobytes()))
    assert "damaged" in refusal("trace", tmp_path / "upload")

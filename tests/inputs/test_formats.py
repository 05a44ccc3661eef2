"""Tensor files as their tools write them, and how they bind to a model."""

import base64
import io
import json
import pickle
import struct
import tarfile
import zipfile

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper

from support import FORMATS, lockstep, make_model, refusal, report, save_arrays, save_model, zipped

MODEL = FORMATS / "model.onnx"
DATA_SET = FORMATS / "test_data_set_0"
X = np.float32([[0.5, -1.25, 2], [3.5, -4, 0.125]])
IDS = np.int64([[2, 0], [1, 2]])
Y = np.float32([[2, 0.5], [0, 0.125]])
INPUT_FILES = ["inputs.npz", "inputs_compressed.npz", "inputs.safetensors", "polygraphy_inputs.json"]


def write(path, content):
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def npy(array, version=None):
    buffer = io.BytesIO()
    np.lib.format.write_array(buffer, array, version)
    return buffer.getvalue()


def safetensors(name, dtype, shape, data):
    header = json.dumps({"__metadata__": {}, name: {"dtype": dtype, "shape": shape, "data_offsets": [0, len(data)]}})
    return struct.pack("<Q", len(header)) + header.encode() + data


def identity(folder, like, name="x"):
    return save_model(
        folder / "identity.onnx", make_model([helper.make_node("Identity", [name], ["y"])], {name: like}, ["y"])
    )


def read_back(folder, like, content):
    """What an input file gives, through a model that passes it on. The file's name says nothing of its format."""
    lockstep(
        "trace",
        identity(folder, like),
        "--inputs",
        write(folder / "data", content),
        "--save",
        folder / "y.npz",
        status=0,
    )
    return np.load(folder / "y.npz")["y"]


def check(*inputs, status=0):
    return report(
        "check", MODEL, *(part for item in inputs for part in ("--inputs", item)), "--expected", DATA_SET, status=status
    )


@pytest.mark.parametrize("inputs", [*INPUT_FILES, "test_data_set_0"])
@pytest.mark.parametrize("role", ["--expected", "--references"])
@pytest.mark.parametrize("outputs", ["polygraphy_outputs.json", "test_data_set_0"])
def test_every_sample_file_gives_the_same_result(inputs, role, outputs):
    result = report("check", MODEL, "--inputs", FORMATS / inputs, role, FORMATS / outputs, status=0)
    assert (result["verdict"], result["warnings"]) == ("identical", [])


def test_every_sample_file_gives_the_same_result_over_http(server):
    data_set = zipped({f"test_data_set_0/{file.name}": file.read_bytes() for file in DATA_SET.iterdir()})
    loose = [DATA_SET / "input_0.pb", DATA_SET / "input_1.pb"]
    named = server.run(kind="check", model=MODEL, expected=data_set, **{"inputs.ids": npy(IDS), "inputs.x": npy(X)})
    assert named["verdict"] == "identical"
    outputs = [FORMATS / "polygraphy_outputs.json", data_set, DATA_SET / "output_0.pb"]
    rows = check(DATA_SET)["rows"]
    for k, inputs in enumerate([*(FORMATS / name for name in INPUT_FILES), data_set, loose]):
        result = server.run(
            kind="check", model=MODEL, inputs=inputs, expected=outputs[k % 3], references=outputs[k % 3]
        )
        assert (result["verdict"], result["rows"]) == ("identical", rows)


ARRAYS = {
    "fortran": np.asfortranarray(np.arange(24, dtype=np.float32).reshape(2, 3, 4)),
    "big-endian": np.arange(6).astype(">f8").reshape(2, 3),
    "big-endian-fortran": np.asfortranarray(np.arange(6).astype(">i2").reshape(2, 3)),
    "big-endian-complex": np.array([1 + 2j, 3 - 4j], ">c8"),
    "scalar": np.array(7, np.uint64),
    "half": np.float16([1.5, np.inf]),
    "bool": np.array([True, False]),
    "empty": np.zeros((0, 3), np.int8),
    "text": np.asfortranarray([["naïve", ""], ["日本語", "😀 x"]]),
    "big-endian-text": np.array(["é", "ab"], ">U2"),
}


@pytest.mark.parametrize("name", ARRAYS)
def test_npy_is_read_as_numpy_reads_it(tmp_path, name):
    array = ARRAYS[name]
    native = array.dtype.newbyteorder("=")
    for version in (1, 0), (2, 0), (3, 0):
        got = read_back(tmp_path, (object if native.kind == "U" else native, array.shape), npy(array, version))
        np.testing.assert_array_equal(got, array.astype(native), strict=True)


def test_byte_strings(tmp_path):
    assert read_back(tmp_path, (object, [2]), npy(np.array([b"a", "é!".encode()]))).tolist() == ["a", "é!"]


def test_bfloat16_safetensors(tmp_path):
    content = safetensors("x", "BF16", [2], np.float32([1.5, -3]).view(np.uint16)[1::2].tobytes())
    assert read_back(tmp_path, (np.float32, [2]), content).tolist() == [1.5, -3]


def test_saved_bfloat16_outputs_serve_as_expected_ones(tmp_path):
    cast = helper.make_node("Cast", ["x"], ["y"], to=TensorProto.BFLOAT16)
    model = make_model([cast], {"x": X}, [])
    model.graph.output.append(helper.make_tensor_value_info("y", TensorProto.BFLOAT16, X.shape))
    model = save_model(tmp_path / "m.onnx", model)
    lockstep("trace", model, "--save", tmp_path / "y.npz", status=0)
    assert report("check", model, "--expected", tmp_path / "y.npz", status=0)["verdict"] == "identical"


@pytest.mark.parametrize("name", ["/layer.0/Add_output_0", "entrée", "a=b"])
def test_npz_keys_are_names_not_paths(tmp_path, name):
    inputs = save_arrays(tmp_path / "in.npz", {name: X})
    assert report("trace", identity(tmp_path, X, name), "--inputs", inputs, status=0)["warnings"] == []


@pytest.mark.parametrize(
    ("text", "dtype", "want"),
    [
        ('\ufeff{\r\n"x": [1, 2.5e0]\r\n}\r\n', np.float32, [1, 2.5]),
        ('{"x": [NaN, Infinity, -Infinity, "NaN"]}', np.float32, [np.nan, np.inf, -np.inf, np.nan]),
        ('{"x": ["NaN", "a \\" NaN"]}', object, ["NaN", 'a " NaN']),
        ('{"x": [9007199254740993, 2.0]}', np.int64, [9007199254740993, 2]),
        ('{"x": [0.1]}', np.float64, [0.1]),
        ('{"x": [true, 0]}', np.bool_, [True, False]),
        ("[3, 4]", np.uint8, [3, 4]),
    ],
)
def test_plain_json(tmp_path, text, dtype, want):
    np.testing.assert_array_equal(read_back(tmp_path, (dtype, ["n"]), text), want)


def test_a_json_list_of_rows_reads_as_json_lines_do(tmp_path):
    np.testing.assert_array_equal(read_back(tmp_path, (np.float32, ["n", 2]), '[{"x": [1, 2]}]'), [[1, 2]])


BAD_FILES = {
    "ragged": '{"x": [[1, 2], [3]]}',
    "null, is not a number": '{"x": [1, null]}',
    '"2", is not a number': '{"x": [1, "2"]}',
    "1.5, is not an exact integer": '{"x": [1.5]}',
    "does not fit for int32": '{"x": [3000000000]}',
    "duplicate": '{"x": [1], "x": [2]}',
    "line 2": '{"x":\n[1, 2,]}',
    "UTF-16": '{"x": [1]}'.encode("utf-16"),
    "empty": b"",
    "Git LFS": "version https://git-lfs.github.com/spec/v1\n",
    "has 3 columns": "1,2,3\n4,5,6\n",
    "not .npy, .npz": bytes(range(64)),
    "Python pickle": pickle.dumps({"x": [1]}),
    "torch.save": zipped({"inputs/data.pkl": b"\x80\x02", "inputs/data/0": b"1234"}),
    "object array": npy(np.array([{"x": 1}], object)),
    "structured": npy(np.zeros(2, [("a", "i4")])),
    "M8": npy(np.zeros(2, "M8[s]")),
    "cut short": npy(np.int32([1, 2]))[:-1],
    "several arrays": npy(np.int32([1])) * 2,
    "beyond the end": safetensors("x", "I32", [2], bytes(8))[:-1],
    "damaged": zipped({"x.npy": npy(np.int32([1]))})[:-30],
    "CRC": zipped({"x.npy": npy(np.int32([0x41414141]))}).replace(b"AAAA", b"AAAB"),
    "3000000000, does not fit": npy(np.int64([1, 3_000_000_000])),
    "must be int32[n], but the data is float32[1]": npy(np.float32([1])),
    "must be int32[n], but the data is int32[1,1]": npy(np.int32([[1]])),
}


@pytest.mark.parametrize("cause", BAD_FILES)
def test_a_bad_file_is_refused_with_its_cause(tmp_path, cause):
    model = identity(tmp_path, (np.int32, ["n"]))
    message = refusal("trace", model, "--inputs", write(tmp_path / "data", BAD_FILES[cause]))
    assert cause in message
    assert "'data'" in message


def test_a_bomb_is_refused_before_it_is_unpacked(tmp_path):
    content = bytearray(zipped({"x.npy": bytes(1000)}, zipfile.ZIP_DEFLATED))
    struct.pack_into("<I", content, 22, 3 << 30)
    struct.pack_into("<I", content, content.rindex(b"PK\1\2") + 24, 3 << 30)
    assert "bomb" in refusal("trace", MODEL, "--inputs", write(tmp_path / "in.npz", bytes(content)))


@pytest.mark.parametrize("path", ["../weights.bin", "/weights.bin", "a/../../weights.bin"])
def test_a_model_archive_may_not_lead_outside(tmp_path, path):
    archive = write(tmp_path / "model.zip", zipped({"model.onnx": MODEL.read_bytes(), path: b"1234"}))
    assert "leads outside the archive" in refusal("trace", archive)


def test_conversions_are_noted(tmp_path):
    result = check(save_arrays(tmp_path / "in.npz", {"x": X.astype(np.float64), "ids": IDS.astype(np.int32)}))
    assert result["warnings"] == [
        "Input 'x' was converted from float64 to float32.",
        "Input 'ids' was converted from int32 to int64.",
    ]


def test_binding_by_position(tmp_path):
    np.savez(tmp_path / "plain.npz", X, IDS)
    assert check(tmp_path / "plain.npz")["warnings"] == []
    renamed = check(save_arrays(tmp_path / "renamed.npz", {"b": X, "a": IDS}))
    assert "'a' was bound to the input 'ids' by position." in renamed["warnings"]
    check(write(tmp_path / "first.npy", npy(X)), write(tmp_path / "second.npy", npy(IDS)))


def test_binding_single_files(tmp_path):
    x, ids = write(tmp_path / "x.npy", npy(X)), write(tmp_path / "ids.npy", npy(IDS))
    check(ids, x)
    check(f"ids={write(tmp_path / 'a=b', npy(IDS))}", f"x={FORMATS / 'inputs.npz'}")
    check(FORMATS / "inputs.npz", f"x={write(tmp_path / 'other', npy(X + 1))}", status=1)
    partial = report("trace", MODEL, "--inputs", f"x={x}", status=0)
    assert "Input 'ids' was not given, so it was generated." in partial["warnings"]


def test_a_wrong_or_missing_name_is_refused(tmp_path):
    typo = save_arrays(tmp_path / "typo.npz", {"x": X, "idz": IDS})
    assert "gives 'idz', but the model has no such input; its inputs are 'x', 'ids'" in refusal(
        "trace", MODEL, "--inputs", typo
    )
    short = save_arrays(tmp_path / "short.npz", {"x": X})
    assert "nothing for the input 'ids'" in refusal("trace", MODEL, "--inputs", short)
    assert "no such input" in refusal("trace", MODEL, "--inputs", f"z={short}")
    assert "not clear which" in refusal("trace", MODEL, "--inputs", f"ids={typo}")


@pytest.mark.parametrize("packing", ["folder", "w", "w:gz", "w:xz"])
def test_data_sets_are_samples_in_numeric_order(tmp_path, packing):
    for number, y in (2, Y), (10, Y + 1):
        folder = tmp_path / "sets" / f"test_data_set_{number}"
        folder.mkdir(parents=True)
        for name, array in {"input_0": X, "input_1": IDS, "output_0": y}.items():
            write(folder / f"{name}.pb", numpy_helper.from_array(array).SerializeToString())
    sets = tmp_path / "sets"
    if packing != "folder":
        with tarfile.open(sets := tmp_path / "packed", packing) as archive:
            archive.add(tmp_path / "sets", ".")
    result = report("check", MODEL, "--inputs", sets, "--expected", sets, status=1)
    assert "test_data_set_10" in result["summary"]
    assert (result["outputs"][0]["sample"], result["outputs"][0]["status"]) == (1, "RESULT_DIFFERS")


def test_polygraphy_samples(tmp_path):
    def array(value):
        return {"array": base64.b64encode(npy(value)).decode(), "polygraphy_class": "ndarray"}

    file = write(tmp_path / "in.json", json.dumps([{"x": array(x), "ids": array(IDS)} for x in (X, -X)]))
    samples = report("compare", MODEL, MODEL, "--inputs", file, status=0)["inputs"]["samples"]
    assert [sample["label"] for sample in samples] == ["in.json[0]", "in.json[1]"]
    assert "number of samples differs" in refusal("check", MODEL, "--inputs", file, "--expected", DATA_SET)


FLOATS = helper.make_tensor_type_proto(TensorProto.FLOAT, ["n"])
PARTS = [np.float32([1]), np.float32([2, 3])]


@pytest.mark.parametrize(
    ("kind", "proto", "same", "other"),
    [
        (helper.make_sequence_type_proto(FLOATS), numpy_helper.from_list(PARTS), [[1], [2, 3]], [[1], [2, 4]]),
        (helper.make_optional_type_proto(FLOATS), numpy_helper.from_optional(PARTS[1], "x"), [2, 3], None),
        (helper.make_optional_type_proto(FLOATS), numpy_helper.from_optional(None), None, [1]),
        (
            helper.make_map_type_proto(TensorProto.INT64, helper.make_tensor_type_proto(TensorProto.FLOAT, [])),
            numpy_helper.from_dict({np.int64(3): np.array(1.5, np.float32)}),
            {"3": 1.5},
            {"4": 1.5},
        ),
    ],
    ids=["sequence", "optional", "none", "map"],
)
def test_values_that_are_not_tensors(tmp_path, kind, proto, same, other):
    model = make_model([], {}, [])
    model.graph.input.append(helper.make_value_info("x", kind))
    model.graph.output.append(helper.make_value_info("x", kind))
    model, inputs = save_model(tmp_path / "m.onnx", model), write(tmp_path / "in.pb", proto.SerializeToString())
    for expected, status in (same, 0), (other, 1):
        file = write(tmp_path / "out.json", json.dumps({"x": expected}))
        report("check", model, "--inputs", inputs, "--expected", file, status=status)


def test_a_check_holds_outputs_to_their_types(tmp_path):
    inputs = save_arrays(tmp_path / "in.npz", {"x": X})
    model = make_model([helper.make_node("Identity", ["x"], ["y"])], {"x": X}, {"y": (np.float32, ["n", 4])})
    lying = save_model(tmp_path / "m.onnx", model)
    for model, y, status in (lying, X, "SHAPE_MISMATCH"), (identity(tmp_path, X), np.float64(X), "TYPE_MISMATCH"):
        expected = save_arrays(tmp_path / "out.npz", {"y": y})
        result = report("check", model, "--inputs", inputs, "--expected", expected, status=1)
        assert result["outputs"][0]["status"] == status


def subtraction(path, inputs, operands, output="y"):
    return save_model(
        path, make_model([helper.make_node("Sub", operands, [output])], dict.fromkeys(inputs, X), [output])
    )


def test_two_models_pair_by_name_then_position(tmp_path):
    baseline = subtraction(tmp_path / "a.onnx", "ab", ["a", "b"])
    reordered = report("compare", baseline, subtraction(tmp_path / "b.onnx", "ba", ["a", "b"]), status=0)
    assert "The models order their inputs differently; they were paired by name." in reordered["warnings"]
    renamed = subtraction(tmp_path / "c.onnx", "qp", ["p", "q"], "z")
    warnings = " ".join(report("compare", baseline, renamed, status=1)["warnings"])
    assert "input 'a' was paired with the candidate's 'q' by position" in warnings
    assert "output 'y' was paired with the candidate's 'z' by position" in warnings
    report("compare", baseline, renamed, "--pair-input", "a=p", status=0)
    assert "no input 'r'" in refusal("compare", baseline, renamed, "--pair-input", "a=r")


def test_a_lost_output_fails_unless_it_is_left_out(tmp_path):
    nodes = [helper.make_node("Neg", ["x"], ["y"]), helper.make_node("Abs", ["x"], ["z"])]
    both = save_model(tmp_path / "a.onnx", make_model(nodes, {"x": X}, ["y", "z"]))
    one = save_model(tmp_path / "b.onnx", make_model(nodes[1:], {"x": X}, ["z"]))
    lost = report("compare", both, one, status=1)
    assert lost["summary"] == "Fault: The candidate lacks the output 'y'. The other output is identical."
    assert [(output["name"], output["status"]) for output in lost["outputs"]] == [
        ("y", "NOT_SUPPORT"),
        ("z", "SUCCESS"),
    ]
    assert "<failure" in lockstep("compare", both, one, "--format", "junit", status=1).stdout
    assert report("compare", both, one, "--pair-output", "y=", status=0)["verdict"] == "identical"
    report("compare", one, both, status=0)


def test_saving_refuses_two_values_of_one_name(tmp_path):
    nodes = [helper.make_node("SequenceConstruct", ["x"], ["y"]), helper.make_node("Abs", ["x"], ["y.0"])]
    for outputs in ["y", "y.0"], ["y.0", "y"]:
        model = save_model(tmp_path / "m.onnx", make_model(nodes, {"x": X}, outputs))
        assert "'y.0' names both" in refusal("trace", model, "--save", tmp_path / "y.npz")


def test_each_model_may_have_its_own_inputs(tmp_path):
    baseline = identity(tmp_path, X)
    candidate = save_model(
        tmp_path / "b.onnx", make_model([helper.make_node("Transpose", ["x"], ["y"])], {"x": X.T}, ["y"])
    )
    own = save_arrays(tmp_path / "a.npz", {"x": X}), save_arrays(tmp_path / "b.npz", {"x": X.T})
    report("compare", baseline, candidate, "--baseline-inputs", own[0], "--candidate-inputs", own[1], status=0)
    assert "candidate: input 'x' must be" in refusal("compare", baseline, candidate, "--inputs", own[0])

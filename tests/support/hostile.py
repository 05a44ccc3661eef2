"""Small files that ask for endless time or memory, or for what is not theirs."""

import gzip
import io
import tarfile
import zipfile

import numpy as np
from onnx import TensorProto, helper, parser

from support import make_model, tarred, zipped

HEAD = '<ir_version: 10, opset_import: ["": 18, "local": 1]>'


def parsed(body, functions="", x="float[2]"):
    return parser.parse_model(f"{HEAD} main ({x} x) => (float[n] y) {{ {body} }} {functions}").SerializeToString()


def function(name, body):
    return f'<domain: "local", opset_import: ["": 18, "local": 1]> {name} (a) => (b) {{ {body} }}'


def field_head(number, size):
    length = bytearray()
    while size >= 0x80:
        length.append(size & 0x7F | 0x80)
        size >>= 7
    return bytes([number << 3 | 2, *length, size])


def delimited(number, payload):
    return field_head(number, len(payload)) + payload


def nested_graphs(depth):
    """Written by hand, since protobuf's own encoder has a limit on depth too."""
    graph = b""
    for _ in range(depth):
        graph = delimited(1, delimited(5, delimited(6, graph)))
    return b"\x08\x08" + delimited(7, graph)


def doubling_functions(levels):
    calls = [function(f"F{k}", f"c = local.F{k + 1} (a)  b = local.F{k + 1} (c)") for k in range(levels)]
    return parsed("y = local.F0 (x)", " ".join([*calls, function(f"F{levels}", "b = Neg (a)")]))


def loop(step, results="y", more=""):
    body = f"body (int64 i, bool go, float[n] a) => (bool on, float[n] b{more}) {{ on = Identity (go)  {step} }}"
    return parsed(f'yes = Constant <value = bool {{1}}> ()  {results} = Loop ("", yes, x) <body = {body}>')


def external(location):
    model = make_model([helper.make_node("Identity", ["w"], ["y"])], {}, ["y"])
    weight = model.graph.initializer.add(name="w", data_type=TensorProto.UINT8, data_location=TensorProto.EXTERNAL)
    weight.external_data.add(key="location", value=location)
    return model.SerializeToString()


def zeros_in_a_tar(name, mebibytes):
    """A gzip file may be many, joined."""
    info = tarfile.TarInfo(name)
    info.size = mebibytes << 20
    return gzip.compress(info.tobuf()) + gzip.compress(bytes(1 << 20)) * mebibytes + gzip.compress(bytes(1024))


def link_in_a_tar(name, target):
    info = tarfile.TarInfo(name)
    info.type, info.linkname = tarfile.SYMTYPE, target
    return info.tobuf() + tarred({"model.onnx": external(name)}, "w")


def npy_header(shape):
    buffer = io.BytesIO()
    np.lib.format.write_array_header_1_0(buffer, {"descr": "<f4", "fortran_order": False, "shape": shape})
    return buffer.getvalue()


def nested_zips(depth):
    content = b""
    for _ in range(depth):
        content = zipped({"inputs.npz": content}, zipfile.ZIP_DEFLATED)
    return content


PLAIN = parsed("y = Neg (x)")
HUGE = "s = Constant <value = int64[1] {100000000000}> ()"
CAPS = {"memory-limit": "256M", "time-limit": 200}

# By name: the model, its inputs or None, and words that the refusal has.
CASES = {
    "3,000 nested subgraphs": (nested_graphs(3000), None, "nested too deeply"),
    "100,000 nested JSON lists": (PLAIN, b"[" * 100_000, "maximum parsing depth"),
    "50 nested archives": (PLAIN, nested_zips(50), "nested too deeply"),
    "a declared input of 400 GB": (parsed("y = Neg (x)", x="float[100000000000]"), None, "memory limit"),
    "a computed result of 400 GB": (parsed(f"{HUGE}  y = ConstantOfShape (s)"), None, "memory limit"),
    "an .npy header that declares 400 GB": (PLAIN, npy_header((100_000_000_000,)), "cut short"),
    "an endless Loop": (loop("b = Identity (a)"), None, "1000000 iterations"),
    "an endless Loop that doubles its state": (loop("b = Concat <axis = 0> (a, a)"), None, "memory limit"),
    "an endless Loop that keeps every state": (
        loop("b = Neg (a)  s = Constant <value = int64[1] {99999}> ()  c = Tile (a, s)", "y, all", ", float[m] c"),
        None,
        "memory limit",
    ),
    "a recursive function": (parsed("y = local.F (x)", function("F", "b = local.F (a)")), None, "call itself"),
    "functions that call each other twice, 60 deep": (doubling_functions(60), None, "over 2000000 nodes"),
    "an archive of 2 GiB of zeros": (zeros_in_a_tar("model.onnx", 2048), None, "bomb"),
    "an archive of 400 MiB of zeros": (PLAIN, zeros_in_a_tar("x.npy", 400), "not valid"),
    "external data above its folder": (external("../job.json"), None, "outside the model's folder"),
    "an archive with a path above it": (zipped({"model.onnx": PLAIN, "../w": b""}), None, "leads outside"),
    "an archive with a link": (link_in_a_tar("w", "../job.json"), None, "is a link"),
}

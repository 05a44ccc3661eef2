"""Writes starting inputs for each fuzz target under FOLDER/TARGET. Usage: seeds.py FOLDER"""

import collections
import contextlib
import dataclasses
import gzip
import hashlib
import io
import json
import sys
import tempfile
import zipfile
from pathlib import Path

import numpy as np
import onnx
import pytest
import safetensors.numpy
from onnx import numpy_helper
from onnxruntime.quantization import quantize_dynamic

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "support"))
import differential
import digits
import support

TESTS = support.ROOT / "tests"
CASES = Path(onnx.__file__).parent / "backend" / "test" / "data"
MOST_BYTES = 12000
SEEDING_TESTS = ["*ops*", "control_flow", "model_files", "nodes_mode", "comparison", "culprits"]


def case_folders():
    return sorted(path.parent for path in CASES.glob("*/*/model.onnx"))


def with_inputs_inside(folder):
    """The case's model with its tensor inputs as initializers, so that one file holds all that matters."""
    model = onnx.load(folder / "model.onnx")
    constants = {tensor.name for tensor in model.graph.initializer}
    for number, declared in enumerate([item for item in model.graph.input if item.name not in constants]):
        if declared.type.HasField("tensor_type"):
            tensor = onnx.load_tensor(folder / "test_data_set_0" / f"input_{number}.pb")
            tensor.name = declared.name
            model.graph.initializer.append(tensor)
            model.graph.input.remove(declared)
    return model.SerializeToString()


def models_of_the_tests():
    """The small models that our own tests build, which cover old opsets, other domains and control flow.

    Each test runs until it would start the binary. Gives single models, and the pairs that are compared.
    """
    models, pairs, seen = [], [], collections.Counter()

    def keep_cases(_folder, cases, *_arguments, **_options):
        for case in cases:
            kind = case.op, case.opset, tuple(case.attrs)
            seen[kind] += 1
            if seen[kind] <= 2:
                inputs = [differential.Fixed(x) if isinstance(x, np.ndarray) else x for x in case.inputs]
                model, _ = differential.build([(0, dataclasses.replace(case, inputs=inputs))])
                model.graph.node[0].name = ""
                models.append(model.SerializeToString())

    def keep_files(*arguments, **_options):
        paths = [item for item in arguments if isinstance(item, Path) and item.suffix == ".onnx" and item.is_file()]
        files = [path.read_bytes() for path in paths if path.stat().st_size <= MOST_BYTES]
        models.extend(files)
        if len(files) == 2:
            pairs.append(files)
        pytest.skip()

    differential.check_cases, support.lockstep = keep_cases, keep_files
    names = [path for pattern in SEEDING_TESTS for path in TESTS.glob(f"*/test_{pattern}.py")]
    with contextlib.redirect_stdout(io.StringIO()):
        pytest.main(["-p", "no:cacheprovider", *map(str, names)])
    return models, pairs


SMALL = """<ir_version: 9, opset_import: ["": 17]> g (float[n, 2, 4, 4] x) => (float[n, 16] y) {
    c = Conv <pads = [1, 1, 1, 1]> (x, k, b)  r = Relu (c)  s = Add (r, x)  f = Flatten (s)
    p = MatMul (f, w)  a = Add (p, v)  y = Softmax (a) }"""


def converted_pairs():
    """Every pair among a small model and its forms in low precision."""
    model, rng = onnx.parser.parse_model(SMALL), np.random.default_rng(0)
    for name, shape in {"k": (2, 2, 3, 3), "b": 2, "w": (32, 16), "v": 16}.items():
        model.graph.initializer.append(numpy_helper.from_array(rng.standard_normal(shape, np.float32) / 4, name))
    with tempfile.TemporaryDirectory() as work:
        base, rows = support.save_model(Path(work, "base"), model), rng.standard_normal((8, 2, 4, 4), np.float32)
        digits.static(base, Path(work, "qdq"), rows, per_channel=True)
        digits.static(base, Path(work, "qop"), rows, "QOperator")
        digits.half(base, Path(work, "fp16"))
        quantize_dynamic(base, Path(work, "int8"))
        digits.four_bits(base, Path(work, "q4"))
        files = [path.read_bytes() for path in sorted(Path(work).iterdir())]
    return [(baseline, candidate) for baseline in files for candidate in files]


def pair_of(baseline, candidate):
    return b"\0" + len(baseline).to_bytes(3, "little") + baseline + candidate


def written(write):
    buffer = io.BytesIO()
    write(buffer)
    return buffer.getvalue()


def arrays():
    numbers = np.arange(6).reshape(2, 3)
    yield from (numbers.astype(code) for code in ("<f4", ">f8", "<f2", "i1", ">i8", "?", "<c8", "<U3", "S2", "O"))
    yield from (np.asfortranarray(numbers), np.float32(1), np.zeros((0, 2)))


def archives(members):
    yield from (support.zipped(members, method) for method in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED))
    yield from (support.tarred(members, mode) for mode in ("w", "w:gz", "w:bz2", "w:xz"))


def requests():
    """A line "METHOD PATH", and then the body."""

    def part(header, content):
        return f"--ab\r\nContent-Disposition: form-data; name={header}\r\n\r\n{content}\r\n"

    files = part('"baseline"; filename="a.onnx"', 1) + part('"baseline-data"; filename="w/1"', 2)
    files += part('"inputs.x"; filename="x"', 3)
    files += part("inputs; filename=\"=?utf-8?B?eA==?=\"; filename*=utf-8''%C3%A9", 4)
    one = hashlib.sha256(b"1").hexdigest()
    candidate, label, atol = part('"candidate"', f"sha256:{one}/b.onnx"), part('"label"', "a=b"), part('"atol"', 1e-3)
    yield f"POST /v1/runs?wait=1&format=text\n{files}{candidate}{label}--ab--\r\n"
    yield f"POST /v1/runs?gate=true\nbaseline-name=main&candidate=sha256:{one}&tolerance=y%3D1,2,0.5&dim=n%3D2"
    yield "GET /v1/runs/run/changes?since=run\n"
    yield "GET /v1/runs/run?since=run&format=markdown\n"
    yield "GET /v1/culprits?op_type=Add&cause=weight&label=a=b&diagnosis=fault&accepted=0\n"
    yield "GET /v1/trend?output=y&metric=l2&label=a\n"
    yield "POST /v1/runs\nkind=einsum&equation=ab,bc&shape=3&project=p&branch=b&commit=c&time-limit=1&memory-limit=1M"
    yield f"PUT /v1/baselines/main\n{files}{atol}--ab--\r\n"
    yield f"PUT /v1/blobs/{one}?project=p\n1"
    yield from (f"HEAD /v1/blobs/{one}\n", "DELETE /v1/baselines/main\n", "POST /v1/runs/run/cancel\n")
    for path in (
        "runs?project=p&state=done&label=a=b&since=2020-01-01T00:00:00Z&cursor=9&limit=1&passed=false",
        "runs/run/rows?mark=~-&kind=INPUT&op_type=A&name=x&min_error=0&sort=error&cursor=1&from=0&min_local_error=1",
        "runs/run?format=rows&column-size=9&verbose=1",
        "runs/run/gate?format=junit&wait=0",
        "baselines?project=p",
        "runs/run/rows/0/tensor?side=candidate",
        "runs/run/culprits/0/reproducer",
        "trend?output=y&branch=b&cursor=3",
    ):
        yield f"GET /v1/{path}\n"


def seeds():
    lines = b'{"x": [[1, 2]], "s": ["a"]}\n{"x": [[3, Infinity]]}\n'
    """Maps each target to its inputs."""
    folders = case_folders()
    models, pairs = models_of_the_tests()
    models += [with_inputs_inside(folder) for folder in folders]
    plain = [(folder / "model.onnx").read_bytes() for folder in folders]
    pairs += converted_pairs()
    mended = [pair_of(*pair) for pair in pairs]
    pairs += [(model, model) for model in plain[::5] + models[::5]]
    samples = TESTS / "data" / "formats"
    npy = [written(lambda buffer, array=array: np.save(buffer, array)) for array in arrays()]
    pb = [path.read_bytes() for folder in folders for path in folder.glob("test_data_set_0/*_0.pb")]
    tensor = numpy_helper.from_array(np.ones(2, np.float32), "x").SerializeToString()
    documents = [{"x": [[1, 2.5], [3, 4]]}, [{"x": ["a"]}, {"x": [True]}], {"x": {"1": 0.5}}, {"x": [{"a": 1}]}]
    return {
        "model": models + plain[::5],
        "operators": models,
        "pair": [pair_of(*pair) for pair in pairs],
        "fix": mended,
        "check": [pair_of(*pair) for pair in pairs],
        "npy": npy,
        "archive": [
            *archives({"x.npy": npy[0], "arr_1.npy": npy[7]}),
            *archives({"test_data_set_0/input_0.pb": tensor, "test_data_set_1/input_0.pb": tensor}),
            *archives({"a/inputs.npz": written(lambda buffer: np.savez(buffer, x=[1])), "b.json": b'{"x": 1}'}),
        ],
        "safetensors": [
            safetensors.numpy.save({"x": np.ones((2, 3), dtype), "y": np.zeros(0, dtype)}, {"note": "a"})
            for dtype in ("f4", "f2", "i8", "?")
        ],
        "pb": pb,
        "jsonl": [lines, gzip.compress(lines), b"[1, 2]\r\n\r\n[3, NaN]"],
        "csv": [
            b'a,b,c\n1.5,"x, ""y""",TRUE\n-2e3,,0\n',
            "\ufeffTitle;;\r\n\r\nA;Größe;c\r\n1.234,5;−1 000;n/a\r\n;;\r\n".encode(),
            b",0,1\n0,0.5,1\n1,2,3",
            b"1\t2\r3\t4\r",
        ],
        "json": [json.dumps(document).encode() for document in documents]
        + [path.read_bytes() for path in samples.glob("*.json")],
        "einsum": [b"ij,jk->ik", b"bhqd,bhkd->bhqk", b"...ii->...i", b"a, ab ,bc,cd", b"i...,...j", b"abc,cd,def,fa->"],
        "requests": [text.encode() for text in requests()],
        "options": [
            b"\0baseline=a\ncandidate=b\natol=1e-3\ntolerance=y=1,2,0.5\nmemory-limit=2G\ndim=n=3\nrange=x=0:1",
            b"\0baseline=a\ncandidate=b\nshape=x=2x3\npair-input=a=b\nmode=nodes\nreport=a.md\nformat=rows",
            b"\1model=a\nexpected=b\nreferences=c\nbest-only=true\ninputs=x=a.npy",
            b"\2model=a\nall=true\nsave=a.npz\ntime-limit=2",
            b"\3equation=ij,jk\nshape=10\nperm=1\nnumber=5\nruntime=native",
        ],
    }


def main():
    for target, inputs in seeds().items():
        folder = Path(sys.argv[1]) / target
        folder.mkdir(parents=True, exist_ok=True)
        for data in inputs:
            if len(data) <= MOST_BYTES:
                (folder / hashlib.sha256(data).hexdigest()[:16]).write_bytes(data)


if __name__ == "__main__":
    main()

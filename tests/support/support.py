"""What the tests share: running the binary, and building small models."""

import io
import json
import os
import subprocess
import tarfile
import zipfile
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

ROOT = Path(__file__).resolve().parents[2]
BINARY = Path(os.environ.get("LOCKSTEP_BIN", ROOT / "build" / "lockstep")).resolve()
MODELS = ROOT / "tests" / "corpus" / "models"
FORMATS = ROOT / "tests" / "data" / "formats"


def lockstep(*args, status=None, timeout=120, **popen):
    """Run the binary. A crash or a sanitizer's finding always fails; so does any status but `status`, if given."""
    done = subprocess.run(
        [BINARY, *map(str, args)], capture_output=True, text=True, timeout=timeout, check=False, **popen
    )
    allowed = (0, 1, 2) if status is None else (status,)
    assert done.returncode in allowed, f"exit {done.returncode}\n{done.stderr[-4000:]}\n{done.stdout[:2000]}"
    return done


def report(*args, status=None, **popen):
    """The JSON report of a run on one thread, unless the arguments say otherwise."""
    done = lockstep(args[0], "--threads", 1, "--format", "json", *args[1:], status=status, **popen)
    assert done.stdout, done.stderr
    return json.loads(done.stdout)


def refusal(*args, **popen):
    """The one sentence with which a command declines to run."""
    lines = lockstep(*args, status=2, **popen).stderr.splitlines()
    assert len(lines) == 1, lines
    return lines[0]


def declare(name, like):
    """A declaration from an array, from (dtype, shape), or from None for no type at all."""
    if like is None:
        return onnx.ValueInfoProto(name=name)
    dtype, shape = like if isinstance(like, tuple) else (like.dtype, like.shape)
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape)


def make_model(nodes, inputs, outputs, initializers=None, opset=18, domains=None, functions=()):
    """`inputs` and `outputs` map names to what `declare` takes; `outputs` may also be a list of names."""
    if not isinstance(outputs, dict):
        outputs = dict.fromkeys(outputs)
    graph = helper.make_graph(
        nodes,
        "test",
        [declare(*item) for item in inputs.items()],
        [declare(*item) for item in outputs.items()],
        [numpy_helper.from_array(np.asarray(value), name) for name, value in (initializers or {}).items()],
    )
    opsets = [helper.make_opsetid(*item) for item in {"": opset, **(domains or {})}.items()]
    return helper.make_model(graph, opset_imports=opsets, functions=list(functions), ir_version=10)


def save_model(path, model):
    Path(path).write_bytes(model.SerializeToString())
    return path


def save_arrays(path, arrays):
    np.savez(path, **arrays)
    return path


def zipped(members, compression=zipfile.ZIP_STORED):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", compression) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def tarred(members, mode):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode=mode) as archive:
        for name, content in members.items():
            info = tarfile.TarInfo(name)
            info.size = len(content)
            archive.addfile(info, io.BytesIO(content))
    return buffer.getvalue()


def evaluate(folder, model, inputs, *options):
    """Our evaluator's outputs by name. With "--all" among the options, every result."""
    arguments = ["trace", save_model(folder / "model.onnx", model), "--save", folder / "saved.npz"]
    if inputs:
        arguments += ["--inputs", save_arrays(folder / "inputs.npz", inputs)]
    lockstep(*arguments, "--threads", 1, *options, status=0)
    with np.load(folder / "saved.npz") as saved:
        return dict(saved)


def onnxruntime_outputs(model, inputs, optimised=False):
    """The oracle's outputs by name, by default with its optimisations off. `model` is a ModelProto or a path."""
    import onnxruntime  # slow to import, and most tests do without it

    options = onnxruntime.SessionOptions()
    if not optimised:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else str(model)
    session = onnxruntime.InferenceSession(source, options, providers=["CPUExecutionProvider"])
    names = [output.name for output in session.get_outputs()]
    return dict(zip(names, session.run(None, dict(inputs)), strict=True))

"""Data sets, tasks and requirements as form fields."""

import gzip
import io

import numpy as np
from onnx import helper

from service import until
from support import make_model, zipped


def npy(array):
    buffer = io.BytesIO()
    np.save(buffer, array)
    return buffer.getvalue()


def scorer(width, offset):
    nodes = [helper.make_node("Add", ["x", "offset"], ["y"])]
    offsets = {"offset": np.pad(np.float32([offset]), (0, width - 1))}
    return make_model(nodes, {"x": (np.float32, ["n", width])}, ["y"], offsets).SerializeToString()


def test_a_worker_unpacks_batches_and_gates_a_labelled_set(server):
    x = np.random.default_rng(0).standard_normal((50, 20000)).astype(np.float32)
    labels = x.argmax(1)
    shifted = x + np.pad(np.float32([4]), (0, 19999))
    drop = (shifted.argmax(1) != labels).mean()
    assert 0 < drop < 1 and x.nbytes > 2 << 20  # too much to unpack in memory
    run = server.run(
        baseline=scorer(20000, 0),
        candidate=scorer(20000, 4),
        inputs=("rows.zip", zipped({f"{k}.npy": npy(row) for k, row in enumerate(x)}, 8)),
        labels=("labels.csv.gz", gzip.compress("\n".join(map(str, ["label", *labels])).encode())),
        batch=16,
        require=["accuracy_drop=0", "samples=4"],
        fail_on="outputs",
    )
    assert run["passed"] is False, run["summary"]
    assert [(r["value"], r["met"]) for r in run["requirements"]] == [(drop, False), (4, True)]


def test_a_misspelt_requirement_is_refused_before_a_run_is_made(server):
    response = server.post(baseline=scorer(2, 0), candidate=scorer(2, 0), require="top_1=0.9")
    assert (response.status_code, "top1" in response.text) == (400, True)


def test_a_long_run_shows_how_far_it_is(server):
    rows = "x.npy.gz", gzip.compress(npy(np.zeros((2_000_000, 1), np.float32)), 1)
    path = server.submit(baseline=scorer(1, 0), candidate=scorer(1, 0), inputs=rows, batch=1)

    def under_way():
        progress = server.get(path).json().get("progress", {})
        return progress.get("phase") == "samples" and 0 < progress["share"] < 1

    until(under_way)
    server.request("DELETE", path)

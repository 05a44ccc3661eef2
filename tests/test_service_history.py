"""Lists, filters and trends, against the same filters written in Python."""

import itertools
import math
import sqlite3
from contextlib import closing

import numpy as np
import pytest
from onnx import helper

from service import Server, scaler
from support import MODELS, make_model

FACTORS = [2, 3, 2, 2.001, 4, 5]


@pytest.fixture(scope="module")
def runs(server):
    """Newest first, as lists give them."""
    made = [
        server.run(
            baseline=scaler(),
            candidate=scaler(factor),
            project="net",
            branch=["main", "fix/'x'"][i % 2],
            commit=f"c{i}",
            label=[f"third={i % 3}", "nightly"],
        )
        for i, factor in enumerate(FACTORS)
    ]
    made.append(server.run(baseline=scaler(), candidate=b"", project="net", label="nightly"))
    return made[::-1]


@pytest.fixture(scope="module")
def converted(server):
    folder = MODELS / "bert"
    return server.run(baseline=folder / "base.onnx", candidate=folder / "fp16.onnx", inputs=folder / "inputs.npz")


@pytest.mark.parametrize(
    "query",
    [{"branch": "fix/'x'"}, {"commit": "c2"}, {"verdict": "close"}, {"state": "failed"}, {"kind": "compare"}]
    + [{"branch": "main", "verdict": "identical"}],
)
def test_filters_of_runs(server, runs, query):
    expected = [run["id"] for run in runs if query.items() <= run.items()]
    assert expected
    assert [run["id"] for run in server.pages("/v1/runs", "runs", project="net", limit=2, **query)] == expected
    labelled = server.pages("/v1/runs", "runs", project="net", label="nightly", limit=2, **query)
    assert [run["id"] for run in labelled] == expected


def test_labels_times_and_outcomes(server, runs):
    def commits(**query):
        return [run["commit"] for run in server.pages("/v1/runs", "runs", project="net", limit=2, **query)]

    assert commits(label="third=1") == ["c4", "c1"]
    assert commits(label="third=1", branch="main") == ["c4"]
    assert commits(label="nightly", passed="true") == ["c3", "c2", "c0"]
    assert commits(since=runs[2]["created_at"]) == [None, "c5", "c4"]
    assert commits(since="2001-02-03T04:05:06+02:00") == commits(since=981173106) == commits()
    assert commits(since="2999-01-01") == []


def test_since_survives_a_clock_that_went_back(tmp_path):
    with Server(tmp_path) as server:
        ids = [server.run(kind="trace", model=scaler())["id"] for _ in range(3)]
        with closing(sqlite3.connect(server.data / "lockstep.db")) as database, database:
            times = zip((9000, 1000, 5000), ids, strict=True)
            database.executemany("UPDATE runs SET created_at = ? WHERE id = ?", times)
        assert [run["id"] for run in server.pages("/v1/runs", "runs", since=2)] == [ids[2], ids[0]]


def test_trend(server, runs):
    trend = server.get("/v1/trend", project="net", output="y").json()
    assert [point["metrics"] for point in trend["points"]] == [run["outputs"][0]["metrics"] for run in runs[1:]]
    assert server.pages("/v1/trend", "points", project="net", output="y", limit=4) == trend["points"]
    assert (trend["first_failure"]["commit"], trend["failing_since"]["commit"]) == ("c1", "c4")
    assert server.get("/v1/trend", project="net", output="y", branch="main").json()["first_failure"]["commit"] == "c4"
    assert server.get("/v1/trend", project="net", output="z").json()["first_failure"] is None


def error(row, member="metrics"):
    metrics = row.get(member)
    return -1 if not metrics else math.inf if metrics["dnan"] else float(metrics["abs"])


def sides(row, member):
    return [side[member] for side in (row["baseline"], row["candidate"]) if side]


@pytest.mark.parametrize(
    ("query", "keeps"),
    [
        ({"min_error": 0}, lambda row: error(row) >= 0),
        ({"mark": "+-"}, lambda row: row["mark"] in "+-"),
        ({"kind": "INPUT"}, lambda row: "INPUT" in sides(row, "kind")),
        ({"op_type": "MatMul"}, lambda row: "MatMul" in sides(row, "op_type")),
        ({"name": "SOFTMAX_"}, lambda row: any("softmax_" in name.lower() for name in sides(row, "name"))),
        ({"op_type": "Add", "mark": "~="}, lambda row: "Add" in sides(row, "op_type") and row["mark"] in "~="),
        ({"min_error": 1e-3}, lambda row: error(row) >= 1e-3),
        ({"min_local_error": 1e-4}, lambda row: error(row, "local_metrics") >= 1e-4),
    ],
)
def test_filters_and_orders_of_rows(server, converted, query, keeps):
    kept = [row for row in converted["rows"] if keeps(row)]
    assert 0 < len(kept) < converted["row_count"]
    orders = {
        "index": lambda row: 0,
        "error": lambda row: -error(row),
        "local_error": lambda row: -error(row, "local_metrics"),
    }
    for sort, key in orders.items():
        for limit in (23, 150):
            found = server.pages(f"/v1/runs/{converted['id']}/rows", "rows", sort=sort, limit=limit, **query)
            assert found == sorted(kept, key=key)


def test_rows_from_an_index(server, converted):
    page = server.get(f"/v1/runs/{converted['id']}/rows", limit=3, **{"from": 50}).json()
    assert page["rows"] == converted["rows"][50:53]


@pytest.mark.parametrize("sort", ["index", "error"])
def test_a_cursor_reaches_no_other_runs_rows(server, converted, sort):
    server.run(baseline=scaler(), candidate=scaler(3))
    for cursor in (converted["row_count"], 2**32, 2**63 - 1):
        page = server.get(f"/v1/runs/{converted['id']}/rows", sort=sort, cursor=cursor).json()
        assert page == {"rows": [], "next": None}


def test_long_names_are_searched_to_their_ends(server):
    names = ["x", *("n" * length + "End" for length in (251, 252, 253, 70_000)), "y"]
    nodes = [helper.make_node("Neg", [a], [b]) for a, b in itertools.pairwise(names)]
    run = server.run(kind="trace", model=make_model(nodes, {"x": (np.float32, [2])}, ["y"]).SerializeToString())
    found = server.pages(f"/v1/runs/{run['id']}/rows", "rows", name="nenD", op_type="Neg")
    assert [row["candidate"]["name"] for row in found] == names[1:-1]


def test_a_nan_is_the_largest_error(server):
    x = {"x": (np.float32, [2, 8])}
    steps = [helper.make_node("Abs", ["x"], ["a"]), helper.make_node("Neg", ["a"], ["b"])]
    models = [make_model([*steps, helper.make_node("Sqrt", [name], ["y"])], x, {"y": x["x"]}) for name in "ab"]
    run = server.run(baseline=models[0].SerializeToString(), candidate=models[1].SerializeToString())
    worst = server.get(f"/v1/runs/{run['id']}/rows", min_error=1e300, sort="error").json()["rows"]
    assert worst and all(row["metrics"]["dnan"] for row in worst)

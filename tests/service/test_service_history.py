"""Lists, filters and trends, against the same filters written in Python."""

import itertools
import json
import math
import sqlite3
from contextlib import closing

import numpy as np
import pytest
from onnx import helper

from service import Server, problem, scaler, server_whose_workers_report
from support import MODELS, make_model

FACTORS = [2, 3, 2, 2.001, 4, 5]


@pytest.fixture(scope="module")
def runs(server):
    """Newest first, as lists give them."""
    made = [
        server.run(
            baseline=scaler(),
            candidate=scaler(factor),
            fail_on="outputs",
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


def two_stages(first="Relu", second="Sigmoid"):
    nodes = [helper.make_node(first, ["x"], ["y"], "first"), helper.make_node(second, ["x"], ["z"], "second")]
    return make_model(nodes, {"x": (np.float32, [2, 8])}, ["y", "z"]).SerializeToString()


@pytest.fixture(scope="module")
def series(server):
    """A fault in the first node, then in both, then in the second. Runs of other series lie between."""
    place = {"baseline": two_stages(), "project": "series", "branch": "pr", "label": ["a=1", "b=2"]}
    made = []
    for i, kinds in enumerate([("Abs", "Sigmoid"), ("Abs", "Tanh"), ("Relu", "Tanh")]):
        made.append(server.run(candidate=two_stages(*kinds), commit=f"s{i}", **place))
        for other in ({"branch": "main"}, {"label": "a=1"}, {"project": "elsewhere"}, {"candidate": b""}):
            server.run(**{"candidate": two_stages(), **place, **other})
        place["label"].reverse()
    return made


def blamed(culprits):
    return [culprit["candidate"]["nodes"][0]["name"] for culprit in culprits]


def test_changes_since_the_last_run_like_it(server, series):
    def changes(run, **query):
        found = server.get(f"/v1/runs/{run['id']}/changes", **query).json()
        return (found["since"] or {}).get("commit"), *(blamed(found[key]) for key in ("new", "gone", "unchanged"))

    assert [changes(run) for run in series] == [
        (None, ["first"], [], []),
        ("s0", ["second"], [], ["first"]),
        ("s1", [], ["first"], ["second"]),
    ]
    assert server.get(f"/v1/runs/{series[2]['id']}/changes").json()["matched_by"] == "fingerprint"
    assert len(server.pages("/v1/runs", "runs", project="series", branch="pr", diagnosis="fault")) == 3
    assert changes(series[2], since=series[0]["id"]) == ("s0", ["second"], ["first"], [])
    outputs = server.get(f"/v1/runs/{series[2]['id']}/changes").json()["outputs"]
    for when, run in (("before", series[1]), ("after", series[2])):
        measures = [{key: output[key] for key in ("status", "metrics", "pooled")} for output in run["outputs"]]
        assert [output[when] for output in outputs] == measures


def test_only_runs_that_are_done_are_compared(server, series):
    failed, done = server.get("/v1/runs", state="failed").json()["runs"][0]["id"], series[0]["id"]
    problem(server.get(f"/v1/runs/{failed}/changes"), 409)
    problem(server.get(f"/v1/runs/{done}/changes", since=failed), 409)
    problem(server.get(f"/v1/runs/{done}/changes", since="yesterday"), 404)


def test_a_comment_says_what_changed(server, series):
    first, _, last = (f"/v1/runs/{run['id']}" for run in series)
    assert "Since run" not in server.get(first, format="markdown").text
    comment = server.get(last, format="markdown", since=series[0]["id"]).text
    sections = dict(section.split("\n", 1) for section in comment.split("### ")[1:])
    assert "of commit s0, which failed, the culprits are: 1 new, 1 gone, 0 unchanged" in comment
    assert "Tanh" in sections["New culprits"] and "Abs" in sections["Culprits that are gone"]
    assert "| y | status | RESULT_DIFFERS | SUCCESS |" in sections["Metrics that moved"]
    assert f"| z | l2 | 0 | {series[2]['outputs'][1]['pooled']['l2']:.3g} |" in sections["Metrics that moved"]
    assert "of commit s1" in server.get(last, format="markdown").text


def test_a_metrics_trend_by_branch_and_label(server, series):
    query = {"project": "series", "branch": "pr", "label": "b=2", "output": "z"}
    for metric, source in (("l2", "pooled"), ("rel", "metrics")):
        points = server.pages("/v1/trend", "points", metric=metric, limit=2, **query)
        assert [point["value"] for point in points[::-1]] == [run["outputs"][1][source][metric] for run in series]
    problem(server.get("/v1/trend", metric="$[", **query), 400)


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ({}, ["s2 second", "s1 second", "s1 first", "s0 first"]),
        ({"op_type": "Abs"}, ["s1 first", "s0 first"]),
        ({"op_type": "Sigmoid", "cause": "operator", "label": "b=2", "accepted": "false"}, ["s2 second", "s1 second"]),
        ({"cause": "operator", "commit": "s1", "nature": "logic"}, ["s1 second", "s1 first"]),
        ({"cause": "weight"}, []),
        ({"branch": "main"}, []),
    ],
)
def test_culprits_across_runs(server, series, query, expected):
    found = server.pages("/v1/culprits", "culprits", project="series", limit=1, **query)
    assert [
        f"{culprit['run']['commit']} {name}" for culprit, name in zip(found, blamed(found), strict=True)
    ] == expected
    for culprit in found:
        run = next(run for run in series if run["id"] == culprit["run"]["id"])
        assert run["culprits"][culprit["index"]].items() <= culprit.items()


def test_diagnoses_and_fingerprints_are_what_history_goes_by(tmp_path):
    """The heads are made up, so that only the fingerprint tells the culprits apart."""
    with server_whose_workers_report(tmp_path, b"") as server:
        for diagnosis, prints in (("fault", ["a", "b"]), ("undecided", ["b", "c"])):
            culprits = [{"nature": "logic", "message": "m", "fingerprint": name} for name in prints]
            head = {"state": "done", "diagnosis": diagnosis, "culprits": culprits}
            (tmp_path / "head.json").write_text(json.dumps(head))
            run = server.run(baseline=b"", candidate=b"", label="n")
        changes = server.get(f"/v1/runs/{run['id']}/changes").json()
        assert [changes[key][0]["fingerprint"] for key in ("gone", "unchanged", "new")] == ["a", "b", "c"]
        assert "may only have been missed" in server.get(f"/v1/runs/{run['id']}", format="markdown").text
        for more in ({}, {"label": "n"}, {"project": ""}):
            assert [found["id"] for found in server.pages("/v1/runs", "runs", diagnosis="undecided", **more)] == [
                run["id"]
            ]
        assert len(server.pages("/v1/culprits", "culprits", fingerprint="b")) == 2
        assert len(server.pages("/v1/culprits", "culprits", fingerprint="b", diagnosis="fault")) == 1

"""Data sets as people keep them: each form must give the model the same rows, in the same order."""

import gzip
import io
import json

import numpy as np
import pandas
import pytest
from onnx import helper

from support import lockstep, make_model, refusal, report, save_arrays, save_model, tarred, zipped

RNG = np.random.default_rng(0)
X = RNG.standard_normal((11, 3)).astype(np.float32)
IDS = RNG.integers(0, 9, (11, 2))
ROWS = [{"x": x.tolist(), "ids": ids.tolist()} for x, ids in zip(X, IDS, strict=True)]


def echo(folder, **inputs):
    """A model that hands each input NAME on as NAME_out."""
    nodes = [helper.make_node("Identity", [name], [f"{name}_out"]) for name in inputs]
    return save_model(folder / "echo.onnx", make_model(nodes, inputs, {f"{n}_out": t for n, t in inputs.items()}))


def npy(array):
    buffer = io.BytesIO()
    np.save(buffer, array)
    return buffer.getvalue()


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def lines(records):
    return "".join(json.dumps(record) + "\n" for record in records)


def files(folder, members):
    for name, content in members.items():
        write(folder / name, content)
    return folder


def row_files(array, prefix=""):
    """In an order that is not theirs, and with names that sort wrongly as text."""
    return {f"{prefix}row{k}.npy": npy(array[k]) for k in reversed(range(len(array)))}


def compressed(path, **arrays):
    np.savez_compressed(path, **arrays)
    return path


def received(folder, model, expected, *options):
    """The report of a check that passes only if the model gets exactly these rows."""
    path = save_arrays(folder / "expected.npz", {f"{name}_out": array for name, array in expected.items()})
    run = report("check", model, "--expected", path, *options, status=0)
    assert run["verdict"] == "identical"
    return run


FORMS = {
    "npz": lambda d: [save_arrays(d / "a.npz", {"x": X, "ids": IDS})],
    "compressed npz": lambda d: [compressed(d / "a.npz", x=X, ids=IDS)],
    "shards": lambda d: [save_arrays(d / f"{k}.npz", {"x": X[k : k + 6], "ids": IDS[k : k + 6]}) for k in (0, 6)],
    "gzipped npy": lambda d: [write(d / f"{n}.npy.gz", gzip.compress(npy(a))) for n, a in (("ids", IDS), ("x", X))],
    "json lines": lambda d: [write(d / "a.jsonl", lines(ROWS))],
    "json lines from windows": lambda d: [write(d / "a.txt", "\ufeff" + lines(ROWS).replace("\n", "\r\n \r\n"))],
    "gzipped json lines": lambda d: [write(d / "a.jsonl.gz", gzip.compress(lines(ROWS).encode()))],
    "a json list": lambda d: [write(d / "a.json", json.dumps(ROWS))],
    "a folder for each input": lambda d: [files(d / "set", row_files(X, "x/") | row_files(IDS, "ids/"))],
    "a tar of those": lambda d: [write(d / "a.tgz", tarred(row_files(X, "s/x/") | row_files(IDS, "s/ids/"), "w:gz"))],
    "rows beside an array": lambda d: [f"x={files(d / 'rows', row_files(X[:, None]))}", write(d / "ids.npy", npy(IDS))],
    "bare lists and a table": lambda d: [
        f"x={write(d / 'a.jsonl', lines(X.tolist()))}",
        f"ids={write(d / 'b.csv', ''.join(f'{a},{b}{chr(10)}' for a, b in IDS))}",
    ],
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_batches(tmp_path, form):
    model = echo(tmp_path, x=(np.float32, ["n", 3]), ids=(np.int64, ["n", 2]))
    options = [word for item in FORMS[form](tmp_path) for word in ("--inputs", item)]
    run = received(tmp_path, model, {"x": X, "ids": IDS}, *options, "--batch", 4)
    assert [sample["values"][0]["shape"] for sample in run["inputs"]["samples"]] == [[4, 3], [4, 3], [3, 3]]


@pytest.mark.parametrize("packed", [False, True])
def test_a_folder_of_rows_feeds_the_only_input(tmp_path, packed):
    rows = write(tmp_path / "rows.zip", zipped(row_files(X))) if packed else files(tmp_path / "rows", row_files(X))
    run = received(tmp_path, echo(tmp_path, x=(np.float32, ["n", 3])), {"x": X}, "--inputs", rows, "--batch", 8)
    assert run["inputs"]["samples"][1]["label"] == f"{rows.name}/row8 to row10"


def test_without_a_batch_size_each_line_is_a_sample(tmp_path):
    data = write(tmp_path / "a.jsonl", lines({"x": list(range(k))} for k in (2, 2, 5)))
    model = echo(tmp_path, x=(np.int64, ["n", "t"]))
    samples = report("compare", model, model, "--inputs", data, status=0)["inputs"]["samples"]
    assert [(s["label"], s["values"][0]["shape"]) for s in samples[1:]] == [
        ("a.jsonl line 2", [1, 2]),
        ("a.jsonl line 3", [1, 5]),
    ]
    run = report("compare", model, model, "--inputs", data, "--batch", 3, status=0)
    assert [s["values"][0]["shape"] for s in run["inputs"]["samples"]] == [[2, 2], [1, 5]]
    assert any("different shapes" in warning for warning in run["warnings"])


def test_an_input_without_rows_goes_whole_to_every_batch(tmp_path):
    model = echo(tmp_path, x=(np.float32, ["n", 3]), limit=(np.float32, []), mean=(np.float32, [3]))
    data = save_arrays(tmp_path / "a.npz", {"x": X, "limit": X[0, 0], "mean": X[0]})
    last = report("compare", model, model, "--inputs", data, "--batch", 4, status=0)["inputs"]["samples"][2]
    assert (last["label"], [value["shape"] for value in last["values"]]) == ("a.npz[8:11]", [[3, 3], [], [3]])


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda d: save_arrays(d / "a.npz", {"x": X, "ids": IDS[:9]}), "11 rows of 'x', but 9 of 'ids'"),
        (lambda d: save_arrays(d / "a.npz", {"x": X[:0], "ids": IDS[:0]}), "no rows"),
        (lambda d: write(d / "a.jsonl", lines(ROWS) + '{"x": [1, 2, 3]}'), "line 12': input 'ids': the line has no"),
        (lambda d: write(d / "a.jsonl", lines(ROWS) + '\n{"x": [1, 2'), "not valid JSON: line 13"),
        (lambda d: write(d / "a.gz", gzip.compress(lines(ROWS).encode())[:-9]), "cut short"),
        (lambda d: write(d / "a.gz", gzip.compress(gzip.compress(b"{}"))), "compressed twice"),
    ],
)
def test_a_broken_data_set_is_refused_with_its_cause(tmp_path, make, words):
    model = echo(tmp_path, x=(np.float32, ["n", 3]), ids=(np.int64, ["n", 2]))
    assert words in refusal("compare", model, model, "--inputs", make(tmp_path), "--batch", 4)


def test_a_compressed_set_far_larger_than_the_memory_limit_is_streamed(tmp_path):
    masks = np.zeros((130, 1 << 20), np.float32)
    masks[-1, -1] = 7
    assert masks.nbytes > 512 << 20
    nodes = [helper.make_node("ReduceMax", ["x"], ["y"], axes=[1], keepdims=0)]
    model = save_model(tmp_path / "m.onnx", make_model(nodes, {"x": (np.float32, ["n", 1 << 20])}, ["y"], opset=13))
    expected = write(tmp_path / "y.npy", npy(masks.max(axis=1)))
    data = compressed(tmp_path / "masks.npz", x=masks)
    lockstep("check", model, "--inputs", data, "--expected", expected, "--batch", 1, "--memory-limit", "32M", status=0)


def test_a_missing_temporary_folder_is_named_as_the_cause(tmp_path):
    data = compressed(tmp_path / "a.npz", x=np.ones((1 << 20, 3), np.float32))
    model = echo(tmp_path, x=(np.float32, ["n", 3]))
    assert "TMPDIR" in refusal("trace", model, "--inputs", data, env={"TMPDIR": str(tmp_path / "absent")})


TABLE = {
    "age": np.array([[34], [51], [28]]),
    "income": np.array([[52000.5], [-1.25], [np.nan]], np.float32),
    "größe": np.array(["Zürich", 'a, "b"', "Oslo"]),
}
CLEAN = 'age,income,größe\n34,52000.5,Zürich\n51,-1.25,"a, ""b"""\n28,,Oslo\n'
GERMAN = 'age;income;größe\r\n34;52.000,5;Zürich\r\n51;\u22121,250;"a, ""b"""\r\n28;#N/A;Oslo'
SHEETS = {
    "clean": CLEAN,
    "a mark, semicolons and decimal commas": "\ufeff" + GERMAN,
    "a title and empty rows": "Customers, 2024;;\r\nExported;today;\r\n;;\r\n" + GERMAN + "\r\n;;\r\n\r\n",
    "excel's hint": "sep=;\n" + GERMAN,
    "other letters": CLEAN.replace("age,income,größe", "AGE , Income,GRÖSSE").replace("ü", "u\u0308"),
    "pandas' index and a further column": ',größe,note,income,age\n0,Zürich,,"52,000.5",34.0\n'
    '1,"a, ""b""","two\nlines",-125e-2,51\n2,Oslo,,NaN,28\n',
    "tabs and old line ends": 'age\tincome\tgröße\r34\t52000.5\tZürich\r51\t-1.250\ta, "b"\r28\t\tOslo\r',
}


def table_model(folder):
    return echo(folder, age=(np.int64, ["n", 1]), income=(np.float32, ["n", 1]), größe=(object, ["n"]))


@pytest.mark.parametrize("sheet", SHEETS)
def test_columns_bind_by_name_however_a_spreadsheet_saved_them(tmp_path, sheet):
    received(tmp_path, table_model(tmp_path), TABLE, "--inputs", write(tmp_path / "t.csv", SHEETS[sheet]))


@pytest.mark.parametrize("header", ["", "x,y,z\n", "0,1,2\n", "Title\n\na,b,c\n", "Title\n"])
@pytest.mark.parametrize(("rows", "samples"), [("n", 1), (1, 11)])
def test_columns_fill_a_single_input_in_order(tmp_path, header, rows, samples):
    data = write(tmp_path / "t.csv", header + "".join(",".join(map(repr, row)) + "\n" for row in X.tolist()))
    run = received(tmp_path, echo(tmp_path, x=(np.float32, [rows, 3])), {"x": X}, "--inputs", data)
    assert run["inputs"]["count"] == samples


@pytest.mark.parametrize(("missing", "row"), [("", 0), ("", 2), ("NA", 0)])
@pytest.mark.parametrize(("columns", "header"), [(["x"], True), (["x"], False), (["name", "x"], True)])
def test_a_row_whose_number_is_missing_is_kept(tmp_path, columns, header, missing, row):
    x = np.float32([[1.5], [2], [3]])
    x[row] = np.nan
    frame = pandas.DataFrame({"name": list("abc"), "x": x[:, 0]})[columns]
    frame.to_csv(tmp_path / "t.csv", index=False, header=header, na_rep=missing)
    received(tmp_path, echo(tmp_path, x=(np.float32, ["n", 1])), {"x": x}, "--inputs", tmp_path / "t.csv")


@pytest.mark.parametrize("top", ["#DIV/0!", "x\n#NAME?"])
def test_a_spreadsheets_error_is_not_taken_for_a_header(tmp_path, top):
    model, data = echo(tmp_path, x=(np.float32, ["n", 1])), write(tmp_path / "t.csv", top + "\n1\n2\n")
    assert f"'{top.split()[-1]}' is not a number" in refusal("trace", model, "--inputs", data)


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("age;income;größe\n1;1,250;a\n2;3;b\n", "line 2': input 'income': column 2, income: '1,250' is ambiguous"),
        ("age;income;größe\n1;1.250;a\n2;3;b\n", "'1.250' is ambiguous"),
        (CLEAN.replace("-1.25", "ca. 1"), "line 3': input 'income': column 2, income: 'ca. 1' is not a number"),
        (CLEAN.replace("51", "5.1"), "not a whole number"),
        (CLEAN.replace("51", ""), "missing"),
        (CLEAN.replace("-1.25", "-1,25"), "line 3 has 4 cells"),
        (CLEAN + '1,2,"open', "line 5 is never closed"),
        (CLEAN.replace("income", "pay"), "nothing for the input 'income'"),
        (CLEAN.splitlines()[0], "no rows"),
        (CLEAN.encode().replace("ü".encode(), b"\xfc"), "not UTF-8"),
        (CLEAN.encode("utf-16"), "UTF-16"),
        (zipped({"xl/workbook.xml": ""}), "Excel workbook"),
    ],
)
def test_a_table_that_is_unclear_is_refused_with_its_cause(tmp_path, content, words):
    assert words in refusal("trace", table_model(tmp_path), "--inputs", write(tmp_path / "t.csv", content))


def test_labels_and_remarks_are_no_features(tmp_path):
    rows = "".join(f"row {k},{a!r},{k % 3},{b!r},{c!r}\n" for k, (a, b, c) in enumerate(X.tolist()))
    data, model = write(tmp_path / "t.csv", "name,a,Label,b,c\n" + rows), echo(tmp_path, x=(np.float32, ["n", 3]))
    run = received(tmp_path, model, {"x": X}, "--inputs", data, "--labels", data)
    assert run["outputs"][0]["pooled"]["accuracy"]["baseline"] == (X.argmax(1) == np.arange(11) % 3).mean()
    assert "has 5 columns, from 'name' to 'c', but 'x' takes 3" in refusal("trace", model, "--inputs", data)


def test_a_slip_in_a_first_row_does_not_make_it_a_header(tmp_path):
    data = write(tmp_path / "t.csv", "1,z,3\n4,5,6\n")
    assert "'z' is not a number" in refusal("trace", echo(tmp_path, x=(np.float32, ["n", 3])), "--inputs", data)

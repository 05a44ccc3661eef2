"""The viewer from upload to download: its rows, its history, and every kind of run."""

import io
import re
import zipfile

import numpy as np
import pytest
from onnx.helper import make_node
from playwright.sync_api import expect

from faulty import HOSTILE, chain_pair
from service import Server
from support import ROOT, lockstep, make_model, onnxruntime_outputs, save_arrays


@pytest.fixture(scope="module")
def pair(tmp_path_factory):
    return chain_pair(tmp_path_factory.mktemp("pair"), length=400, at=300)


@pytest.fixture(scope="module")
def run(server, pair):
    return server.run(baseline=pair[0], candidate=pair[1])


@pytest.fixture(params=["served", "file"])
def address(request, server, run, pair, tmp_path):
    """The same run from the API, and as a report in one file."""
    if request.param == "served":
        return f"{server.url}/#/runs/{run['id']}"
    lockstep("compare", *pair, "--threads", 1, "--report", tmp_path / "report.html", status=1)
    return (tmp_path / "report.html").as_uri() + "#"


def open_run(page, server, query="", **fields):
    run = server.run(**fields)
    page.goto(f"{server.url}/#/runs/{run['id']}{query}")
    return run


def download(page, button):
    with page.expect_download() as started:
        page.get_by_role("button", name=button).click()
    return io.BytesIO(started.value.path().read_bytes())


def worst_elements(page):
    page.get_by_role("button", name="Show heat map").click()
    expect(page.locator("canvas")).to_be_visible()
    return [line.split("\t") for line in page.locator(".heat tbody tr").all_inner_texts()]


def test_the_viewer_is_small():
    served = [path for path in (ROOT / "static").iterdir() if path.suffix in (".js", ".css", ".html", ".svg")]
    assert 0 < sum(path.stat().st_size for path in served) < 300_000


def test_from_upload_to_reproducer(page, server, tmp_path):
    pair = chain_pair(tmp_path)
    x = np.random.default_rng(0).normal(size=(2, 3, 8)).astype(np.float32)
    page.goto(server.url)
    page.get_by_role("link", name="New run").click()
    page.get_by_label("baseline").set_input_files(pair[0])
    page.get_by_label("candidate").set_input_files(pair[1])
    page.get_by_label("inputs").set_input_files(save_arrays(tmp_path / "x.npz", {"x": x}))
    page.get_by_role("button", name="Start the run").click()

    expect(page.locator(".verdict")).to_contain_text("Failed")
    expect(page.locator(".culprit h3")).to_contain_text("alpha")
    expect(page.locator(".culprit mark")).to_have_text(["alpha = 0.125", "alpha = 0.5"])
    page.get_by_role("link", name="Go to row").click()
    selected = page.get_by_role("option", selected=True).and_(page.locator(".line"))
    expect(selected).to_contain_text("LeakyRelu")
    expect(selected).to_be_in_viewport()

    expected, got = (np.load(download(page, f"Download {side}.npy")) for side in ("baseline", "candidate"))
    gaps = np.abs(got - expected)
    place = np.unravel_index(gaps.argmax(), gaps.shape)
    index, *figures = worst_elements(page)[0]
    assert index == "[{},{},{}]".format(*place)
    np.testing.assert_allclose(np.float32(figures), [expected[place], got[place], gaps[place]], rtol=5e-3)

    def brightness():
        pixels = page.locator("canvas").evaluate("""canvas => {
            const copy = new OffscreenCanvas(8, 3).getContext("2d");
            copy.drawImage(canvas, 0, 0);
            return [...copy.getImageData(0, 0, 8, 3).data];
        }""")
        return np.reshape(pixels, (3, 8, 4)).sum(axis=2)

    assert brightness().argmax() == gaps.max(axis=0).argmax()
    page.get_by_label("Index on axis 0").fill(str(1 - place[0]))
    assert brightness().argmax() == gaps[1 - place[0]].argmax() != gaps.max(axis=0).argmax()

    page.get_by_role("link", name="summary").click()
    with zipfile.ZipFile(download(page, "Reproducer")) as archive:
        archive.extractall(tmp_path)
    inputs = np.load(tmp_path / "inputs.npz")
    (a,), (b,) = (onnxruntime_outputs(tmp_path / f"{side}.onnx", inputs).values() for side in ("baseline", "candidate"))
    np.testing.assert_allclose(np.abs(b - a), gaps, atol=1e-6)


def test_folds_keys_filters_and_addresses(page, address, run):
    culprit = run["culprits"][0]["row"]
    detail, rows = page.locator(".detail h3"), page.locator(".line[data-row]")
    page.goto(f"{address}?view=rows")
    expect(page.locator(".fold").first).to_have_text(f"↕ {culprit - 2} agreeing rows")
    for key, row in ("n", culprit), ("k", culprit - 1), ("c", culprit), ("End", len(run["rows"]) - 1):
        page.keyboard.press(key)
        expect(detail).to_have_text(f"Row {row}")
        assert page.url.endswith(f"&row={row}")
    page.keyboard.press("Escape")
    expect(detail).to_have_count(0)
    page.keyboard.press("Home")
    page.keyboard.press("Enter")
    expect(page.locator('[data-row="1"]')).to_be_visible()
    assert rows.count() < 100

    page.keyboard.press("/")
    page.keyboard.type("SUM_39")
    expect(page).to_have_url(re.compile(r"&name=SUM_39$"))
    matching = [row for row in run["rows"] if "sum_39" in row["candidate"]["name"]]
    expect(rows).to_have_count(len(matching))
    page.reload()
    expect(rows).to_have_count(len(matching))
    page.get_by_label("Operator").fill("Conv")
    expect(page.get_by_text("No row matches")).to_be_visible()

    page.goto(f"{address}?sort=local_error")
    expect(rows.first).to_have_attribute("data-row", str(culprit))
    page.goto(f"{address}?row=150")  # within a fold
    expect(page.locator('[data-row="150"]')).to_be_in_viewport()
    page.get_by_role("link", name="summary").click()
    page.locator(".pin circle").click(force=True)
    expect(detail).to_have_text(f"Row {culprit}")


def test_names_stay_text(page, server, tmp_path):
    pair = chain_pair(tmp_path, length=3, at=2, name=HOSTILE)
    markup = "<b id=injected>project"
    run = server.run(baseline=(f"{markup}.onnx", pair[0].read_bytes()), candidate=pair[1], project=markup)
    lockstep("compare", *pair, "--report", tmp_path / "report.html", status=1)
    served = f"{server.url}/v1/runs/{run['id']}?format=html#"
    for address in (tmp_path / "report.html").as_uri() + "#", served, f"{server.url}/#/runs/{run['id']}":
        page.goto(address)
        expect(page.locator(".culprit .node").first).to_contain_text(HOSTILE[:40])
        assert page.get_by_role("button", name="Reproducer").count() == ("/#/runs" in address)
        assert page.locator("img, #injected").count() == 0
        page.get_by_role("link", name="Go to row").click()
        for part in "h1", ".line.changed", ".detail":
            expect(page.locator(part).first).to_contain_text(HOSTILE[:40])
        assert page.locator("img, #injected").count() == 0
    page.get_by_role("link", name=markup).click()
    expect(page.get_by_label("Output")).to_contain_text(HOSTILE[:40])
    assert page.locator("img, #injected").count() == 0


def test_the_heat_map_undoes_a_transposition_and_reads_float16(page, server, tmp_path):
    x = np.random.default_rng(1).normal(size=(3, 4, 5)).astype(np.float32)
    turned = [
        make_node("Transpose", ["x"], ["t"], perm=[2, 0, 1]),
        make_node("Cast", ["t"], ["half"], to=10),
        make_node("Exp", ["half"], ["e"]),
        make_node("Sqrt", ["e"], ["root"]),
        make_node("Transpose", ["root"], ["back"], perm=[1, 2, 0]),
        make_node("Cast", ["back"], ["y"], to=1),
    ]
    plain = [make_node("Exp", ["x"], ["e"]), make_node("Sqrt", ["e"], ["y"])]
    files = [make_model(nodes, {"x": x}, {"y": x}).SerializeToString() for nodes in (plain, turned)]
    run = server.run(baseline=files[0], candidate=files[1], inputs=save_arrays(tmp_path / "x.npz", {"x": x}))
    row = next(row for row in run["rows"] if row["layout"] and row["candidate"]["dtype"] == "float16")
    page.goto(f"{server.url}/#/runs/{run['id']}?row={row['index']}")
    assert float(worst_elements(page)[0][-1]) == pytest.approx(row["metrics"]["abs"], rel=5e-3)


def test_history_and_trend(page, server, tmp_path):
    small = chain_pair(tmp_path, length=2, at=1)
    fields = {"project": "trend", "baseline": small[0]}
    runs = [server.run(**fields, candidate=small[i > 0], commit=f"c{i}") for i in range(3)]
    page.goto(server.url)
    page.get_by_label("project").fill("trend")
    page.keyboard.press("Enter")
    expect(page.locator("tbody .badge")).to_have_text(["Failed · fault", "Failed · fault", "Passed · equivalent"])
    expect(page.get_by_role("link", name="a.onnx → b.onnx")).to_have_count(2)
    expect(page.get_by_text("Failing since")).to_contain_text("c1")
    page.get_by_label("verdict").select_option("close")
    expect(page.get_by_text("No run matches")).to_be_visible()
    page.go_back()
    for key in "End", "Enter":
        page.get_by_role("application").press(key)
    expect(page).to_have_url(re.compile(runs[2]["id"]))


def test_other_kinds_of_run(page, server, tmp_path):
    pair = chain_pair(tmp_path, length=3, at=1)
    open_run(page, server, "?row=3", kind="trace", model=pair[0])
    expect(page.locator(".single [data-row]")).to_have_count(6)
    assert worst_elements(page)

    open_run(page, server, "?row=0", baseline=pair[0], candidate=pair[1], mode="nodes")
    expect(page.locator(".detail h3")).to_have_text("Row 0")
    expect(page.get_by_role("button", name="heat map")).to_have_count(0)
    page.get_by_role("link", name="summary").click()
    expect(page.locator(".culprit")).to_contain_text("alpha = 0.5")
    expect(page.get_by_role("button", name="Reproducer")).to_have_count(0)
    page.get_by_role("link", name="Graph", exact=True).click()
    expect(page.locator(".scene .blamed b")).to_have_text(["LeakyRelu"] * 2)
    expect(page.locator(".scene .node:not(.blamed) b").filter(has_text="Add")).to_have_count(4)

    lockstep("trace", pair[0], "--save", tmp_path / "all.npz", "--all", status=0)
    dump = save_arrays(tmp_path / "dump.npz", {"first": np.load(tmp_path / "all.npz")["sum_0"], "stray": np.ones(77)})
    open_run(page, server, kind="check", model=pair[0], references=dump)
    expect(page.get_by_role("row", name="first").first).to_contain_text("sum_0")
    expect(page.get_by_role("row", name="stray").first).to_contain_text("no match")

    open_run(page, server, kind="einsum", equation="ab,bc->ac", shape="2,3")
    expect(page.locator(".timings i")).to_have_count(4)
    expect(page.get_by_text("Y = matmul(X0, X1)")).to_have_count(2)
    assert b"MatMul" in download(page, "Download the decomposition").read()


def test_failures_in_plain_words(page, server):
    page.refusals += ["404", "400", "422"]
    page.goto(f"{server.url}/#/runs/{'0' * 24}")
    expect(page.get_by_role("alert")).to_contain_text("run")
    page.get_by_role("link", name="New run").click()
    dropped = page.evaluate_handle("""() => {
        const transfer = new DataTransfer();
        for (const name of ["old.onnx", "new.onnx"]) transfer.items.add(new File(["not a model"], name));
        return transfer;
    }""")
    page.locator("form").dispatch_event("drop", {"dataTransfer": dropped})
    expect(page.locator(".drop.filled")).to_contain_text(["old.onnx", "new.onnx"])
    page.get_by_label("atol").fill("tiny")
    page.get_by_role("button", name="Start the run").click()
    expect(page.get_by_role("alert")).to_contain_text("'tiny' is not a finite number")
    page.get_by_label("atol").fill("")
    page.get_by_role("button", name="Start the run").click()
    expect(page.locator(".verdict")).to_contain_text("Could not run")

    page.goto(f"{server.url}/#{server.start_endless().removeprefix('/v1')}")
    expect(page.locator("progress")).to_be_visible()
    page.get_by_role("button", name="Cancel the run").click()
    expect(page.locator(".verdict .badge")).to_have_text("Cancelled")


def test_it_asks_for_a_token(page, tmp_path):
    page.refusals.append("401")
    guarded = Server(tmp_path)
    token = guarded.make_token("read")
    with guarded:
        page.goto(guarded.url)
        for attempt in "wrong", token:
            expect(page.locator("dialog .notice")).to_have_count(int(attempt == token))
            page.get_by_role("textbox", name="Token").fill(attempt)
            page.keyboard.press("Enter")
        expect(page.get_by_text("No runs yet")).to_be_visible()
        page.reload()
        expect(page.get_by_text("No runs yet")).to_be_visible()


def test_themes_and_a_narrow_screen(page, server, run):
    def lightness():
        return int(page.evaluate("getComputedStyle(document.body).backgroundColor")[4:].split(",")[0])

    page.set_viewport_size({"width": 360, "height": 700})
    page.emulate_media(color_scheme="dark")
    page.goto(f"{server.url}/#/runs/{run['id']}?view=rows")
    expect(page.locator(".line[data-row]").first).to_be_attached()
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    assert lightness() < 50
    page.get_by_label("Switch between light and dark").click()
    page.reload()
    assert lightness() > 200

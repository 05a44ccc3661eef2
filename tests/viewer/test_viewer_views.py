"""The views of a run, on a small quantised network whose modules, ranges and faults are known."""

import hashlib
import re
import shutil

import numpy as np
import pytest
from onnx.helper import make_node
from playwright.sync_api import expect

from faulty import HOSTILE
from promises import FOLDER
from service import Server
from support import lockstep, make_model, save_arrays, save_model

LAYERS, WIDTH, FAULTY, CLIPPED = 4, 8, 2, 1


def layers(quantised=False, slope=0.125, name=lambda layer, op: f"/net/layer.{layer}/{op}"):
    """Layers of MatMul, Add and LeakyRelu. One has the given slope, and one's codes reach only to 0.635."""
    random, nodes, weights, value = np.random.default_rng(0), [], {}, "x"
    for layer in range(LAYERS):
        weights[f"w{layer}"] = (random.normal(size=(WIDTH, WIDTH)) / 2).astype(np.float32)
        weights[f"b{layer}"] = random.normal(size=WIDTH).astype(np.float32)
        steps = [("MatMul", [f"w{layer}"], {}), ("Add", [f"b{layer}"], {})]
        steps.append(("LeakyRelu", [], {"alpha": slope if layer == FAULTY else 0.125}))
        if quantised:
            weights[f"s{layer}"] = np.float32(0.005 if layer == CLIPPED else 0.1)
            weights[f"z{layer}"] = np.int8(0)
            steps += [(op, [f"s{layer}", f"z{layer}"], {}) for op in ("QuantizeLinear", "DequantizeLinear")]
        for op, operands, attributes in steps:
            nodes.append(make_node(op, [value, *operands], [f"{name(layer, op)}_out"], name(layer, op), **attributes))
            value = nodes[-1].output[0]
    nodes.append(make_node("Neg", [value], ["logits"], "last"))
    spec = (np.float32, ["n", WIDTH])
    return make_model(nodes, {"x": spec}, {"logits": spec}, weights)


def files(folder, **how):
    x = np.random.default_rng(1).normal(size=(48, WIDTH)).astype(np.float32)
    return {
        "baseline": save_model(folder / "float.onnx", layers(**how)),
        "candidate": save_model(folder / "int8.onnx", layers(quantised=True, slope=0.5, **how)),
        "inputs": save_arrays(folder / "x.npz", {"x": x}),
    }


@pytest.fixture(scope="module")
def given(tmp_path_factory):
    return files(tmp_path_factory.mktemp("layers")) | {"batch": 8, "require": ["top1=0.01", "l2=0.02"]}


@pytest.fixture(scope="module")
def run(server, given):
    return server.run(**given)


@pytest.fixture(params=["served", "file"])
def address(request, server, run, given, tmp_path):
    """The same run from the API, and as a report in one file."""
    if request.param == "served":
        return f"{server.url}/#/runs/{run['id']}"
    options = ["--inputs", given["inputs"], "--batch", 8, "--require", "top1=0.01", "--require", "l2=0.02"]
    lockstep("compare", given["baseline"], given["candidate"], *options, "--report", tmp_path / "r.html", status=1)
    return (tmp_path / "r.html").as_uri() + "#"


def tabs(page):
    return page.get_by_role("navigation", name="Views").get_by_role("link")


def tab_to(page, target):
    """Reaches an element by the keyboard alone, and presses Enter on it."""
    expect(target).to_be_visible()
    for _ in range(80):
        if target.evaluate("element => element === document.activeElement"):
            return page.keyboard.press("Enter")
        page.keyboard.press("Tab")
    raise AssertionError("Tab does not reach it")


def visit_every_view(page):
    """Yields the name of each view, once all that it fetches has come."""
    expect(tabs(page).first).to_be_visible()
    for tab in tabs(page).all():
        tab.click()
        expect(tab).to_have_attribute("aria-current", "true")
        expect(page.locator(".loading, .waiting")).to_have_count(0)
        expect(page.locator(".notice[role=alert]")).to_have_count(0)
        yield tab.text_content()


def test_the_first_screen_answers(page, address, run):
    page.goto(address)
    expect(page.locator("h1")).to_contain_text("alpha 0.5")
    expect(page.locator(".requirements li")).to_contain_text(["missed l2=0.02", "met top1=0.01"])
    expect(page.locator(".culprit").first).to_contain_text("repaired")
    expect(page.locator(".advice")).to_contain_text(f"--accept {run['culprits'][0]['fingerprint']}")
    for part in "h1", ".requirements", ".advice", ".culprit header":
        expect(page.locator(part).first).to_be_in_viewport(ratio=1)


def test_walking_the_graph_by_keyboard(page, server, run):
    page.goto(f"{server.url}/#/runs/{run['id']}")
    tab_to(page, page.get_by_role("link", name="See culprit 1 in the graph"))
    current = page.locator(".scene [aria-current]")
    expect(current.locator("mark")).to_have_text(["alpha = 0.125", "alpha = 0.5"])
    left, right = (box.bounding_box() for box in current.all())
    assert left["x"] + left["width"] < right["x"]
    assert left["y"] + left["height"] / 2 == pytest.approx(right["y"] + right["height"] / 2, abs=1)
    expect(page.locator(".scene .codes").last).to_have_text("scale 0.1 zero point 0 range -12.8 to 12.7")
    for key, op in ("ArrowUp", "Add"), ("ArrowUp", "MatMul"), ("ArrowDown", "Add"):
        page.keyboard.press(key)
        expect(current.first).to_contain_text(f"/net/layer.{FAULTY}/{op}")
    tab_to(page, page.locator(".neighbour", has_text=f"b{FAULTY}"))
    expect(current.first).to_contain_text("initializer")


def test_the_outline_by_keyboard(page, address, run):
    page.goto(address)
    tab_to(page, tabs(page).filter(has_text="outline"))
    modules = page.locator("summary b")
    expect(modules).to_have_text(["(inputs)", "net", *(f"layer.{i}" for i in range(LAYERS)), "(outputs)"])
    expect(page.locator("details[open] > summary b")).to_have_text(["net", f"layer.{FAULTY}"])
    layer = page.locator("details details", has_text=f"layer.{FAULTY}").first
    worst = run["rows"][run["culprits"][0]["row"]]["local_metrics"]["l2"]
    assert float(layer.locator(".gauge").first.inner_text()) == pytest.approx(worst, rel=5e-3)
    expect(layer.locator(".label > a")).to_have_text(
        ["MatMul", "Add", "LeakyRelu", "QuantizeLinear", "DequantizeLinear"]
    )
    tab_to(page, layer.locator("summary", has_text="MatMul"))
    expect(layer.locator("details[open] .name").last).to_have_text(f"w{FAULTY}")


def test_an_outline_without_names_finds_the_repeats(page, server, tmp_path):
    run = server.run(**files(tmp_path, name=lambda layer, op: f"{op}_{layer}"))
    page.goto(f"{server.url}/#/runs/{run['id']}?view=outline")
    expect(page.locator("summary b")).to_contain_text([f"block {i}" for i in range(LAYERS)])
    expect(page.locator("details[open] > summary b")).to_have_text([f"block {FAULTY}"])


def test_clipping_can_be_seen(page, address, run):
    page.goto(f"{address}?view=rounding")
    expect(page.locator(".sites tbody tr").first).to_contain_text(re.compile(f"layer.{CLIPPED}/.*clipping"))
    expect(page.locator(".site")).to_contain_text("holds -0.64 to 0.635, so the red bars lie outside")
    held, bars = page.locator(".spectrum u").bounding_box(), page.locator(".spectrum i.bad").all()
    assert bars
    assert all(bar.bounding_box()["x"] >= held["x"] + held["width"] - 1 for bar in bars[-2:])
    tab_to(page, page.locator('[data-site="1"]'))
    expect(page.locator(".site h3")).to_contain_text(run["sites"][1]["name"])
    expect(page.locator(".spectrum i.bad")).to_have_count(0)


def test_metrics_stand_against_their_bounds(page, server, run):
    pooled = run["outputs"][0]["pooled"]
    page.goto(f"{server.url}/#/runs/{run['id']}?view=data")
    line = page.get_by_role("row", name="Relative L2").filter(has=page.locator(".spread"))
    expect(line).to_contain_text("misses 0.02")
    assert float(line.locator("td").nth(1).inner_text()) == pytest.approx(pooled["l2"], rel=5e-3)
    assert line.locator(".bound").bounding_box()["x"] < line.locator(".extent").bounding_box()["x"]
    expect(page.get_by_role("row", name="Top-1")).to_contain_text("meets 0.01")
    expect(page.locator(".pooled .name")).to_have_text([sample["label"] for sample in pooled["worst"]])


def test_top1_is_left_out_for_embeddings(page, server):
    spec = (np.float32, [4, WIDTH])
    a, b = (
        make_model([make_node(op, ["x"], ["embedding"])], {"x": spec}, {"embedding": spec}) for op in ("Abs", "Neg")
    )
    run = server.run(baseline=a.SerializeToString(), candidate=b.SerializeToString(), require="l2=0.1")
    assert run["outputs"][0]["top1"] < 1
    page.goto(f"{server.url}/#/runs/{run['id']}")
    for _ in visit_every_view(page):
        expect(page.get_by_text(re.compile("top-1", re.I))).to_have_count(0)


def test_generated_tokens_side_by_side(page, server):
    def decoder(successors):
        table = {"table": np.eye(6, dtype=np.float32)[successors]}
        nodes = [make_node("Gather", ["table", "input_ids"], ["logits"])]
        inputs, outputs = {"input_ids": (np.int64, ["b", "t"])}, {"logits": (np.float32, ["b", "t", 6])}
        return make_model(nodes, inputs, outputs, table).SerializeToString()

    models = {"baseline": decoder([1, 2, 3, 4, 5, 0]), "candidate": decoder([1, 2, 5, 4, 5, 0])}
    run = server.run(**models, inputs=("p.jsonl", b'{"input_ids": [0]}'), generate=4, require="same_tokens=3")
    page.goto(f"{server.url}/#/runs/{run['id']}?view=data")
    expect(page.locator(".tokens td")).to_have_text([*"1234", *"1250"])
    expect(page.locator(".tokens mark")).to_have_text(["3", "5"])
    expect(page.get_by_text("shortest common start is 2")).to_contain_text("misses 3")


def test_a_fix_from_the_form_to_its_model(page, server, given):
    page.goto(f"{server.url}/#/new")
    page.get_by_label("kind").select_option("fix")
    for name in "baseline", "candidate", "inputs":
        page.get_by_label(name).set_input_files(given[name])
    page.get_by_label("require").fill("no-fault l2=0.02")
    page.get_by_role("button", name="Start the run").click()
    expect(page.locator(".verdict")).to_contain_text("Passed")
    run = server.get("/v1" + page.url.split("#")[1]).json()
    expect(page.locator("ol li")).to_contain_text([edit["message"] for edit in run["edits"][:4]])
    expect(page.locator(".plot .met").first).to_be_attached()
    with page.expect_download() as started:
        tab_to(page, page.get_by_role("button", name="Download fixed.onnx"))
    assert hashlib.sha256(started.value.path().read_bytes()).hexdigest() == run["written"]["sha256"]
    assert "graph" in list(visit_every_view(page))


def test_changes_and_a_metric_over_time(page, server, given):
    fields = given | {"project": "nightly", "label": "target=int8"}
    server.run(**fields | {"candidate": layers(quantised=True).SerializeToString()}, commit="before")
    run = server.run(**fields, commit="after")
    page.goto(f"{server.url}/#/runs/{run['id']}?view=changes")
    expect(page.locator(".run .notice")).to_contain_text("before")
    expect(page.locator("section", has_text="new culprit")).to_contain_text("alpha 0.5")
    expect(page.get_by_role("row", name="Relative L2")).to_contain_text("logits")
    page.get_by_role("link", name="Runs").click()
    page.get_by_role("link", name="target=int8").first.click()
    page.get_by_label("Metric").select_option("top1")
    page.get_by_role("application", name="Top-1").press("End")
    shown = page.locator(".readout").inner_text().split()[-1]
    assert float(shown) == pytest.approx(run["outputs"][0]["pooled"]["top1"], abs=1e-6)


def test_names_stay_text_in_every_view_and_fit_a_phone(page, server, tmp_path):
    names = files(tmp_path, name=lambda layer, op: f"/{HOSTILE}{layer}/</text><svg onload=alert(1) id=injected>{op}")
    page.set_viewport_size({"width": 360, "height": 700})
    seen = set()
    for kind in "compare", "fix":
        run = server.run(**names, kind=kind, batch=8, require="l2=0.02", label=HOSTILE[4:40], commit="<img src=x>")
        page.goto(f"{server.url}/#/runs/{run['id']}")
        expect(page.locator(".facts")).to_contain_text(kind)
        for view in visit_every_view(page):
            assert page.locator("img, #injected, main script, svg :not(g, path, circle, text)").count() == 0
            assert page.evaluate("document.documentElement.scrollWidth") <= 360, view
            if "onerror" in page.locator(".run > :last-child").text_content():
                seen.add(view)
    assert seen >= {"summary", "graph", "outline", "rows", "rounding", "fix"}


@pytest.mark.parametrize("release", sorted(FOLDER.glob("*/data")), ids=lambda data: data.parent.name)
def test_every_view_of_the_runs_that_a_release_stored(page, release, tmp_path):
    shutil.copytree(release, tmp_path / "data")
    server = Server(tmp_path)
    token, seen = server.make_token("read"), set()
    with server:
        page.add_init_script(f"localStorage.setItem('lockstep-token', '{token}')")
        runs = server.get("/v1/runs", token).json()["runs"]
        page.goto(server.url)
        expect(page.locator("tbody tr")).to_have_count(len(runs))
        for run in {(run["kind"], run["state"], run["verdict"], run["row_count"]): run for run in runs}.values():
            page.goto(f"{server.url}/#/runs/{run['id']}")
            expect(page.locator(".verdict h1")).to_contain_text(run["summary"][:12])
            if run["row_count"]:
                seen |= set(visit_every_view(page))
    assert seen >= {"summary", "graph", "outline", "rows", "changes"}

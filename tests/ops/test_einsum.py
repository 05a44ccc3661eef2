import itertools
import math

import numpy as np
import onnx
import pytest
from onnx import helper

import einsums
from support import lockstep, make_model, refusal, report, save_model

BRIEF = ("--number", 1, "--repeat", 2)


def plan_of(folder, equation, shape):
    options = ["--shape", shape, "--export", folder / "plan.onnx", "--export-only"]
    return report("einsum", equation, *options, status=0)["plans"][0]


def test_operator_agrees_with_numpy(tmp_path):
    einsums.check_operator(tmp_path, range(300))


@pytest.mark.parametrize("seed", range(25))
def test_plan_and_export_agree_with_numpy(tmp_path, seed):
    einsums.check_run_and_export(tmp_path, seed)


def test_operator_on_other_dtypes_and_empty_tensors(tmp_path):
    rng = np.random.default_rng(0)
    cases = [
        ("iij,jk->ki", [rng.integers(0, 5, shape).astype(dtype) for shape in [(3, 3, 4), (4, 2)]])
        for dtype in (np.float16, np.float64, np.int8, np.int32, np.int64, np.uint8, np.uint64)
    ]
    cases.append(("i,i", [np.array([2**40 + 1, 1]), np.array([2**20 + 1, 1])]))
    cases.append(("ij,jk", [np.ones((2, 0), np.float32), np.ones((0, 3), np.float32)]))
    cases.append(("ij->ji", [np.ones((2, 0), np.float32)]))
    for (equation, operands), got in zip(cases, einsums.run_operator(tmp_path, cases), strict=True):
        np.testing.assert_array_equal(got, np.einsum(equation, *operands), strict=True)


def test_operator_infers_symbolic_shapes(tmp_path):
    node = helper.make_node("Einsum", ["a", "b"], ["y"], equation="...ij,jk->...ki")
    inputs = {"a": (np.float32, ["batch", "n", 3]), "b": (np.float32, [3, 4])}
    path = save_model(tmp_path / "model.onnx", make_model([node], inputs, ["y"]))
    rows = report("compare", path, path, "--mode", "nodes")["rows"]
    assert [row["candidate"]["shape"] for row in rows if row["candidate"]["kind"] == "RESULT"] == [["batch", 4, "n"]]


@pytest.mark.parametrize("equation", ["bsnh,btnh->bnts", "iij,jk,k->i", "ab,ac,ad", "ba,cb", "a...b,b->a...", "ab->ab"])
def test_export_without_a_shape_takes_any_sizes(tmp_path, equation):
    path = tmp_path / "any.onnx"
    lockstep("einsum", equation, "--export", path, "--export-only", "--opset", 13, status=0)
    rng = np.random.default_rng(0)
    inputs = [[dim.dim_param for dim in x.type.tensor_type.shape.dim] for x in onnx.load(path).graph.input]
    sizes = dict(zip(sorted(set(itertools.chain(*inputs))), [3, 1, 4, 2, 5], strict=False))
    operands = [rng.standard_normal([sizes[name] for name in dims]).astype(np.float32) for dims in inputs]
    einsums.assert_like_numpy(einsums.run_exported(path, operands), equation, operands)


@pytest.mark.parametrize("equation", ["abc,cd->abd", "bsnh,btnh->bnts", "ba,cb->ca", "acb,dc->adb"])
def test_transposes_fold_into_gemm(tmp_path, equation):
    assert [step["op"] for step in plan_of(tmp_path, equation, 32)["steps"]] == ["matmul"]


def test_order_is_the_cheapest(tmp_path):
    # The textbook's chain of matrices, whose best order takes 15,125 multiplications.
    sizes = [30, 35, 15, 5, 10, 20, 25]
    plan = plan_of(tmp_path, "ab,bc,cd,de,ef,fg->ag", ";".join(map(str, itertools.pairwise(sizes))))
    assert plan["flops"] == 2 * 15125 == sum(step["flops"] for step in plan["steps"])
    assert plan["direct_flops"] == 6 * math.prod(sizes)


def test_many_operands_are_ordered_greedily(tmp_path):
    terms = [a + b for a, b in itertools.pairwise("abcdefghijklmnopq")]
    plan = plan_of(tmp_path, ",".join([*terms[::2], *terms[1::2], "q"]), 10)
    assert plan["flops"] <= len(terms) * 2 * 10**3


@pytest.mark.parametrize("runtime", ["native", "evaluator"])
def test_timings(runtime):
    result = report("einsum", "--shape", "4,6", "--runtime", runtime, "--number", 3, "--repeat", 4, status=0)
    assert result["passed"] and result["kind"] == "einsum"
    assert [(t["eq"], t["dec"], t["rt"], t["shapes"]) for t in result["timings"]] == [
        ("abc,cd->abd", form, runtime, [[n] * 3, [n] * 2]) for n in (4, 6) for form in ("einsum", "dec")
    ]
    for timing in result["timings"]:
        assert (timing["number"], timing["repeat"]) == (3, 4)
        assert 0 < timing["min_exec"] <= timing["average"] <= timing["max_exec"]
        assert timing["deviation"] <= timing["max_exec"] - timing["min_exec"]
        assert timing["ttime"] == pytest.approx(12 * timing["average"])


def test_permutations_keep_the_meaning():
    result = report("einsum", "ab,bc", "--perm", "--shape", "(2,3);(3,4)", *BRIEF, status=0)
    expected = [f"{a}{b},{b}{c}->{a}{c}" for a, b, c in itertools.permutations("abc")]
    assert [timing["eq"] for timing in result["timings"][::2]] == expected
    assert "6 cases" in result["summary"]


def test_max_time_replaces_the_counts():
    timings = report("einsum", "--shape", 4, "--max-time", 0.02, "--repeat", 1000000, status=0)["timings"]
    assert all(timing["repeat"] < 1000000 and timing["ttime"] > 0.01 for timing in timings)


def test_one_timing_gives_no_winner():
    assert "cannot tell" in report("einsum", "--repeat", 1, "--number", 1, status=0)["summary"]


def test_text_has_the_plan_and_the_table():
    text = lockstep("einsum", "bac,cd,def->ebc", "--shape", 5, *BRIEF, status=0).stdout
    assert "two forms agree" in text and "reduce(X0)" in text and "kFLOP" in text
    assert sum(line.startswith("bac,cd,def->ebc") for line in text.splitlines()) == 2


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["ab,b1->a"], "position 5: '1' is not a letter"),
        (["ab->ac"], "position 6: the output's 'c' is in no operand"),
        (["ab->aa"], "position 6: the output repeats 'a'"),
        (["a..b"], "position 2: a '.' must be part of '...'"),
        (["...a..."], "position 5: a term may have only one '...'"),
        (["ab-a"], "position 3: '-' must be part of '->'"),
        (["a->a->a"], "position 5: there can be only one '->'"),
        (["a->a,a"], "position 5: there can be only one output"),
        (["aé"], "position 2: byte 0xc3"),
        (["abcdefghijklm"], "position 13: a tensor may have at most 12 axes"),
        (["ab,bc", "--shape", "(2,3);(4,5)"], "'b' has size 4 in operand 1"),
        (["aa", "--shape", "(2,3)"], "repeats 'a' on axes of different sizes"),
        (["ab,bc", "--shape", "(2,3)"], "2 operands, but shape gives 1"),
        (["ab", "--shape", "(2,3,4)"], "names 2 of its axes"),
        (["...a->a", "--shape", "(2,3)"], "output needs '...'"),
        (["ab", "--shape", "(2,x)"], "position 4"),
        (["ab", "--shape", "0"], "a size from 1"),
        (["ab", "--shape", "100000000"], "MiB of memory"),
        (["ab", "--shape", "2000", "--memory-limit", "8M"], "may use 8 MiB"),
        (["ab,cd,ef,gh->", "--shape", "100"], "would take about"),
        (["abcd,efgh", "--shape", "2", "--perm"], "40320 cases"),
    ],
)
def test_refusals(arguments, words):
    assert words in refusal("einsum", *arguments)

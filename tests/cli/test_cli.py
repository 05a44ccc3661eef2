"""The command line: its words, its exit statuses and its help."""

import json
import os
import pty
import re
import subprocess

import numpy as np
import pytest
from onnx.helper import make_node

from support import BINARY, ROOT, lockstep, make_model, refusal, report, save_model

KINDS = ["compare", "check", "trace", "einsum", "fix"]


def shifter(shift):
    """y = x + shift, and z = -x."""
    nodes = [make_node("Add", ["x", "shift"], ["y"], "add"), make_node("Neg", ["x"], ["z"], "neg")]
    tensor = (np.float32, [2, 2])
    return make_model(nodes, {"x": tensor}, {"y": tensor, "z": tensor}, {"shift": np.float32(shift)})


@pytest.fixture(scope="module")
def pair(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pair")
    return save_model(folder / "a.onnx", shifter(1)), save_model(folder / "b.onnx", shifter(1.25))


def test_the_exit_status_tells_passed_from_failed_from_not_run(pair):
    assert lockstep("compare", pair[0], pair[0], status=0).stdout.startswith("PASSED: ")
    failed = lockstep("compare", *pair, status=1)
    assert failed.stdout.startswith("FAILED: ")
    assert failed.stderr == ""
    absent = lockstep("compare", pair[0], "absent.onnx", "--format=json", status=2)
    assert json.loads(absent.stdout)["state"] == "failed"
    assert absent.stderr == f"lockstep: {json.loads(absent.stdout)['error']}\n"
    assert "absent.onnx" in absent.stderr


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ("", "no command"),
        ("frobnicate", "unknown command 'frobnicate'"),
        ("help frobnicate", "unknown command 'frobnicate'"),
        ("compare a", "'candidate' is missing"),
        ("compare a b c", "unexpected argument 'c'"),
        ("trace", "'model' is missing"),
        ("check a", "needs 'expected', 'references' or 'against'"),
        ("compare a b --atl 1", "the nearest is 'atol'"),
        ("compare a b --colour", "unknown option 'colour'"),
        ("compare a b -x", "unknown option '-x'"),
        ("compare a b --atol", "'atol' needs a value"),
        ("compare a b --atol --rtol 1", "'atol' needs a value"),
        ("compare a b --atol -1", "below the least value, 0"),
        ("compare a b --atol nan", "not a finite number"),
        ("compare a b --atol 0,001", "not a finite number"),
        ("compare a b --atol 1e999", "not a finite number"),
        ("compare a b --threads 1.5", "not a whole number"),
        ("compare a b --seed 99999999999999999999", "above the greatest value"),
        ("compare a b --format yaml", "not one of text, rows, json"),
        ("compare a b --verbose=perhaps", "neither true nor false"),
        ("compare a b --memory-limit 2X", "not a size"),
        ("compare a b --memory-limit 0.5", "not a size"),
        ("compare a b --memory-limit 99999999T", "not a size"),
        ("compare a b --inputs=", "the value is empty"),
        ("compare a b --reproducer=", "the value is empty"),
        ("trace a --save=", "the value is empty"),
        ("compare a b --tolerance y=1,2,3", "OUTPUT=ATOL"),
        ("compare a b --tolerance y=1,", "OUTPUT=ATOL"),
        ("compare a b --tolerance 0.1", "OUTPUT=ATOL"),
        ("compare a b --perm", "does not apply to compare, only to einsum"),
        ("compare a b --report out.pdf", "gives no format"),
        ("compare a b --save out.npz", "'save' needs 'result'"),
        ("trace a --all", "'all' needs 'save'"),
        ("ops --format xml", "not one of text, json"),
    ],
)
def test_a_wrong_command_gets_one_sentence(words, expected):
    assert expected in refusal(*words.split())


def test_a_complaint_stays_one_line_whatever_it_quotes():
    assert "\\x0a\\x1b[2J" in refusal("compare", "a", "b", "--format", "\n\x1b[2J")


@pytest.mark.parametrize(
    ("options", "passed"),
    [
        ("--atol 0.3", True),
        ("--atol=0.2 --rtol=0", False),
        ("--tolerance y=0.3", True),
        ("--tolerance z=0.3", False),
        ("--atol 0.3 --tolerance y=0.2", False),
        ("--tolerance y=0,0.3", True),
        ("--tolerance y=0,0.2,0.5", True),
        ("--tolerance y=0,0.2,0.2", False),
        ("--atol 0 --rtol 0.2 --mismatch_share 0.25", True),
    ],
)
def test_tolerances(pair, options, passed):
    # On the ramp y is 1, 1.25, 1.5 and 1.75, and each is 0.25 off: only the first by more than a fifth.
    assert report("compare", *pair, "--fill", "ramp", "--fail-on", "outputs", *options.split())["passed"] is passed


def test_a_tolerance_for_no_output_is_not_ignored(pair):
    assert "'w'" in refusal("compare", *pair, "--tolerance", "w=1")


@pytest.mark.parametrize("size", ["64M", "64MiB", "64mb", "0.0625G", "67108864"])
def test_sizes(pair, size):
    assert report("trace", pair[0], "--memory-limit", size)["passed"]


def test_the_flags_of_onnx_array_api(pair):
    flags = ["compare", "-m1", pair[0], "-m2", pair[1], "-m", "execute", "-v", "1", "-c", "70"]
    rows = lockstep("compare", *pair, "--format", "rows", "--column-size", 70).stdout
    assert " | a=0.25 r=" in rows
    assert lockstep(*flags, "-d", "1", status=1).stdout == rows
    assert lockstep(*flags, "-d", "0", status=1).stdout == re.sub(r" \| a=.*", "", rows)
    assert json.loads(lockstep(*flags, "--format", "json").stdout)["verdict"] == "different"


def test_two_dashes_end_the_options(pair, tmp_path):
    (tmp_path / "-model").write_bytes(pair[0].read_bytes())
    assert report("trace", "--", "-model", cwd=tmp_path)["passed"]


def test_one_run_writes_several_reports(pair, tmp_path):
    files = {"csv": tmp_path / "rows.csv", "markdown": tmp_path / "comment.MD"}
    done = lockstep("compare", *pair, "--report", files["csv"], "--report", files["markdown"], status=1)
    assert done.stdout.startswith("FAILED")
    for name, file in files.items():
        assert file.read_text() == lockstep("compare", *pair, "--format", name).stdout


def test_a_report_that_cannot_be_written_is_an_error(pair, tmp_path):
    assert "cannot write" in refusal("trace", pair[0], "--report", tmp_path / "absent" / "report.json")
    with open("/dev/full", "w") as full:
        for words in (["trace", pair[0]], ["ops"]):
            done = subprocess.run([BINARY, *words], stdout=full, stderr=subprocess.PIPE, text=True, check=False)
            assert (done.returncode, "No space left" in done.stderr) == (2, True)


def test_a_terminal_gets_a_bar_that_is_erased():
    ours, theirs = pty.openpty()
    command = [BINARY, "einsum", "--shape", "4,5,6", "--max-time", "0.1", "--threads", "1"]
    done = subprocess.run(
        command, stdout=subprocess.PIPE, stderr=theirs, env={**os.environ, "TERM": "xterm"}, check=True
    )
    drawn = os.read(ours, 1 << 16)
    os.close(ours)
    os.close(theirs)
    assert re.search(rb"\[#*\.*\] +\d+% timing\r\x1b\[K$", drawn)
    assert done.stdout.startswith(b"PASSED")


def test_the_process_starts_no_blas_threads_and_keeps_its_cores(pair, tmp_path):
    """A FIFO as the report holds the process still, after its run."""
    os.mkfifo(fifo := tmp_path / "report.html")
    environment = {name: value for name, value in os.environ.items() if not name.endswith("_NUM_THREADS")}
    command = [BINARY, "trace", pair[0], "--threads", "1", "--report", fifo, "--report", fifo.with_name("next.txt")]
    os.mkfifo(command[-1])
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, env=environment) as process:
        fifo.read_text()
        threads, cores = os.listdir(f"/proc/{process.pid}/task"), os.sched_getaffinity(process.pid)
        command[-1].read_text()
    assert (len(threads), cores) == (1, os.sched_getaffinity(0))


def test_ops_lists_each_operator_once():
    ops = json.loads(lockstep("ops", "--format", "json", status=0).stdout)["ops"]
    since = {(op["domain"], op["name"]): op["since"] for op in ops}
    assert len(since) == len(ops) == len(lockstep("ops", status=0).stdout.splitlines()) - 1
    assert 13 in since["ai.onnx", "Softmax"]
    assert ("ai.onnx", "Loop") in since


def test_the_manual_has_every_option_and_the_docs_invent_none():
    helps = [lockstep(kind, "--help", status=0).stdout for kind in KINDS]
    assert helps[2] == lockstep("help", "trace", status=0).stdout
    assert max(len(line) for text in helps for line in text.splitlines()) <= 100
    options = {name for text in helps for name in re.findall(r"^  (--[a-z-]+)", text, re.MULTILINE)}
    manual = lockstep("help", "--man", status=0).stdout.replace("\\-", "-")
    assert set(re.findall(r"^\.B \\&(--[a-z-]+)", manual, re.MULTILINE)) == options
    documented = set(re.findall(r"--[a-z][a-z-]+", (ROOT / "docs" / "cli.md").read_text()))
    assert documented - options == {"--help", "--man", "--name"}
    assert all(kind in lockstep("--help", status=0).stdout for kind in KINDS)
    assert re.fullmatch(r"lockstep \d+\.\d+\.\d+\n", lockstep("--version", status=0).stdout)

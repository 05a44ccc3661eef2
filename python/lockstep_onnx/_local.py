"""Runs on this machine, in the `lockstep` program."""

from __future__ import annotations

import importlib.util
import os
import subprocess
from pathlib import Path

from ._form import Field
from ._report import LockstepError, Report


def binary() -> Path:
    """The package's own program. In a checkout there is none, and LOCKSTEP_BIN names one."""
    own = Path(__file__).with_name("bin") / "lockstep"
    return own if own.exists() else Path(os.environ.get("LOCKSTEP_BIN", own))


def environment() -> dict[str, str]:
    """Points the program at the onnxruntime that this Python would import."""
    variables = dict(os.environ)
    package = importlib.util.find_spec("onnxruntime")
    if package and package.origin and not variables.get("LOCKSTEP_ONNXRUNTIME"):
        for library in Path(package.origin).parent.glob("capi/libonnxruntime.so*"):
            variables["LOCKSTEP_ONNXRUNTIME"] = str(library)
    return variables


def run(kind: str, form: list[Field], folder: Path, output: Path | None) -> Report:
    __tracebackhide__ = True
    document, markdown = folder / "report.json", folder / "report.md"
    command = [str(binary()), kind]
    command += [f"--{option}={f'{tensor}=' if tensor else ''}{value}" for option, value, tensor in form]
    command += [f"--output={output}"] if output else []
    command += ["--format=text", f"--report={document}", f"--report={markdown}"]
    # On Ctrl-C this kills the program. Its temporary files are in `folder`, and go with that.
    done = subprocess.run(command, capture_output=True, env=environment() | {"TMPDIR": str(folder)}, check=False)
    complaint = done.stderr.decode(errors="replace").strip().removeprefix("lockstep: ")
    if done.returncode not in (0, 1, 2):
        raise LockstepError(f"lockstep ended with the status {done.returncode}. {complaint}".strip())
    if not markdown.exists():
        raise LockstepError(complaint)
    report = Report(document.read_bytes(), done.stdout.decode(errors="replace"), markdown.read_text("utf-8"))
    if done.returncode == 2 and report.data["state"] == "done":
        raise LockstepError(complaint, report)
    return report

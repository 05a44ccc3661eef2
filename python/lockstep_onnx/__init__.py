"""Do two ONNX models compute the same thing? If not, is it rounding or a fault, and at which node?

    report = lockstep_onnx.compare(baseline, candidate, inputs={"x": array}, require=["no-fault"])

Options are those of the `lockstep` command, with `_` for `-`. With `server=URL` a call runs on that service.
"""

from __future__ import annotations

import os
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ._form import Model, Tensors, form_of
from ._report import Culprit, Fields, LockstepError, Report

__all__ = [
    "Culprit",
    "Fields",
    "LockstepError",
    "Model",
    "Report",
    "Tensors",
    "assert_equivalent",
    "check",
    "compare",
    "fix",
]


def compare(baseline: Model | None, candidate: Model, inputs: Tensors | None = None, **options: Any) -> Report:
    """Compares two models, on generated inputs if none are given.

    `baseline` is None only for a server's `baseline_name`. Raises LockstepError if the run cannot be done.
    """
    __tracebackhide__ = True
    return _run("compare", {"baseline": baseline, "candidate": candidate, "inputs": inputs, **options})


def assert_equivalent(
    baseline: Model | None, candidate: Model, inputs: Tensors | None = None, **options: Any
) -> Report:
    """As `compare`, but raises AssertionError with the text report unless the run passes."""
    __tracebackhide__ = True
    report = compare(baseline, candidate, inputs, **options)
    if not report.passed:
        raise AssertionError(report.text)
    return report


def check(model: Model, module: Any = None, inputs: Tensors | None = None, **options: Any) -> Report:
    """Judges a model against the torch `module` that it came from, or by `expected`, `references` or `against`.

    With a module, the report's `submodule` is the first at which the export departs.
    """
    __tracebackhide__ = True
    if module is None:
        return _run("check", {"model": model, "inputs": inputs, **options})
    from ._hooks import record

    with tempfile.TemporaryDirectory(prefix="lockstep-") as folder:
        recorded = record(module, inputs, Path(folder))
        return _run("check", {"model": model, "best_only": True, **options, **recorded})


def fix(
    baseline: Model | None,
    candidate: Model,
    inputs: Tensors | None = None,
    *,
    output: str | os.PathLike[str] | None = None,
    **options: Any,
) -> Report:
    """Mends the candidate until it meets the requirements, as far as that can be done.

    The model goes to the file `output`, or else into the report's `model`, as bytes.
    """
    __tracebackhide__ = True
    arguments = {"baseline": baseline, "candidate": candidate, "inputs": inputs, **options}
    return _run("fix", arguments, None if output is None else Path(output))


def _run(kind: str, arguments: Mapping[str, Any], output: Path | None = None) -> Report:
    __tracebackhide__ = True
    # Imported late, since the command starts through this package and needs neither numpy nor HTTP.
    from . import _local, _output, _remote

    options = dict(arguments)
    server, token = options.pop("server", None), options.pop("token", None)
    run = _remote.Service(server, token).run if server else _local.run
    with tempfile.TemporaryDirectory(prefix="lockstep-") as name:
        folder = Path(name)
        form = form_of(options, folder)
        if output and not output.parent.is_dir():
            raise LockstepError(f"cannot write '{output}': there is no such folder")
        if output:
            _output.refuse_input(output, form)
        (folder / "written").mkdir()
        written = folder / "written" / (output.name if output else "fixed.onnx") if kind == "fix" else None
        report = run(kind, form, folder, written)
        if report.data["state"] != "done":
            raise LockstepError(report.data.get("error") or report.data.get("summary") or report.data["state"], report)
        if written:
            report.model = _output.deliver(written, output, form)
        return report

"""Recording what each part of a torch module computes."""

from __future__ import annotations

import contextlib
import functools
import inspect
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ._files import array_of, batch_add, batches_of, is_path, named
from ._report import LockstepError


def tensors_in(result: Any, label: str) -> Iterator[tuple[str, Any]]:
    if torch.is_tensor(result):
        yield label, result
    elif isinstance(result, (Mapping, tuple, list)):
        for key, item in result.items() if isinstance(result, Mapping) else enumerate(result):
            yield from tensors_in(item, f"{label}.{key}")


def keep(results: dict[str, Any], name: str, _module: Any, _inputs: Any, result: Any) -> None:
    for label, tensor in tensors_in(result, "output"):
        # A copy, since a later operation may change it in place.
        results[f"{name}:{len(results)}:{label}"] = array_of(tensor).copy()


@contextlib.contextmanager
def watched(module: Any, results: dict[str, Any]) -> Iterator[None]:
    """In evaluation mode, as an exporter has it. Afterwards the module is as it was."""
    with contextlib.ExitStack() as undo, torch.no_grad():
        for name, part in module.named_modules():
            undo.callback(setattr, part, "training", part.training)
            undo.enter_context(
                part.register_forward_hook(functools.partial(keep, results, name or type(part).__name__))
            )
        module.eval()
        yield


def call(module: Any, batch: Mapping[str, Any]) -> None:
    """By name if `forward` takes these names. An export often has others, and then they go in order."""
    device = next((parameter.device for parameter in module.parameters()), None)
    copies = {
        name: (value.clone() if torch.is_tensor(value) else torch.from_numpy(np.array(value))).to(device)
        for name, value in batch.items()
    }
    try:
        inspect.signature(module.forward).bind(**copies)
        by_name = "arr_0" not in copies
    except TypeError:
        by_name = False
    if by_name:
        module(**copies)
    else:
        module(*copies.values())


def record(module: Any, inputs: Any, folder: Path) -> dict[str, Path]:
    """Writes the batches and the module's results on them, and gives the two as options of a check."""
    if not isinstance(module, torch.nn.Module):
        raise TypeError(f"'module' must be a torch.nn.Module, not {type(module).__name__}; give inputs as inputs=")
    if inputs is None or is_path(inputs):
        raise LockstepError("a check against a module needs inputs, as arrays or tensors")
    paths = {option: folder / f"{option}.zip" for option in ("inputs", "references")}
    results: dict[str, Any] = {}
    with (
        zipfile.ZipFile(paths["inputs"], "w") as given,
        zipfile.ZipFile(paths["references"], "w") as recorded,
        watched(module, results),
    ):
        for batch in map(named, batches_of(inputs)):
            results.clear()
            call(module, batch)
            batch_add(given, batch)
            batch_add(recorded, results)
    return paths

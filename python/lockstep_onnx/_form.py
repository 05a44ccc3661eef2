"""From Python's arguments to a run's options, which are the same on the command line and over HTTP."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple, Protocol, TypeAlias


class Proto(Protocol):
    """An onnx.ModelProto."""

    def SerializeToString(self) -> bytes: ...


class Array(Protocol):
    """A numpy array or a torch tensor."""

    def __array__(self) -> Any: ...


Model: TypeAlias = str | os.PathLike[str] | bytes | Proto

# One batch is an array, a dict of them by name, or a tuple of them in order. Any other iterable holds batches.
Tensors: TypeAlias = str | os.PathLike[str] | Array | Mapping[str, Any] | Iterable[Any]

MODEL_OPTIONS = ("baseline", "candidate", "model")
TENSOR_OPTIONS = ("inputs", "baseline-inputs", "candidate-inputs", "expected", "references", "labels")

# What joins the items of a tuple that is one value; a comma for the rest.
JOINTS = {"shape": "x", "range": ":"}


class Field(NamedTuple):
    option: str
    value: str | Path  # a Path is a file to read
    tensor: str | None = None  # the NAME of NAME=FILE


def texts(option: str, value: Any) -> Iterator[str]:
    if isinstance(value, Mapping):
        for name, item in value.items():
            parts = item if isinstance(item, (tuple, list)) else ["" if item is None else item]
            yield f"{name}={JOINTS.get(option, ',').join(map(str, parts)) if parts else 'scalar'}"
    elif isinstance(value, (tuple, list)) and option == "boxes":
        yield ",".join(value)
    elif isinstance(value, (tuple, list, set)):
        yield from map(str, value)
    else:
        yield str(value).lower() if isinstance(value, bool) else str(value)


def form_of(options: Mapping[str, Any], folder: Path) -> list[Field]:
    """Writes into `folder` what is not in a file yet."""
    from ._files import model_file, tensor_files  # numpy is slow to import, and the command needs none

    form = []
    for key, value in options.items():
        option = key.replace("_", "-")
        if value is None:
            continue
        if option in MODEL_OPTIONS:
            form.append(Field(option, model_file(value, folder / f"{option}.onnx")))
        elif option in TENSOR_OPTIONS:
            form += [Field(option, path, name) for name, path in tensor_files(value, folder / option)]
        else:
            form += [Field(option, text) for text in texts(option, value)]
    return form

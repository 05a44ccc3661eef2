"""The model that `fix` writes. It lies in the run's temporary folder until it is whole, so Ctrl-C leaves no part."""

from __future__ import annotations

import shutil
import zipfile
from pathlib import Path

from ._files import external_data
from ._form import MODEL_OPTIONS, Field
from ._report import LockstepError

# The names in a zip of a model and its external data.
MODEL, DATA = "model.onnx", "model.onnx.data"


def refuse_input(target: Path, form: list[Field]) -> None:
    for option, path, _ in form if target.exists() else []:
        if isinstance(path, Path) and path.is_file():
            data = [file for _, file in external_data(path)] if option in MODEL_OPTIONS else []
            if any(map(target.samefile, [path, *data])):
                raise LockstepError(f"'{target}' is an input of this run, so it is not overwritten")


def repack(model: Path) -> None:
    """A server sends a zip just where there is external data. Here the file's name decides, as for the command."""
    with model.open("rb") as file:
        zipped = file.read(4) == b"PK\3\4"
    if zipped == (model.suffix.lower() == ".zip"):
        return
    sent = model.rename(model.parent.with_name("sent"))
    with zipfile.ZipFile(sent if zipped else model, "r" if zipped else "w") as archive:
        if zipped:
            archive.extractall(model.parent, [name for name in archive.namelist() if name in (MODEL, DATA)])
            model.with_name(MODEL).rename(model)
        else:
            archive.write(sent, MODEL)


def deliver(model: Path, output: Path | None, form: list[Field]) -> bytes | None:
    """Moves the model, and any data beside it, to `output`. Without one, gives its bytes."""
    repack(model)
    data = [path for path in model.parent.iterdir() if path != model]
    if output is None and data:
        raise LockstepError("the mended model has external data, so it needs a file: give `output`")
    if output is None:
        return model.read_bytes()
    for path in data:
        target = output.with_name(path.name)
        refuse_input(target, form)
        if target.exists() and path.name != f"{output.name}.data":
            raise LockstepError(f"the mended model's data would replace '{target}'; write it to another folder")
    for path in [*data, model]:
        shutil.move(path, output.with_name(path.name))
    return None

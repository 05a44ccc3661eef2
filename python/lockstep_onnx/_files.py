"""Models and tensors in variables, written to files."""

from __future__ import annotations

import copy
import io
import mmap
import numbers
import os
import re
import zipfile
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from ._report import LockstepError

# How ONNX encodes the entry that names a file of external data: the key "location", then the name's length.
LOCATION = re.compile(rb"\x0a\x08location\x12([\x01-\x7f]|[\x80-\xff][\x01-\x07])")


def is_path(value: Any) -> bool:
    return isinstance(value, (str, os.PathLike))


def is_array(value: Any) -> bool:
    return hasattr(value, "__array__")


def model_file(model: Any, path: Path) -> Path:
    if is_path(model):
        return Path(model)
    if isinstance(model, (bytes, bytearray, memoryview)):
        path.write_bytes(model)
    elif hasattr(model, "SerializeToString"):
        proto_write(model, path)
    else:
        raise TypeError(f"a model must be a path, bytes or an onnx.ModelProto, not {type(model).__name__}")
    return path


def external_data(model: Path) -> Iterator[tuple[str, Path]]:
    """The files beside a model that it names."""
    names = set()
    if model.stat().st_size:
        with model.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
            for end, varint in [(match.end(), match[1]) for match in LOCATION.finditer(content)]:
                length = sum((byte & 0x7F) << 7 * k for k, byte in enumerate(varint))
                names.add(os.fsdecode(content[end : end + length]))
    for name in sorted(names):
        path = model.parent / name
        # A model may come from anyone, so it gets nothing from outside its own folder.
        if not Path(name).is_absolute() and ".." not in Path(name).parts and os.path.isfile(path):
            yield name, path


def proto_write(model: Any, path: Path) -> None:
    import onnx
    from google.protobuf.message import EncodeError

    try:
        path.write_bytes(model.SerializeToString())
    except (ValueError, EncodeError):
        # It is over protobuf's 2 GB. Saving moves the weights out of the message, so that gets a copy.
        onnx.save_model(copy.deepcopy(model), path, save_as_external_data=True, location=f"{path.name}.data")


def array_of(value: Any) -> NDArray[Any]:
    """A type that .npy lacks is widened, and Lockstep narrows it again."""
    if hasattr(value, "detach"):
        value = value.detach().cpu()
        narrow = value.is_floating_point() and value.element_size() < 4 and str(value.dtype) != "torch.float16"
        value = (value.float() if narrow else value).numpy()
    array = np.asarray(value)
    if array.dtype == object and all(isinstance(item, str) for item in array.flat):
        return array.astype(str)
    if array.dtype == object:
        raise LockstepError(f"a tensor must hold numbers or strings, and this {type(value).__name__} does not")
    if array.dtype.isbuiltin == 2:  # one of ml_dtypes
        return array.astype(np.int8 if "int" in array.dtype.name else np.float32)
    return array


def named(batch: Any) -> dict[str, Any]:
    """A batch by the names of an .npz, in which arr_0, arr_1, ... are positions."""
    if hasattr(batch, "items") and not is_array(batch):
        return dict(batch.items())
    return {f"arr_{k}": item for k, item in enumerate(batch if isinstance(batch, (tuple, list)) else [batch])}


def batches_of(tensors: Any) -> Iterable[Any]:
    if isinstance(tensors, list) and tensors and isinstance(tensors[0], numbers.Number):
        return [np.asarray(tensors)]
    return [tensors] if is_array(tensors) or isinstance(tensors, (Mapping, tuple)) else tensors


def npz_write(file: Path | IO[bytes], batch: Any) -> None:
    """numpy.savez would take a tensor called "file" for its own argument."""
    with zipfile.ZipFile(file, "w") as archive:
        for name, value in named(batch).items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array_of(value), allow_pickle=False)


def batch_add(archive: zipfile.ZipFile, batch: Any) -> None:
    content = io.BytesIO()
    npz_write(content, batch)
    # Without a date, so that equal data gives an equal file, which a server has already.
    archive.writestr(zipfile.ZipInfo(f"{len(archive.filelist)}.npz"), content.getbuffer())


def tensor_files(tensors: Any, stem: Path) -> Iterator[tuple[str | None, Path]]:
    """Each file, with the name of the one tensor that it gives, if any. Batches are written one at a time."""
    if is_path(tensors):
        yield None, Path(tensors)
    elif isinstance(tensors, Mapping) and tensors and all(map(is_path, tensors.values())):
        yield from ((name, Path(path)) for name, path in tensors.items())
    elif isinstance(tensors, (list, tuple)) and tensors and all(map(is_path, tensors)):
        yield from ((None, Path(path)) for path in tensors)
    elif is_array(tensors) or isinstance(tensors, (Mapping, tuple)):
        npz_write(stem.with_suffix(".npz"), tensors)
        yield None, stem.with_suffix(".npz")
    else:
        with zipfile.ZipFile(stem.with_suffix(".zip"), "w") as archive:
            for batch in batches_of(tensors):
                batch_add(archive, batch)
            if not archive.filelist:
                raise LockstepError(f"'{stem.name}' holds no batches")
        yield None, stem.with_suffix(".zip")

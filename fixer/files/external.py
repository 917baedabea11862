"""Finds a model's external data, and refuses references that cannot be trusted."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path, PureWindowsPath

from onnx import TensorProto

from ..errors import ReadError
from .formats import LFS_ADVICE, LFS_POINTER
from .protos import byte_size


@dataclass(frozen=True)
class Reference:
    location: str
    offset: int
    length: int | None

    @classmethod
    def of(cls, tensor: TensorProto) -> Reference:
        entries = {entry.key: entry.value for entry in tensor.external_data}
        numbers = {key: entries[key] for key in ("offset", "length") if key in entries}
        for key, number in numbers.items():
            if not (number.isascii() and number.isdigit() and len(number) < 20):
                raise ReadError(f"tensor {tensor.name!r} has the external data {key} {number!r}, which is no size")
        # onnxruntime takes a length of 0 for none.
        length = int(numbers.get("length", 0)) or None
        return cls(entries.get("location", ""), int(numbers.get("offset", 0)), length)


def locate(tensor: TensorProto, model_path: Path | None) -> tuple[str, Path]:
    """The location that the tensor names, and the file that holds all its bytes."""
    reference = Reference.of(tensor)
    location = reference.location
    subject = f"the external data {location!r} of tensor {tensor.name!r}"
    if model_path is None:
        raise ReadError(f"{subject} cannot be found for a model in memory; pass the model's path")
    # Windows' rules know both separators, so they are the stricter ones on every system.
    parsed = PureWindowsPath(location)
    if not location or "\0" in location or parsed.anchor or ".." in parsed.parts:
        raise ReadError(f"{subject} is refused: it must be a relative path inside the model's folder")
    path = model_path.parent / location
    if not path.is_file():
        raise ReadError(f"{subject} is missing from {model_path.parent.resolve()}; copy it along with the model")
    # A hub cache links the model and its data into one store, so the model's real folder counts too.
    if not any(
        path.resolve().is_relative_to(home) for home in (model_path.parent.resolve(), model_path.resolve().parent)
    ):
        raise ReadError(f"{subject} is refused: it is a link that leaves the model's folder; copy the file there")
    needed = byte_size(tensor) or 0
    if reference.length not in (None, needed):
        raise ReadError(f"{subject} has length {reference.length}, and the tensor's shape needs {needed} bytes")
    end, size = reference.offset + max(reference.length or 0, needed), path.stat().st_size
    if end > size:
        with path.open("rb") as file:
            if file.read(len(LFS_POINTER)) == LFS_POINTER:
                raise ReadError(f"{subject} is {LFS_ADVICE}")
        raise ReadError(f"{subject} is cut short: it has {size} bytes and needs {end}; copy or download it again")
    return location, path


def read(tensor: TensorProto, files: dict[str, Path]) -> bytes:
    reference = Reference.of(tensor)
    with files[reference.location].open("rb") as file:
        file.seek(reference.offset)
        return file.read(byte_size(tensor))

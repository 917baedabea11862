"""Loads a model's graph and leaves its weights where they are."""

from __future__ import annotations

import hashlib
import io
import mmap
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol, TypeAlias

import onnx
import onnx_graphsurgeon as gs
from google.protobuf.message import DecodeError, EncodeError

from .. import limits
from ..errors import ReadError, UsageError
from . import external, formats, names
from .protos import byte_size, copied, hold_inside, tensors
from .wire import PARK_FROM, OpenFile, Parking, Piece, Span

_READ_WHOLE_BELOW = 1 << 24


class ExportedProgram(Protocol):
    """What `torch.onnx.export(..., dynamo=True)` returns."""

    @property
    def model_proto(self) -> onnx.ModelProto: ...


Source: TypeAlias = (
    str | os.PathLike[str] | bytes | bytearray | memoryview | io.BytesIO | onnx.ModelProto | ExportedProgram | gs.Graph
)


@dataclass
class StoredModel:
    """`original` is the model's bytes as they came, `stripped` those with parked weights, `proto` that parsed."""

    label: str
    path: Path | None
    proto: onnx.ModelProto
    parking: Parking
    original: list[Piece]
    stripped: bytes
    original_text: bytes | None = None
    data_files: dict[str, Path] = field(default_factory=dict)
    _open_data: dict[Path, OpenFile] = field(default_factory=dict)

    def pieces(self, proto: onnx.ModelProto | None) -> list[Piece]:
        """The bytes of an edited `proto`, or of the original for None."""
        return self.original if proto is None else self.parking.restore(proto.SerializeToString())

    def skeleton(self, proto: onnx.ModelProto | None) -> onnx.ModelProto:
        """A copy of `proto`, or of the original for None, with parked weights."""
        if proto is not None:
            return copied(proto)
        return onnx.ModelProto.FromString(self.stripped)

    def filled(self, tensor: onnx.TensorProto) -> onnx.TensorProto:
        """The tensor with its data inside it."""
        data = self._data_elsewhere(tensor)
        if data is not None:
            tensor = copied(tensor)
            hold_inside(tensor, data)
        return tensor

    def whole(self, proto: onnx.ModelProto | None, *, keep_external: bool = False) -> onnx.ModelProto:
        model = self.skeleton(proto)
        for tensor in tensors(model):
            if keep_external and tensor.data_location == onnx.TensorProto.EXTERNAL:
                continue
            if (span := self.parking.span_of(tensor)) is not None:
                tensor.raw_data = span.read()
            elif (data := self._data_elsewhere(tensor)) is not None:
                hold_inside(tensor, data)
        return model

    def detach(self) -> None:
        """Let go of the model's file, which Windows cannot replace while it is open."""
        for piece in self.original:
            if isinstance(piece, Span) and isinstance(piece.source, OpenFile):
                piece.source.detach()

    def is_elsewhere(self, tensor: onnx.TensorProto) -> bool:
        """Whether the tensor's data was left in a file."""
        return tensor.data_location == onnx.TensorProto.EXTERNAL or self.parking.span_of(tensor) is not None

    def span_of(self, tensor: onnx.TensorProto) -> Span:
        """The bytes of a tensor that was left in a file."""
        if (span := self.parking.span_of(tensor)) is not None:
            return Span(span.source, span.offset, byte_size(tensor) or 0)
        reference = external.Reference.of(tensor)
        path = self.data_files[reference.location]
        try:
            if path not in self._open_data:
                self._open_data[path] = OpenFile(path)
        except OSError as error:
            raise ReadError(f"cannot read {error.filename}: {error.strerror}") from error
        return Span(self._open_data[path], reference.offset, byte_size(tensor) or 0)

    def data_files_of(self, proto: onnx.ModelProto | None) -> dict[str, Path]:
        """Those that this version still refers to."""
        if proto is None or not self.data_files:
            return self.data_files
        outside = (each for each in tensors(proto) if each.data_location == onnx.TensorProto.EXTERNAL)
        used = {external.Reference.of(tensor).location for tensor in outside}
        return {location: path for location, path in self.data_files.items() if location in used}

    def _data_elsewhere(self, tensor: onnx.TensorProto) -> bytes | None:
        if tensor.data_location == onnx.TensorProto.EXTERNAL:
            try:
                return external.read(tensor, self.data_files)
            except OSError as error:
                raise ReadError(f"cannot read {error.filename}: {error.strerror}") from error
        span = self.parking.span_of(tensor)
        return None if span is None else span.read()

    @property
    def size(self) -> int:
        return self.size_of(None)

    def is_past_protobuf(self, proto: onnx.ModelProto | None) -> bool:
        return sum(map(len, self.pieces(proto))) > limits.PROTOBUF_BYTES

    def size_of(self, proto: onnx.ModelProto | None) -> int:
        """In bytes, with the external data."""
        return sum(map(len, self.pieces(proto))) + sum(
            path.stat().st_size for path in self.data_files_of(proto).values()
        )


def chunks(pieces: Iterable[Piece]) -> Iterator[bytes]:
    for piece in pieces:
        yield from [piece] if isinstance(piece, bytes) else piece.chunks()


def sha256(pieces: Iterable[Piece]) -> str:
    digest = hashlib.sha256()
    for chunk in chunks(pieces):
        digest.update(chunk)
    return digest.hexdigest()


def load(source: Source) -> StoredModel:
    stored = load_without_weights(source)
    try:
        for tensor in tensors(stored.proto):
            if tensor.data_location == onnx.TensorProto.EXTERNAL:
                location, path = external.locate(tensor, stored.path)
                stored.data_files[location] = path
            elif (span := stored.parking.span_of(tensor)) is not None and len(span) < (byte_size(tensor) or 0):
                raise ReadError(f"{stored.label}: tensor {tensor.name!r} holds less data than its shape needs")
    except OSError as error:
        raise ReadError(f"cannot read {error.filename}: {error.strerror}") from error
    return stored


def load_without_weights(source: Source) -> StoredModel:
    """Also where weights are missing or cut short. Such a model can be described, and no more."""
    try:
        stored = _load(source)
    except OSError as error:
        raise ReadError(f"cannot read {error.filename}: {error.strerror}") from error
    if not stored.proto.HasField("graph"):
        raise ReadError(f"{stored.label} holds no graph: it is cut short, or no ONNX model")
    return stored


def _load(source: Source) -> StoredModel:
    if isinstance(source, str | os.PathLike):
        return _from_file(Path(source))
    if isinstance(source, io.BytesIO):
        source = source.getvalue()
    if isinstance(source, bytes | bytearray | memoryview):
        return _from_bytes(bytes(source), "the model", None)
    if isinstance(source, onnx.ModelProto):
        return _from_proto(source)
    if hasattr(type(source), "model_proto"):
        return _from_proto(source.model_proto)
    if isinstance(source, gs.Graph):
        return _from_proto(gs.export_onnx(source, do_type_check=False))
    raise UsageError(
        f"a model is a path, bytes, a BytesIO, a ModelProto, a graphsurgeon Graph or an ONNXProgram, "
        f"not {type(source).__name__}"
    )


def _from_file(path: Path) -> StoredModel:
    file = OpenFile(path)
    if file.size < _READ_WHOLE_BELOW or formats.format_of(path) != formats.BINARY:
        with file.handle:
            return _from_bytes(file.handle.read(), str(path), path)
    with mmap.mmap(file.handle.fileno(), 0, access=mmap.ACCESS_READ) as buffer:
        _refuse_foreign(buffer[:512], str(path), path)
        parking = Parking()
        return _parsed([Span(file, 0, file.size)], parking.strip(buffer, file), parking, str(path), path)


def _from_bytes(data: bytes, label: str, path: Path | None) -> StoredModel:
    _refuse_foreign(data[:512], label, path)
    text = None
    if (format_name := formats.format_of(path)) != formats.BINARY:
        text, data = data, formats.parse_text(data, format_name, label).SerializeToString()
    parking = Parking()
    stored = _parsed([data], parking.strip(data, data), parking, label, path)
    stored.original_text = text
    return stored


def _from_proto(model: onnx.ModelProto) -> StoredModel:
    if sum(byte_size(tensor) or 0 for tensor in tensors(model)) < limits.PROTOBUF_BYTES // 2:
        try:
            return _from_bytes(model.SerializeToString(), "the model", None)
        except EncodeError as error:
            raise ReadError(f"the model cannot be serialized: {error}") from error
    # Protobuf serializes nothing past 2 GB, so the weights are taken out first.
    model, parking = copied(model), Parking()
    for tensor in tensors(model):
        if len(data := tensor.raw_data) >= PARK_FROM:
            tensor.raw_data = parking.park(Span(data, 0, len(data)))
    stripped = model.SerializeToString()
    return _parsed(parking.restore(stripped), stripped, parking, "the model", None)


def _refuse_foreign(head: bytes, label: str, path: Path | None) -> None:
    if not head:
        raise ReadError(f"{label} is empty")
    if kind := formats.foreign_kind(path, head):
        raise ReadError(f"{label} is {kind}")


def _parsed(original: list[Piece], stripped: bytes, parking: Parking, label: str, path: Path | None) -> StoredModel:
    try:
        proto = onnx.ModelProto.FromString(stripped)
    except DecodeError as error:
        raise ReadError(f"{label} cannot be parsed: it is cut short, nested too deeply, or no ONNX model") from error
    if not names.are_utf8(stripped):
        raise ReadError(f"{label} holds text that is not UTF-8: it is damaged, or its exporter used another encoding")
    return StoredModel(label, path, proto, parking, original, stripped)

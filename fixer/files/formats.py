"""The file formats that hold a model, and the ones that only look as if they did."""

from __future__ import annotations

import warnings
from pathlib import Path

import onnx
from google.protobuf import json_format, text_format
from google.protobuf.message import DecodeError, Message

from ..errors import ReadError, WriteError
from ..text import one_line

BINARY = "protobuf"
LFS_POINTER = b"version https://git-lfs"
LFS_ADVICE = "a Git LFS pointer, not the file itself; run `git lfs pull`"

_ORT = "in onnxruntime's .ort format, which cannot be edited; run fix on the .onnx file that it was made from"
_TORCH = "a torch checkpoint; export it with torch.onnx.export first"
_ARCHIVE = "an archive; unpack it and name the .onnx file inside"
_BY_SUFFIX = {
    ".ort": _ORT,
    **dict.fromkeys((".pt", ".pth", ".pt2", ".ckpt", ".safetensors"), _TORCH),
    **dict.fromkeys((".zip", ".tar", ".gz", ".tgz", ".bz2", ".xz", ".7z", ".npz"), _ARCHIVE),
}
_BY_SIGNATURE = [
    (0, LFS_POINTER, LFS_ADVICE),
    (4, b"ORTM", _ORT),
    (0, b"PK\x03\x04", "a zip archive or a torch checkpoint; unpack it, or export it with torch.onnx.export"),
    (0, b"\x80\x02\x8a\x0a", _TORCH),
    (0, b"\x1f\x8b", _ARCHIVE),
    (257, b"ustar\0", _ARCHIVE),
]


def format_of(path: Path | None) -> str:
    by_suffix = onnx.serialization.registry.get_format_from_file_extension(path.suffix.lower()) if path else None
    return by_suffix or BINARY


def foreign_kind(path: Path | None, head: bytes = b"") -> str | None:
    """What the file is, where it is plainly no ONNX model."""
    for offset, signature, kind in _BY_SIGNATURE:
        if head.startswith(signature, offset):
            return kind
    return _BY_SUFFIX.get(path.suffix.lower()) if path else None


def parse_text(data: bytes, format_name: str, label: str) -> onnx.ModelProto:
    try:
        with warnings.catch_warnings(action="ignore"):
            text = data.decode("utf-8-sig")
            return onnx.serialization.registry.get(format_name).deserialize_proto(text, onnx.ModelProto())
    except (
        *(text_format.ParseError, json_format.ParseError, onnx.parser.ParseError, DecodeError),
        *(ValueError, LookupError, RuntimeError),
    ) as error:
        raise ReadError(f"{label} is no ONNX model in the {format_name} format: {one_line(error, 300)}") from error


def render_text(model: onnx.ModelProto, format_name: str, label: str) -> bytes:
    """The model in a text format, which must give the same model back."""
    with warnings.catch_warnings(action="ignore"):
        data: bytes = onnx.serialization.registry.get(format_name).serialize_proto(model)
    try:
        lost = _first_difference(model, parse_text(data, format_name, label))
    except ReadError:
        lost = "contents"
    if lost:
        raise WriteError(f"{label}: the {format_name} format cannot hold this model's {lost}; write an .onnx file")
    return data


def _first_difference(ours: Message, theirs: Message) -> str | None:
    if ours == theirs:
        return None
    if isinstance(ours, onnx.TensorProto) and isinstance(theirs, onnx.TensorProto):
        ours, theirs = _as_raw(ours), _as_raw(theirs)
    for field, value in ours.ListFields():
        other = getattr(theirs, field.name)
        if field.message_type is None:
            lost = None if repr(value) == repr(other) else field.name
        elif isinstance(value, Message):
            lost = _first_difference(value, other)
        elif len(value) != len(other):
            lost = field.name
        else:
            lost = next(filter(None, map(_first_difference, value, other)), None)
        if lost:
            return lost
    return None


def _as_raw(tensor: onnx.TensorProto) -> onnx.TensorProto:
    if tensor.data_location == onnx.TensorProto.EXTERNAL:
        return tensor
    return onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(tensor), tensor.name)

"""Swaps the bytes of large tensors in and out of a serialized model without parsing them.

A weight that is left in its file is *parked*: its `raw_data` holds a short token in place of the bytes.
"""

from __future__ import annotations

import bisect
import mmap
import os
import re
import shutil
import tempfile
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import onnx
from google.protobuf.descriptor import Descriptor

from ..errors import ReadError

PARK_FROM = 1 << 16
_CHUNK = 1 << 20
_MAX_DEPTH = 100
_RAW_DATA = onnx.TensorProto.DESCRIPTOR.fields_by_name["raw_data"]

Buffer = bytes | mmap.mmap


class OpenFile:
    """A file kept open, so that it can be read after its name has gone to another file."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.handle = path.open("rb")
        weakref.finalize(self, self.handle.close)
        self._lock = threading.Lock()
        self._stamp = self._current_stamp()
        self.size = self._stamp[0]

    def _current_stamp(self) -> tuple[int, int]:
        status = os.fstat(self.handle.fileno())
        return status.st_size, status.st_mtime_ns

    def detach(self) -> None:
        """Go on reading from a copy, and close the file."""
        copy = tempfile.TemporaryFile()  # noqa: SIM115  (closed with this object)
        weakref.finalize(self, copy.close)
        with self._lock, self.handle:
            self.handle.seek(0)
            shutil.copyfileobj(self.handle, copy)
        copy.flush()
        self.handle = copy  # type: ignore[assignment]
        self._stamp = self._current_stamp()

    def read(self, offset: int, length: int) -> bytes:
        with self._lock:
            self.handle.seek(offset)
            data = self.handle.read(length)
        if self._current_stamp() != self._stamp:
            raise ReadError(f"{self.path} was changed by another program after it was opened")
        return data


class GrowingFile:
    """A temporary file for new weights. It lasts as long as a span of it does."""

    def __init__(self) -> None:
        self._handle = tempfile.TemporaryFile()  # noqa: SIM115  (closed with this object)
        weakref.finalize(self, self._handle.close)
        self._lock = threading.Lock()

    def extend(self, chunks: Iterable[bytes]) -> Span:
        with self._lock:
            return Span(self, self._handle.seek(0, os.SEEK_END), sum(map(self._handle.write, chunks)))

    def read(self, offset: int, length: int) -> bytes:
        with self._lock:
            self._handle.seek(offset)
            return self._handle.read(length)


@dataclass(frozen=True)
class Halved:
    """The bytes of a span as a function makes them, which gives half as many. They are made whenever they are read."""

    span: Span
    halve: Callable[[bytes], bytes]

    def read(self, offset: int, length: int) -> bytes:
        return self.halve(Span(self.span.source, self.span.offset + 2 * offset, 2 * length).read())


@dataclass(frozen=True)
class Span:
    """A run of bytes that is read only when needed."""

    source: bytes | OpenFile | GrowingFile | Halved
    offset: int
    length: int

    def __len__(self) -> int:
        return self.length

    def read(self) -> bytes:
        return self._part(0, self.length)

    def chunks(self) -> Iterator[bytes]:
        return (self._part(start, min(_CHUNK, self.length - start)) for start in range(0, self.length, _CHUNK))

    def _part(self, start: int, length: int) -> bytes:
        start += self.offset
        return (
            self.source[start : start + length] if isinstance(self.source, bytes) else self.source.read(start, length)
        )


Piece = bytes | Span


class Parking:
    """The weights of one model that were left where they are."""

    def __init__(self) -> None:
        self._prefix = os.urandom(16)
        self._spans: dict[bytes, Span] = {}

    def __bool__(self) -> bool:
        return bool(self._spans)

    def park(self, span: Span) -> bytes:
        token = self._prefix + len(self._spans).to_bytes(8, "big")
        self._spans[token] = span
        return token

    def span_of(self, tensor: onnx.TensorProto) -> Span | None:
        return self._spans.get(tensor.raw_data) if self._spans else None

    def strip(self, buffer: Buffer, source: bytes | OpenFile) -> bytes:
        """The model in `buffer`, with tokens for its large weights."""
        pieces = _swap(
            buffer,
            lambda start, end: end - start >= PARK_FROM,
            lambda start, end: self.park(Span(source, start, end - start)),
        )
        return b"".join(piece for piece in pieces if isinstance(piece, bytes))

    def restore(self, serialized: bytes) -> list[Piece]:
        """The pieces of the whole model, given one with tokens."""
        places = [found.start() for found in re.finditer(re.escape(self._prefix), serialized)]
        return _swap(
            serialized,
            lambda start, end: bisect.bisect_left(places, start) != bisect.bisect_left(places, end),
            lambda start, end: self._spans[serialized[start:end]],
        )


def _swap(buffer: Buffer, wanted: Callable[[int, int], bool], swap: Callable[[int, int], Piece]) -> list[Piece]:
    """Swap each wanted `raw_data`, and correct the lengths of the messages around it."""

    def message(start: int, end: int, descriptor: Descriptor, depth: int) -> list[Piece]:
        pieces: list[Piece] = []
        copied = start
        for number, length_at, first, last in _delimited_fields(buffer, start, end):
            field = descriptor.fields_by_number.get(number) if wanted(first, last) else None
            if field is _RAW_DATA:
                inner = [swap(first, last)]
            elif field is not None and field.message_type is not None and depth < _MAX_DEPTH:
                inner = message(first, last, field.message_type, depth + 1)
            else:
                continue
            pieces += [buffer[copied:length_at], _varint(sum(map(len, inner))), *inner]
            copied = last
        return [*pieces, buffer[copied:end]]

    if not wanted(0, len(buffer)):
        return [buffer[:]]
    root: Descriptor = onnx.ModelProto.DESCRIPTOR  # type: ignore[assignment]
    return message(0, len(buffer), root, 0)


def _delimited_fields(buffer: Buffer, at: int, end: int) -> Iterator[tuple[int, int, int, int]]:
    """Number, place of the length, start and end of each field. Stops at anything odd: protobuf judges the rest."""
    while at < end:
        key, at = _read_varint(buffer, at, end, 5)
        if key < 0:
            return
        wire_type = key & 7
        if wire_type == 2:
            length, first = _read_varint(buffer, at, end, 5)
            if length < 0 or first + length > end:
                return
            yield key >> 3, at, first, first + length
            at = first + length
        elif wire_type == 0:
            at = _read_varint(buffer, at, end, 10)[1]
        elif wire_type in (1, 5):
            at += 8 if wire_type == 1 else 4
        else:
            return


def _read_varint(buffer: Buffer, at: int, end: int, longest: int) -> tuple[int, int]:
    if at < end and buffer[at] < 0x80:
        return buffer[at], at + 1
    value = 0
    for place in range(at, min(end, at + longest)):
        byte = buffer[place]
        value |= (byte & 0x7F) << 7 * (place - at)
        if byte < 0x80:
            return value, place + 1
    return -1, end


def _varint(value: int) -> bytes:
    encoded = bytearray()
    while value >= 0x80:
        encoded.append(value & 0x7F | 0x80)
        value >>= 7
    return bytes([*encoded, value])

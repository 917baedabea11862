"""The files of one model: those that runtimes load, and those that become the result."""

from __future__ import annotations

import contextlib
import filecmp
import itertools
import os
import shutil
import tempfile
import uuid
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

import onnx

from .. import limits
from ..errors import WriteError
from . import formats
from .copying import FolderOfCopies
from .protos import point_outside, tensors
from .staging import Staging
from .stored import StoredModel, chunks
from .wire import Piece

_PAGE = 1 << 16


class ModelFiles:
    """Where a method takes a proto, None stands for the original."""

    def __init__(self, stored: StoredModel, staging: Staging, destination: Path | None = None) -> None:
        """`destination` is one that the staging has claimed."""
        self._stored, self._staging, self._destination = stored, staging, destination
        self._cleanup = staging.cleanup
        self._folder: Path | None = None
        self._data: dict[str, Path] = {}
        self._written: list[tuple[onnx.ModelProto | None, Path, onnx.ModelProto | None]] = []
        self._private_copies: Path | None = None
        self._early_copies: FolderOfCopies | None = None
        self._spills: dict[str, onnx.ModelProto | None] = {}
        """The data files that we wrote, each with the version whose weights it holds."""
        self.notes: list[str] = []

    def copy_data_ahead(self) -> None:
        """Start on the data that the destination will need beside it, so that mending and copying overlap."""
        source, destination = self._stored.path, self._destination
        if source and destination and not self._stays_beside_its_data(source, destination):
            # The write reports it, if it comes to one.
            with contextlib.suppress(OSError):
                self._early_copies = self._copies_of_the_data()

    def runnable(self, proto: onnx.ModelProto | None) -> Path:
        """A binary model file with its data in reach, for a runtime that only reads. It may be the user's own."""
        stored = self._stored
        binary_file = stored.path if stored.original_text is None else None
        if proto is None and binary_file and binary_file.is_file() and self._data_is_in(binary_file.parent):
            # A name such as /dev/stdin means another file in a child process.
            real = binary_file if stored.data_files else binary_file.resolve()
            if real.is_file() and _is_text(real):
                return real
        return self._named_in_text(self._write(proto)[0])

    def _named_in_text(self, path: Path) -> Path:
        """The runtimes take a path only as UTF-8, so any other folder is reached through a link."""
        if _is_text(path):
            return path
        link = Path(self._cleanup.enter_context(tempfile.TemporaryDirectory(prefix="fix-")), "folder")
        link.symlink_to(path.parent.resolve(), target_is_directory=True)
        return link / path.name

    @contextlib.contextmanager
    def scratch(self, proto: onnx.ModelProto) -> Iterator[Path]:
        """A runnable file that is needed only for a moment."""
        path, _ = self._write(proto)
        try:
            yield self._named_in_text(path)
        finally:
            self._written = [entry for entry in self._written if entry[1] != path]
            with contextlib.suppress(OSError):
                self._drop_spill(proto)
            # On Windows a runtime may still hold it, and then it goes at the end.
            with contextlib.suppress(OSError):
                path.unlink()

    @contextlib.contextmanager
    def private(self, proto: onnx.ModelProto | None) -> Iterator[Path]:
        """A copy in a folder that holds nothing of the user's, for a runtime that may write over it or beside it."""
        if self._private_copies is None:
            self._private_copies = self._new_folder()
        written, as_written = self._write(proto) if self._stored.is_past_protobuf(proto) else (None, proto)
        data = {**self._stored.data_files, **self._data} if written else self._stored.data_files
        for location, source in data.items():
            _copy_unless_same(source, self._private_copies / location)
        path = self._private_copies / f"model-{uuid.uuid4().hex}.onnx"
        with path.open("xb") as file:
            file.writelines(chunks(self._stored.pieces(as_written)))
        try:
            yield self._named_in_text(path)
        finally:
            with contextlib.suppress(OSError):
                path.unlink()

    def stage(self, proto: onnx.ModelProto | None) -> list[Piece]:
        """Hand the model and its data to the staging. Returns the bytes that the destination will hold."""
        destination, stored = self._destination, self._stored
        assert destination is not None
        own = stored.path if stored.path and destination.exists() and destination.samefile(stored.path) else None
        if proto is None and own and self._stays_beside_its_data(own, destination):
            return [stored.original_text] if stored.original_text else stored.original
        staged, proto = self._write(proto)
        pieces = self._encode(proto)
        used = {_location(tensor).value for tensor in _external(stored.skeleton(proto))} if self._data else set()
        places = {old: self._place_data(old, path) for old, path in self._data.items() if old in used}
        renamed = {old: new for old, new in places.items() if new != old}
        if renamed:
            pieces = self._encode(_with_locations(stored.skeleton(proto), renamed))
        if renamed or formats.format_of(destination) != formats.BINARY:
            staged = self._new_file(pieces, proto)
        self.notes += [f"{old!r} holds other data there, so the data went to {new!r}" for old, new in renamed.items()]
        if own and os.name == "nt":
            stored.detach()
        self._staging.add(staged, destination, is_only_copy=own is not None)
        return pieces

    def _stays_beside_its_data(self, source: Path, destination: Path) -> bool:
        return self._data_is_in(destination.parent) or destination.parent.samefile(source.parent)

    def _encode(self, proto: onnx.ModelProto | None) -> list[Piece]:
        stored, format_name = self._stored, formats.format_of(self._destination)
        if format_name == formats.BINARY:
            return stored.pieces(proto)
        if proto is None and stored.original_text and formats.format_of(stored.path) == format_name:
            return [stored.original_text]
        return [formats.render_text(stored.whole(proto, keep_external=True), format_name, str(self._destination))]

    def _write(self, proto: onnx.ModelProto | None) -> tuple[Path, onnx.ModelProto | None]:
        for known, path, as_written in self._written:
            if known is proto:
                return path, as_written
        pieces, as_written = self._stored.pieces(proto), proto
        if sum(map(len, pieces)) > limits.PROTOBUF_BYTES:
            if not self._data:
                self._folder = self._private_folder() if self._stored.data_files_of(proto) else self._new_folder()
            as_written = self._spill(proto)
            pieces = self._stored.pieces(as_written)
        self._written.append((proto, self._new_file(pieces, as_written), as_written))
        return self._written[-1][1:]

    def _spill(self, version: onnx.ModelProto | None) -> onnx.ModelProto:
        """Move the large weights of a model that no longer fits a protobuf to a data file."""
        proto = self._stored.skeleton(version)
        assert self._folder is not None
        name = self._destination.name if self._destination else "model.onnx"
        location = next(n for n in _numbered(f"{name}.data") if n not in self._data)
        self._data[location], self._spills[location] = self._folder / location, version
        with self._data[location].open("wb") as file:
            for tensor in tensors(proto):
                if (span := self._stored.parking.span_of(tensor)) is not None:
                    offset = file.seek(-file.tell() % _PAGE, os.SEEK_CUR)
                    file.writelines(span.chunks())
                    point_outside(tensor, location=location, offset=offset, length=len(span))
        self.notes[:] = ["the model is past protobuf's 2 GB, so its weights are written as external data"]
        return proto

    def _drop_spill(self, proto: onnx.ModelProto) -> None:
        for location in [location for location, owner in self._spills.items() if owner is proto]:
            del self._spills[location]
            self._data.pop(location).unlink()

    def _new_file(self, pieces: list[Piece], proto: onnx.ModelProto | None) -> Path:
        if self._folder is None and self._destination and proto is not None and not _external(proto):
            # A converted model needs no copy of the old data.
            return self._staging.temporary(self._destination.parent, chunks(pieces))
        if self._folder is None:
            beside = self._destination is not None and self._data_is_in(self._destination.parent)
            self._folder = self._destination.parent if self._destination and beside else self._private_folder()
        return self._staging.temporary(self._folder, chunks(pieces))

    def _new_folder(self) -> Path:
        """Beside the destination, where there is room for a model."""
        parent = self._destination.parent if self._destination else None
        return Path(self._cleanup.enter_context(tempfile.TemporaryDirectory(".tmp", ".fix-", parent)))

    def _private_folder(self) -> Path:
        """A folder with copies of the data. Links won't do: onnx and the runtimes refuse linked data."""
        folder = (self._early_copies or self._copies_of_the_data()).finished()
        self._data |= {location: folder / location for location in self._stored.data_files}
        return folder

    def _copies_of_the_data(self) -> FolderOfCopies:
        return FolderOfCopies(self._new_folder(), self._stored.data_files, self._cleanup)

    def _data_is_in(self, folder: Path) -> bool:
        return all(
            folder.resolve() / location == source.resolve() and folder / location != self._destination
            for location, source in self._stored.data_files.items()
        )

    def _place_data(self, location: str, staged: Path) -> str:
        """Give the data a name that is free or already holds the same bytes."""
        assert self._destination is not None
        folder = self._destination.parent
        for name in _numbered(location):
            target = folder / name
            if not target.parent.resolve().is_relative_to(folder.resolve()):
                raise WriteError(f"cannot write {target}: its folder is a link that leaves {folder}")
            if self._staging.add_data(staged, target):
                break
        return name


def _copy_unless_same(source: Path, copy: Path) -> None:
    """A copy keeps the time of its source, until a runtime writes to it."""
    if not copy.is_file() or not filecmp.cmp(source, copy):
        copy.parent.mkdir(parents=True, exist_ok=True)
        copy.unlink(missing_ok=True)
        shutil.copy2(source, copy)


def _is_text(path: Path) -> bool:
    return not any("\ud800" <= letter <= "\udfff" for letter in str(path))


def _numbered(location: str) -> Iterator[str]:
    yield location
    path = PurePosixPath(location)
    yield from (str(path.with_name(f"{path.stem}.{number}{path.suffix}")) for number in itertools.count(1))


def _external(proto: onnx.ModelProto) -> list[onnx.TensorProto]:
    return [tensor for tensor in tensors(proto) if tensor.data_location == onnx.TensorProto.EXTERNAL]


def _location(tensor: onnx.TensorProto) -> onnx.StringStringEntryProto:
    return [entry for entry in tensor.external_data if entry.key == "location"][-1]


def _with_locations(proto: onnx.ModelProto, renamed: dict[str, str]) -> onnx.ModelProto:
    for entry in map(_location, _external(proto)):
        entry.value = renamed.get(entry.value, entry.value)
    return proto

"""Writes a result beside its destination, and moves it into place only when it is whole."""

from __future__ import annotations

import contextlib
import filecmp
import itertools
import os
import shutil
import tempfile
import uuid
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

import onnx

from .. import limits
from ..errors import WriteError
from . import formats
from .protos import point_outside, tensors
from .stored import StoredModel, chunks
from .wire import Piece

_PAGE = 1 << 16


@dataclass(frozen=True)
class Ready:
    pieces: list[Piece]
    """The bytes that the destination will hold."""
    publish: Callable[[], None]


class Stage:
    """Temporary files that runtimes can load. Where a method takes a proto, None stands for the original."""

    def __init__(self, stored: StoredModel, destination: Path | None, cleanup: contextlib.ExitStack) -> None:
        self._stored = stored
        self._destination = destination
        self._cleanup = cleanup
        self._folder: Path | None = None
        self._data: dict[str, Path] = {}
        self._written: list[tuple[onnx.ModelProto | None, Path, onnx.ModelProto | None]] = []
        self.notes: list[str] = []

    def runnable(self, proto: onnx.ModelProto | None) -> Path:
        """A binary model file with its data in reach."""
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
            # On Windows a runtime may still hold it, and then it goes at the end.
            with contextlib.suppress(OSError):
                path.unlink()

    def prepare(self, proto: onnx.ModelProto | None) -> Ready:
        """Make all ready for a few renames. Unless the result is published, nothing of it stays."""
        destination, stored = self._destination, self._stored
        assert destination is not None
        own = stored.path if stored.path and destination.exists() and destination.samefile(stored.path) else None
        if proto is None and own and self._stays_beside_its_data(own, destination):
            return Ready([stored.original_text] if stored.original_text else stored.original, lambda: None)
        staged, proto = self._write(proto)
        pieces = self._encode(proto)
        used = {_location(tensor).value for tensor in _external(stored.skeleton(proto))} if self._data else set()
        undo = self._cleanup.enter_context(contextlib.ExitStack())
        moves: dict[Path, Path] = {}
        places = {old: self._place_data(old, path, moves, undo) for old, path in self._data.items() if old in used}
        renamed = {old: new for old, new in places.items() if new != old}
        if renamed:
            pieces = self._encode(_with_locations(stored.skeleton(proto), renamed))
        if renamed or formats.format_of(destination) != formats.BINARY:
            staged = self._new_file(pieces)
        self.notes += [f"{old!r} holds other data there, so the data went to {new!r}" for old, new in renamed.items()]

        def publish() -> None:
            for source, target in moves.items():
                source.replace(target)
            if destination.exists():
                shutil.copymode(destination, staged)
            if own:
                # The only copy is about to be replaced, so it must survive a power cut too.
                with staged.open("r+b") as file:
                    os.fsync(file.fileno())
                if os.name == "nt":
                    stored.detach()
            staged.replace(destination)
            undo.pop_all()

        return Ready(pieces, publish)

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
            self._folder = self._folder if self._data else self._private_folder()
            as_written = self._spill(self._stored.skeleton(proto))
            pieces = self._stored.pieces(as_written)
        self._written.append((proto, self._new_file(pieces), as_written))
        return self._written[-1][1:]

    def _spill(self, proto: onnx.ModelProto) -> onnx.ModelProto:
        """Move the large weights of a model that no longer fits a protobuf to a data file."""
        assert self._folder is not None
        name = self._destination.name if self._destination else "model.onnx"
        location = next(n for n in _numbered(f"{name}.data") if n not in self._data)
        self._data[location] = self._folder / location
        with self._data[location].open("wb") as file:
            for tensor in tensors(proto):
                if (span := self._stored.parking.span_of(tensor)) is not None:
                    offset = file.seek(-file.tell() % _PAGE, os.SEEK_CUR)
                    file.writelines(span.chunks())
                    point_outside(tensor, location=location, offset=offset, length=len(span))
        self.notes[:] = ["the model is past protobuf's 2 GB, so its weights are written as external data"]
        return proto

    def _new_file(self, pieces: list[Piece]) -> Path:
        if self._folder is None:
            beside = self._destination is not None and self._data_is_in(self._destination.parent)
            self._folder = self._destination.parent if self._destination and beside else self._private_folder()
        path = self._folder / f".fix-{uuid.uuid4().hex}.tmp"
        self._cleanup.callback(_discard, path)
        with path.open("xb") as file:
            file.writelines(chunks(pieces))
        return path

    def _private_folder(self) -> Path:
        """A folder with copies of the data. Links won't do: onnx and the runtimes refuse linked data."""
        parent = self._destination.parent if self._destination else None
        folder = Path(self._cleanup.enter_context(tempfile.TemporaryDirectory(".tmp", ".fix-", parent)))
        for location, source in self._stored.data_files.items():
            self._data[location] = folder / location
            self._data[location].parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(source, self._data[location])
        return folder

    def _data_is_in(self, folder: Path) -> bool:
        return all(
            folder.resolve() / location == source.resolve() and folder / location != self._destination
            for location, source in self._stored.data_files.items()
        )

    def _place_data(self, location: str, staged: Path, moves: dict[Path, Path], undo: contextlib.ExitStack) -> str:
        """Give the data a name that is free or already holds the same bytes."""
        assert self._destination is not None
        folder = self._destination.parent
        for name in _numbered(location):
            target = folder / name
            if target == self._destination:
                continue
            if moves.get(staged) == target:
                # The model spells one file in two ways, such as `w.bin` and `./w.bin`.
                break
            if not target.parent.resolve().is_relative_to(folder.resolve()):
                raise WriteError(f"cannot write {target}: its folder is a link that leaves {folder}")
            target.parent.mkdir(parents=True, exist_ok=True)
            try:
                # Claiming the name first keeps two runs from replacing each other's data.
                target.touch(exist_ok=False)
            except FileExistsError:
                if target.is_file() and not target.is_symlink() and filecmp.cmp(staged, target, shallow=False):
                    break
            else:
                undo.callback(_discard, target)
                moves[staged] = target
                break
        return name


@contextlib.contextmanager
def staged(stored: StoredModel, destination: Path | None) -> Iterator[Stage]:
    """A stage whose temporary files are gone afterwards, however the work ends."""
    try:
        if destination is not None:
            destination = _checked(destination, stored)
        with contextlib.ExitStack() as cleanup:
            yield Stage(stored, destination, cleanup)
    except OSError as error:
        raise WriteError(f"cannot write {destination or 'a temporary file'}: {error.strerror or error}") from error


def _checked(destination: Path, stored: StoredModel) -> Path:
    """The file to write. A link is written through, unless it is the model's own name, as in a hub's cache."""
    is_own = stored.path is not None and destination.absolute() == stored.path.absolute()
    if destination.is_symlink() and not (
        is_own and (stored.data_files or destination.resolve().suffix != destination.suffix)
    ):
        destination = Path(os.path.realpath(destination))
    if destination.is_dir():
        raise WriteError(f"cannot write {destination}: it is a folder; name the file to write")
    if destination.exists() and not destination.is_file():
        raise WriteError(f"cannot write {destination}: it is no regular file")
    if not destination.parent.is_dir():
        raise WriteError(f"cannot write {destination}: the folder {destination.parent} does not exist")
    if formats.foreign_kind(destination):
        raise WriteError(f"cannot write {destination}: fix writes ONNX models, not {destination.suffix} files")
    if destination.exists() and any(map(destination.samefile, stored.data_files.values())):
        raise WriteError(f"cannot write {destination}: it holds the external data of {stored.label}")
    return destination


def _is_text(path: Path) -> bool:
    return not any("\ud800" <= letter <= "\udfff" for letter in str(path))


def _discard(path: Path) -> None:
    # On a read-only file system even a missing file cannot be unlinked, which would hide the first error.
    if path.exists():
        path.unlink()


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

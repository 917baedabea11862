"""Every file that a run writes goes through one staging, which knows the files that the run reads."""

from __future__ import annotations

import contextlib
import filecmp
import os
import shutil
import signal
import threading
import uuid
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from ..errors import UsageError, WriteError
from . import formats
from .stored import StoredModel

_ENDINGS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)]


@dataclass(frozen=True)
class _Move:
    source: Path
    destination: Path
    is_only_copy: bool
    """It replaces the input."""


class Staging:
    """Files are written under hidden names, and `publish` puts all of them in place, or none."""

    def __init__(self, cleanup: contextlib.ExitStack) -> None:
        self.cleanup = cleanup
        self._inputs: dict[Path, str] = {}
        self._claimed: list[Path] = []
        self._data: dict[Path, Path] = {}
        """By its place, each data file that is still to come."""
        self._moves: list[_Move] = []
        cleanup.callback(self._free_names)

    def protect(self, path: Path, role: str) -> None:
        """`role` follows "it", as in "is the reference"."""
        self._inputs.setdefault(path, role)

    def protect_model(self, stored: StoredModel, role: str) -> None:
        for path in stored.data_files.values():
            self.protect(path, f"holds the external data of {stored.label}")
        if stored.path is not None:
            self.protect(stored.path, role)

    def claim(self, destination: Path, *, in_place_of: Path | None = None) -> Path:
        """Raises unless the file may be written. `in_place_of` is the one input that it may replace."""
        if destination.is_dir():
            raise WriteError(f"cannot write {destination}: it is a folder; name the file to write")
        if destination.exists() and not destination.is_file():
            raise WriteError(f"cannot write {destination}: it is no regular file")
        if not destination.parent.is_dir():
            raise WriteError(f"cannot write {destination}: the folder {destination.parent} does not exist")
        for path, role in self._inputs.items():
            if _is_same(destination, path) and not _is_same(path, in_place_of):
                raise WriteError(f"cannot write {destination}: it {role}")
        if any(_is_same(destination, other) for other in self._claimed):
            raise UsageError(f"{destination} is named for two of the files to write; each needs one of its own")
        self._claimed.append(destination)
        return destination

    def claim_model(self, destination: Path, stored: StoredModel, *, may_replace_it: bool = True) -> Path:
        """The file to write. A link is written through, unless it is the model's own name, as in a hub's cache."""
        is_own = stored.path is not None and destination.absolute() == stored.path.absolute()
        if destination.is_symlink() and not (
            is_own and (stored.data_files or destination.resolve().suffix != destination.suffix)
        ):
            destination = Path(os.path.realpath(destination))
        if not destination.is_dir() and formats.foreign_kind(destination):
            raise WriteError(f"cannot write {destination}: fix writes ONNX models, not {destination.suffix} files")
        return self.claim(destination, in_place_of=stored.path if may_replace_it else None)

    def temporary(self, folder: Path, content: Iterable[bytes]) -> Path:
        """A hidden file that goes when the run ends."""
        path = self._hidden_name(folder)
        with path.open("xb") as file:
            file.writelines(content)
        return path

    def add(self, source: Path, destination: Path, *, is_only_copy: bool = False) -> None:
        self._moves.append(_Move(source, destination, is_only_copy))

    def add_content(self, destination: Path, content: bytes) -> None:
        """For a destination that was claimed. A link is written through."""
        destination = Path(os.path.realpath(destination))
        self.add(self.temporary(destination.parent, [content]), destination)

    def add_data(self, source: Path, destination: Path) -> bool:
        """False where the name is taken by other bytes, which another model may read."""
        if any(_is_same(destination, other) for other in self._claimed):
            return False
        destination.parent.mkdir(parents=True, exist_ok=True)
        place = destination.parent.resolve() / destination.name
        try:
            # Taking the name first keeps two runs from replacing each other's data.
            place.touch(exist_ok=False)
        except FileExistsError:
            there = self._data.get(place, place)
            return there.is_file() and not there.is_symlink() and filecmp.cmp(source, there, shallow=False)
        self._data[place] = source
        return True

    def publish(self) -> None:
        """The data comes first and what replaces the input last, so that even a kill loses nothing."""
        moves, self._moves = sorted(self._moves, key=lambda move: move.is_only_copy), []
        for move in moves:
            _make_ready(move)
        if any(move.is_only_copy for move in moves):
            for source in self._data.values():
                _sync(source)
        earlier = {move.destination: self._backup(move.destination) for move in moves}
        with _signals_held() as held, contextlib.ExitStack() as undo:
            for place, source in self._data.items():
                source.replace(place)
            for move in moves:
                move.source.replace(move.destination)
                undo.callback(_put_back, earlier[move.destination], move.destination)
            if not held:
                undo.pop_all()
                self._data.clear()

    def _backup(self, path: Path) -> Path | None:
        if not os.path.lexists(path):
            return None
        backup = self._hidden_name(path.parent)
        try:
            os.link(path, backup, follow_symlinks=False)
        except (OSError, NotImplementedError):
            shutil.copy2(path, backup, follow_symlinks=False)
        return backup

    def _hidden_name(self, folder: Path) -> Path:
        path = folder / f".fix-{uuid.uuid4().hex}.tmp"
        self.cleanup.callback(_discard, path)
        return path

    def _free_names(self) -> None:
        for place in self._data:
            _discard(place)


@contextlib.contextmanager
def staged(label: object = "a temporary file") -> Iterator[Staging]:
    """A staging whose temporary files are gone afterwards, however the work ends. `label` is for its errors."""
    try:
        with contextlib.ExitStack() as cleanup:
            yield Staging(cleanup)
    except OSError as error:
        raise WriteError(f"cannot write {label}: {error.strerror or error}") from error


@contextlib.contextmanager
def _signals_held() -> Iterator[list[int]]:
    """Those that would end the run meanwhile are listed, and take effect afterwards."""
    held: list[int] = []
    handlers = {}
    if threading.current_thread() is threading.main_thread():
        due = (number for number in _ENDINGS if signal.getsignal(number) not in (signal.SIG_IGN, None))
        handlers = {number: signal.signal(number, lambda number, _: held.append(number)) for number in due}
    try:
        yield held
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        if held:
            signal.raise_signal(held[0])


def _make_ready(move: _Move) -> None:
    if move.is_only_copy:
        _sync(move.source)
    if move.destination.exists():
        shutil.copymode(move.destination, move.source)


def _sync(path: Path) -> None:
    """What replaces the input must survive a power cut too."""
    with path.open("r+b") as file:
        os.fsync(file.fileno())


def _put_back(backup: Path | None, path: Path) -> None:
    if backup is None:
        path.unlink()
    else:
        backup.replace(path)


def _is_same(path: Path, other: Path | None) -> bool:
    if other is None:
        return False
    if path.exists() and other.exists():
        return path.samefile(other)
    return os.path.realpath(path) == os.path.realpath(other)


def _discard(path: Path) -> None:
    # On a read-only file system even a missing file cannot be unlinked, which would hide the first error.
    if os.path.lexists(path):
        path.unlink()

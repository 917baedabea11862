"""Copies large files while other work goes on."""

from __future__ import annotations

import contextlib
import os
import sys
import threading
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

_BYTES_PER_SEND, _BYTES_PER_READ = 1 << 26, 1 << 20


class FolderOfCopies:
    """The copying starts at once, in a thread that `cleanup` stops. `sources` has each file by its name there."""

    def __init__(self, folder: Path, sources: Mapping[str, Path], cleanup: contextlib.ExitStack) -> None:
        self._folder = folder
        self._unwanted = threading.Event()
        pool = cleanup.enter_context(ThreadPoolExecutor(1))
        cleanup.callback(self._unwanted.set)
        self._copies = [pool.submit(self._copy, source, folder / name) for name, source in sources.items()]

    def finished(self) -> Path:
        """Waits for the folder. An error of the copying is raised here, so only where the copies are needed."""
        for copy in self._copies:
            copy.result()
        return self._folder

    def _copy(self, source: Path, copy: Path) -> None:
        copy.parent.mkdir(parents=True, exist_ok=True)
        with source.open("rb", buffering=0) as reader, copy.open("wb") as writer:
            if sys.platform == "linux":
                with contextlib.suppress(OSError):
                    # Without reserved space, ext4 has the rename that publishes the file wait for the disk.
                    os.posix_fallocate(writer.fileno(), 0, source.stat().st_size)
                with contextlib.suppress(OSError):
                    while self._is_wanted and os.sendfile(writer.fileno(), reader.fileno(), None, _BYTES_PER_SEND):
                        pass
            # Where the kernel could not copy, this goes on from there, or meets the same error.
            while self._is_wanted and (data := reader.read(_BYTES_PER_READ)):
                writer.write(data)
            writer.truncate()

    @property
    def _is_wanted(self) -> bool:
        return not self._unwanted.is_set()

"""A child process for a runtime, so that a crash or a hang is a result and not the end."""

from __future__ import annotations

import contextlib
import os
import pickle
import subprocess
import sys
import tempfile
import threading
from pathlib import Path
from typing import IO, Any

from .. import limits
from ..errors import UsageError

_QUIET = {"ORT_DISABLE_TELEMETRY": "1", "RUST_BACKTRACE": "0", "RUST_LIB_BACKTRACE": "0"}
_LAST_WORDS = 1 << 16


class RunError(Exception):
    """The runtime refused, crashed or ran past a limit."""


class RunLimit(RunError):
    """The runtime ran out of time or memory."""


class Worker:
    """Serves one request at a time. Both ends of the pipe are our own code, so pickle is safe on it."""

    def __init__(self, runner: Path, python: str | None = None) -> None:
        self._runner, self._python = runner, python
        self._process: subprocess.Popen[bytes] | None = None
        self._log: IO[bytes] | None = None

    @property
    def is_alive(self) -> bool:
        return self._process is not None

    def start(self) -> subprocess.Popen[bytes]:
        if self._process is None:
            # Another environment must not see this one's packages.
            own = ("PYTHONPATH", "PYTHONHOME") if self._python else ()
            self._log = tempfile.TemporaryFile()  # noqa: SIM115  (closed with the process)
            try:
                self._process = subprocess.Popen(
                    [self._python or sys.executable, str(Path(__file__).with_name("child.py")), str(self._runner)],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    stderr=self._log,
                    env={key: value for key, value in os.environ.items() if key not in own} | _QUIET,
                )
            except OSError as error:
                self.close()
                raise UsageError(f"cannot start {self._python or sys.executable}: {error.strerror}") from error
        return self._process

    def ask(self, method: str, *arguments: object, seconds: float = limits.RUN_SECONDS) -> Any:
        from . import child

        process = self.start()
        assert process.stdin is not None
        expired = threading.Event()

        def stop() -> None:
            expired.set()
            process.kill()

        timer = threading.Timer(seconds, stop)
        timer.daemon = True
        timer.start()
        try:
            child.send(process.stdin, (method, arguments))
            succeeded, reply = child.receive(process.stdout)
        except (EOFError, OSError, ValueError, pickle.UnpicklingError):
            said = self._last_words()
            self.close()
            if expired.is_set():
                raise RunLimit(f"it ran past the limit of {seconds:.0f} s") from None
            raise RunError(f"it crashed (exit status {process.returncode}){said and ': '}{said}") from None
        finally:
            timer.cancel()
        if succeeded:
            return reply
        if any(sign in reply for sign in ("bad_alloc", "MemoryError", "Unable to allocate", "Failed to allocate")):
            raise RunLimit("it ran past the limit on memory")
        raise RunError(reply)

    def _last_words(self) -> str:
        if self._log is None:
            return ""
        self._log.seek(max(self._log.seek(0, os.SEEK_END) - _LAST_WORDS, 0))
        text = self._log.read().decode(errors="replace")
        # Python ends with its error, and Rust starts with it.
        lines = text[max(text.find("thread '"), 0) :].splitlines()
        return " ".join((lines[-1] if "Traceback" in text else " ".join(lines[:4])).split())

    def close(self) -> None:
        process, self._process = self._process, None
        if process is not None:
            process.kill()
            with contextlib.suppress(OSError), process:
                pass
        if self._log is not None:
            self._log.close()
            self._log = None

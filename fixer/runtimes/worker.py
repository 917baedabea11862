"""A child process for a runtime, so that a crash or a hang is a result and not the end."""

from __future__ import annotations

import contextlib
import math
import os
import pickle
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path
from typing import IO, Any

from .. import limits
from ..errors import UsageError

_KEPT_OUTPUT_BYTES = 1 << 20
_SECONDS_TO_EXIT = 5
_SECONDS_BETWEEN_LOOKS = 0.2
# No runtime ends itself with one of these.
_FROM_OUTSIDE = {-getattr(signal, name) for name in ("SIGKILL", "SIGTERM", "SIGHUP") if hasattr(signal, name)}


class RunError(Exception):
    """The runtime refused, crashed or ran past a limit."""

    stderr = ""
    """What it printed meanwhile."""


class RunLimit(RunError):
    """The runtime ran out of time or memory."""


class ChildLost(Exception):
    """The child ended through no fault of the runtime or the model."""


class _Watchdog:
    """Kills a child that is past its time. One thread serves all requests, as starting one takes longer than most."""

    def __init__(self, process: subprocess.Popen[bytes]) -> None:
        self.deadline, self.has_expired = math.inf, False
        self._process, self._ended = process, threading.Event()
        threading.Thread(target=self._watch, daemon=True).start()

    def _watch(self) -> None:
        while not self._ended.wait(_SECONDS_BETWEEN_LOOKS):
            if time.monotonic() > self.deadline:
                self.has_expired = True
                self._process.kill()
                return

    def end(self) -> None:
        self._ended.set()


class Worker:
    """Serves one request at a time. Both ends of the pipe are our own code, so pickle is safe on it."""

    def __init__(self, runner: Path, python: str | None = None) -> None:
        self._runner, self._python = runner, python
        self._process: subprocess.Popen[bytes] | None = None
        self._log: IO[bytes] | None = None
        self._watchdog: _Watchdog | None = None
        self._scratch = ""
        """The folder that the child works in."""
        self.answers: dict[Any, Any] = {}
        """What was learnt about the runtime. It outlives a crash."""

    @property
    def is_alive(self) -> bool:
        return self._process is not None

    def start(self) -> subprocess.Popen[bytes]:
        if self._process is None:
            # Another environment must not see this one's packages.
            own = ("PYTHONPATH", "PYTHONHOME") if self._python else ()
            self._log = tempfile.TemporaryFile("a+b")  # noqa: SIM115  (closed with the process)
            self._scratch = self._scratch or tempfile.mkdtemp(prefix="fix-")
            arguments = Path(__file__).with_name("child.py"), self._runner.absolute(), self._scratch
            try:
                self._process = subprocess.Popen(
                    [self._python or sys.executable, *map(str, arguments)],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    stderr=self._log,
                    env={key: value for key, value in os.environ.items() if key not in own},
                )
            except OSError as error:
                self.close()
                raise UsageError(f"cannot start {self._python or sys.executable}: {error.strerror}") from error
            self._watchdog = _Watchdog(self._process)
        return self._process

    def ask(self, method: str, *arguments: object, seconds: float = limits.RUN_SECONDS) -> Any:
        """Raises RunError where the runtime fails, and ChildLost where anything else does."""
        # It imports numpy, which can wait until the child has been started.
        from . import child

        process, watchdog = self.start(), self._watchdog
        assert process.stdin is not None and self._log is not None and watchdog is not None
        # The child writes where this file stands, and would leave zeros before that.
        self._log.seek(0)
        self._log.truncate()
        watchdog.deadline = time.monotonic() + seconds
        try:
            child.send(process.stdin, (method, arguments))
            succeeded, reply = child.receive(process.stdout)
        except (EOFError, OSError, ValueError, pickle.UnpicklingError):
            if self._process is not process:
                raise RunError("another thread has ended it") from None
            status, printed = self._ending(process)
            if watchdog.has_expired:
                raise RunLimit(f"it ran past the limit of {seconds:.0f} s") from None
            if status is None or status == child.OWN_FAILURE or status in _FROM_OUTSIDE:
                raise ChildLost(
                    printed.strip().rpartition("\n")[2]
                    if status == child.OWN_FAILURE
                    else f"its exit status is {status}"
                ) from None
            raise _error(f"it crashed (exit status {status})", printed) from None
        except BaseException:
            # Its reply would be taken for that to the next request.
            self.close()
            raise
        finally:
            watchdog.deadline = math.inf
        if succeeded:
            return reply
        message, is_out_of_memory = reply
        raise over_memory() if is_out_of_memory else _error(message, self.printed())

    def _ending(self, process: subprocess.Popen[bytes]) -> tuple[int | None, str]:
        """The exit status of a child that stopped answering, if it has ended, and what it printed."""
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(_SECONDS_TO_EXIT)
        ending = process.returncode, self.printed()
        self._stop()
        return ending

    def printed(self) -> str:
        if self._log is None:
            return ""
        self._log.seek(max(self._log.seek(0, os.SEEK_END) - _KEPT_OUTPUT_BYTES, 0))
        return self._log.read().decode(errors="replace")

    def close(self) -> None:
        self._stop()
        if self._scratch:
            shutil.rmtree(self._scratch, ignore_errors=True)
            self._scratch = ""

    def _stop(self) -> None:
        process, self._process = self._process, None
        if self._watchdog is not None:
            self._watchdog.end()
        if process is not None:
            process.kill()
            with contextlib.suppress(OSError), process:
                pass
        if self._log is not None:
            self._log.close()
            self._log = None


def over_memory() -> RunLimit:
    return RunLimit("it ran past the limit on memory")


def _error(message: str, printed: str) -> RunError:
    error = RunError(message)
    error.stderr = printed.strip()
    return error

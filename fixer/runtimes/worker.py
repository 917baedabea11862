"""Child processes for the engines, so that a crash or a hang is a result and not the end."""

from __future__ import annotations

import contextlib
import importlib.util
import os
import pickle
import subprocess
import sys
import threading
from pathlib import Path
from typing import Any

from .. import limits


class EngineError(Exception):
    """The engine refused, crashed or ran past a limit."""


class EngineLimit(EngineError):
    """The engine ran out of time or memory."""


def is_installed(package: str) -> bool:
    return importlib.util.find_spec(package) is not None


class Worker:
    """Serves one request at a time. Both ends of the pipe are our own code, so pickle is safe on it."""

    def __init__(self) -> None:
        self._process: subprocess.Popen[bytes] | None = None

    @property
    def is_alive(self) -> bool:
        return self._process is not None

    def start(self) -> subprocess.Popen[bytes]:
        if self._process is None:
            # -P keeps the script's folder, with its module names, off the child's path.
            self._process = subprocess.Popen(
                [sys.executable, "-P", str(Path(__file__).with_name("child.py"))],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                env=os.environ | {"ORT_DISABLE_TELEMETRY": "1", "RUST_BACKTRACE": "0", "RUST_LIB_BACKTRACE": "0"},
            )
        return self._process

    def ask(self, method: str, *arguments: object, seconds: float = limits.RUN_SECONDS) -> Any:
        process = self.start()
        assert process.stdin is not None and process.stdout is not None
        expired = threading.Event()

        def stop() -> None:
            expired.set()
            process.kill()

        timer = threading.Timer(seconds, stop)
        timer.daemon = True
        timer.start()
        try:
            pickle.dump((method, arguments), process.stdin)
            process.stdin.flush()
            succeeded, reply = pickle.load(process.stdout)
        except (EOFError, OSError, ValueError, pickle.UnpicklingError):
            self.close()
            if expired.is_set():
                raise EngineLimit(f"it ran past the limit of {seconds:.0f} s") from None
            raise EngineError(f"it crashed (exit status {process.returncode})") from None
        finally:
            timer.cancel()
        if succeeded:
            return reply
        if any(sign in reply for sign in ("bad_alloc", "MemoryError", "Unable to allocate", "Failed to allocate")):
            raise EngineLimit("it ran past the limit on memory")
        raise EngineError(reply)

    def close(self) -> None:
        process, self._process = self._process, None
        if process is not None:
            process.kill()
            with contextlib.suppress(OSError), process:
                pass


class Workers:
    """One for the result and one for the original, which run side by side. Each starts on first use."""

    def __init__(self) -> None:
        self.main, self.baseline = Worker(), Worker()

    def __enter__(self) -> Workers:
        return self

    def __exit__(self, *_: object) -> None:
        self.main.close()
        self.baseline.close()

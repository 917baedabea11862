"""The end of the time that `--time-limit` allows."""

import contextlib
import math
import time
from collections.abc import Iterator


class OutOfTime(BaseException):
    """Like an interrupt, it passes through rules and plug-ins."""


class Deadline:
    def __init__(self) -> None:
        self._end = math.inf

    @contextlib.contextmanager
    def after(self, seconds: float | None) -> Iterator[None]:
        self._end = math.inf if seconds is None else time.monotonic() + seconds
        try:
            yield
        finally:
            self._end = math.inf

    @property
    def remaining(self) -> float:
        return self._end - time.monotonic()

    def check(self) -> None:
        if self.remaining <= 0:
            raise OutOfTime

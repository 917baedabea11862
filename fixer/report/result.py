"""A result that shows itself as its report, and the exceptions that carry one."""

from __future__ import annotations

from ..errors import FixerError
from ..results import Record


class Result(Record):
    """What `fix` and `check` return."""

    # The reports import onnx, which `import fixer` must not pay for.
    def __repr__(self) -> str:
        from .text import plain_text

        return plain_text(self)

    def _repr_html_(self) -> str:
        from .html import fragment

        return fragment(self)


class NotMendedError(FixerError):
    """A fault remains. `result` holds every finding."""

    def __init__(self, result: Result) -> None:
        super().__init__(result)
        self.result = result

    def __reduce__(self) -> tuple[type[NotMendedError], tuple[Result]]:
        return type(self), (self.result,)


class VerificationError(NotMendedError):
    """The result failed verification. `result.verification` says how."""

"""The one family of exceptions that the library raises."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .report.result import Result


class FixerError(Exception):
    """Base of every error that onnx-fixer raises. Nothing has been written when one is raised."""


class UsageError(FixerError):
    """An argument or a setting is wrong."""


class ReadError(FixerError):
    """The model, its external data or an array file cannot be read."""


class WriteError(FixerError):
    """The result cannot be written."""


class LimitError(FixerError):
    """The model is past one of the stated limits."""


class RuleError(FixerError):
    """A rule or a plug-in raised. The message names it."""


class InternalError(FixerError):
    """We failed, or one of our processes was killed from outside. That says nothing about the model."""


class NotMendedError(FixerError):
    """A fault remains. `result` holds every finding."""

    def __init__(self, result: Result) -> None:
        super().__init__(result)
        self.result = result

    def __reduce__(self) -> tuple[type[NotMendedError], tuple[Result]]:
        return type(self), (self.result,)


class VerificationError(NotMendedError):
    """The result failed verification. `result.verification` says how."""


class Inapplicable(Exception):
    """A lowering or a step between opsets does not suit this node. The message says why."""

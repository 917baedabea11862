"""The one family of exceptions that the library raises."""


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


class Inapplicable(Exception):
    """A lowering or a step between opsets does not suit this node. The message says why."""

"""Mends ONNX models that break the spec, verifies the result, or says exactly why not."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from .errors import FixerError, InternalError, LimitError, ReadError, RuleError, UsageError, WriteError
from .report.result import NotMendedError, Result, VerificationError
from .results import (
    Comparison,
    Cost,
    Divergence,
    Excuse,
    Finding,
    Inferred,
    Measurement,
    MendingStep,
    Part,
    Precision,
    TargetCheck,
    TargetStatus,
    ValueDrift,
    ValueType,
    Verification,
)
from .version import VERSION

if TYPE_CHECKING:
    from .api import check, fix, infer

__version__ = VERSION
__all__ = [
    "Comparison",
    "Cost",
    "Divergence",
    "Excuse",
    "Finding",
    "FixerError",
    "Inferred",
    "InternalError",
    "LimitError",
    "Measurement",
    "MendingStep",
    "NotMendedError",
    "Part",
    "Precision",
    "ReadError",
    "Result",
    "RuleError",
    "TargetCheck",
    "TargetStatus",
    "UsageError",
    "ValueDrift",
    "ValueType",
    "Verification",
    "VerificationError",
    "WriteError",
    "check",
    "fix",
    "infer",
]


def __getattr__(name: str) -> Any:
    # onnx takes a second to import, which `fix --help` must not pay.
    if name in ("check", "fix", "infer"):
        return getattr(importlib.import_module(".api", __name__), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

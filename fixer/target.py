"""The interface for a runtime as a target. It imports nothing heavy, so that a runtime can start early."""

from .runtimes.complaints import Complaint, FailureKind
from .runtimes.runtime import Target
from .text import one_line

__all__ = ["Complaint", "FailureKind", "Target", "one_line"]

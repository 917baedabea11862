"""The interface for a runtime as a target. It imports nothing heavy, so that a runtime can start early."""

from .failures import FailureKind
from .runtimes.runtime import Complaint, Target
from .text import one_line

__all__ = ["Complaint", "FailureKind", "Target", "one_line"]

"""The interface for a runtime as a target. It imports nothing heavy, so that a runtime can start early."""

from __future__ import annotations

import inspect
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from .text import one_line

if TYPE_CHECKING:
    from .graph.view import Node
    from .runtimes.runtime import Runtime

__all__ = ["Complaint", "Target", "one_line"]


@dataclass(frozen=True)
class Complaint:
    """A runtime's error: its sentence, and the node that it names, if any."""

    cause: str
    node: str = ""
    lacks_custom_operator: bool = False
    """It knows nothing of an operator's domain, so the user will register that operator."""


class Target:
    """A runtime that a model must fit. docs/writing-a-target.md explains the runner that calls it."""

    name: ClassVar[str]
    module: ClassVar[str]
    """What must be importable for the runtime to count as installed."""
    runner: ClassVar[str] = "runner.py"
    """The script beside the class that loads and runs a model."""
    newest_opset: ClassVar[int | None] = None
    """A known limit. The installed runtime is asked too, and the lower answer counts."""
    newest_ir_version: ClassVar[int | None] = None
    runs: ClassVar[bool] = True
    """False for a runtime that only builds a model here."""
    suspects: ClassVar[tuple[str, ...]] = ()
    """Operators that it is known to miscompute on some values. They are tried alone even in a model that passes."""
    operators: ClassVar[tuple[str, ...]] = ()
    """What it defines in the default domain beyond the spec."""
    implies: ClassVar[tuple[str, ...]] = ()
    """Targets that a model for this one must load in too."""
    is_baseline: ClassVar[bool] = False
    """Whether its values are what the others are held against."""

    @property
    def runner_path(self) -> Path:
        return Path(inspect.getfile(type(self))).with_name(self.runner)

    @property
    def refusal(self) -> str:
        """The rule name under which a node that it rejects is reported."""
        return f"{self.name}-rejects"

    def read_error(self, message: str) -> Complaint:
        return Complaint(one_line(message))

    def objection(self, node: Node, runtime: Runtime) -> str | None:
        """Why the runtime does not take the node, as far as is known without running anything."""
        return None

    def computes_in_float32(self, runtime: Runtime) -> bool:
        """Whether it computes doubles in float32 anyway, so that writing that out loses nothing."""
        return False

    def abilities(self, runtime: Runtime) -> Any:
        """What its own rules may ask about the installed runtime, through `context.abilities(name)`."""
        return None

    def conformed(self, got: Any, wanted: Any, runtime: Runtime) -> Any:
        """An output in the type and shape of `wanted`, for a runtime whose interface keeps neither."""
        return got

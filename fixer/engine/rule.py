"""What a rule is, and what it returns."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar, Literal

if TYPE_CHECKING:
    from ..graph.edit import Edit
    from ..graph.view import FaultKind, Model, Node, Scope
    from ..sizes.conditions import Condition
    from .context import Context


@dataclass(frozen=True)
class Repair:
    summary: str
    """What is done, in the imperative."""
    apply: Callable[[Edit], object]
    unsafe: str = ""
    """How the repair changes results. If set, it needs `--unsafe`."""
    same_results_if: tuple[Condition, ...] = ()
    """The sizes at which the original is still a baseline for the result."""


@dataclass(frozen=True)
class Problem:
    """Without a repair it is a refusal, and `advice` says what the user can do. A note fails nothing."""

    message: str
    repair: Repair | None = None
    advice: str = ""
    note: bool = False
    node: Node | None = None
    scope: Scope | None = None
    subject: str = ""
    """The name to report where no node is at fault."""


class BaseRule:
    """A rule's docstring is its manual page, and the first line its summary."""

    name: ClassVar[str]
    target: ClassVar[str] = "spec"
    default: ClassVar[bool] = True
    order: ClassVar[int] = 50
    """Lower goes first."""
    cures: ClassVar[tuple[str, ...]] = ()
    """Error messages of the checker and the runtimes that this rule answers."""

    @property
    def page(self) -> str:
        return inspect.cleandoc(self.__doc__ or self.name)

    @property
    def summary(self) -> str:
        return self.page.partition("\n")[0]


class Rule(BaseRule):
    """Sees each node that has one of `operators` and one of `faults`. An empty list admits all."""

    operators: ClassVar[tuple[str, ...]] = ()
    domains: ClassVar[tuple[str, ...]] = ("", "ai.onnx.ml")
    """Where `operators` are from."""
    faults: ClassVar[tuple[FaultKind | None, ...]] = ()
    """None stands for a node without a fault."""

    def match(self, node: Node, context: Context) -> Problem | None:
        """The first repair or refusal ends the node's turn. None passes it on to the next rule."""
        raise NotImplementedError


class ModelRule(BaseRule):
    """Sees the whole model: before any inference, or once all nodes are mended and inferred."""

    stage: ClassVar[Literal["structure", "facts"]] = "structure"

    def scan(self, model: Model, context: Context) -> Iterable[Problem]:
        """Each repair is applied before the next problem is asked for."""
        raise NotImplementedError

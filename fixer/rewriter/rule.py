"""What a rule is, and what it returns."""

from __future__ import annotations

import enum
import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Protocol

if TYPE_CHECKING:
    from ..graph.edit import Edit
    from ..graph.view import FaultKind, Model, Node, Scope, Value
    from ..sizes.conditions import Condition
    from .context import Context
    from .patterns import Pattern


class Phase(enum.IntEnum):
    """When a rule has its turn. Within a phase the rules go by name."""

    FORM = 10
    """Imports, and how a node's operands are written."""
    VERSIONS = 15
    """Opset stamps, the IR version, and attributes of other versions."""
    SPECIFIC = 20
    """What one operator, or one kind of name, needs. It comes before the general rules."""
    PARAMETERS = 25
    OPERANDS = 30
    """The ranks and types of operands, and the order of nodes."""
    WIDENING = 40
    """Types that an operator does not take, and what needs the nodes in order."""
    GENERAL = 50
    OPSET = 60
    """Repairs that change the whole model's opset or declarations."""
    SEARCH = 70
    """Repairs that are found by trying several."""
    LAST_RESORT = 90
    REFUSAL = 1000


class Meaning(enum.Enum):
    """What a rewrite is checked against, where that is not what the matched node's fault calls for."""

    EXACT = "the operator computed exactly"
    SAME_ELEMENTS = "the same elements in the same order"
    WHOLE_MODEL = "the runs of the whole model"
    """For a change of names or spelling, and for one that no region shows, such as a freed batch."""


class Magnitudes(enum.Flag):
    """On which inputs a device is right after a repair, next to those that it was run on."""

    ANY = 0
    NOT_LARGER = enum.auto()
    NOT_SMALLER = enum.auto()


@dataclass(frozen=True)
class Repair:
    summary: str
    """What is done, in the imperative."""
    apply: Callable[[Edit], object]
    unsafe: str = ""
    """How the repair changes results. If set, it needs `--unsafe`."""
    same_results_if: tuple[Condition, ...] = ()
    """The sizes at which the original is still a baseline for the result."""
    meaning: Meaning | Callable[..., Any] | None = None
    """What the node should compute: a function of its input arrays, written apart from the rewrite."""
    narrows: bool = False
    """It computes in float32 what its target would compute in float32 anyway."""
    error: float = 0.0
    """For an approximation, how far a result may be off."""
    holds_up_to: Mapping[Value, float] = field(default_factory=dict)
    """The magnitudes of values past which it changes results. A needs line keeps the inputs below that."""
    fitted_to: Magnitudes = Magnitudes.ANY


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
    by: BaseRule | None = None
    """The rule to report, where the matching one acts for another."""


class BaseRule:
    """A rule's docstring is its manual page, and the first line its summary."""

    name: ClassVar[str]
    target: ClassVar[str] = "spec"
    default: ClassVar[bool] = True
    order: ClassVar[int] = Phase.GENERAL
    """Lower goes first."""
    is_workaround: ClassVar[bool] = False
    """It fires only in a model that its target does not already run rightly. Without a target, it serves all."""
    is_sweeping: ClassVar[bool] = False
    """A workaround that rewrites the whole model's sizes. It waits until the smaller ones have not been enough."""
    is_lowering: ClassVar[bool] = False
    """It writes a valid node in another way, at the word of the legalizer."""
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
    pattern: ClassVar[Pattern | None] = None
    """What the node and its producers must look like."""

    def suits(self, node: Node) -> bool:
        """Whether the node has the operator, the fault and the pattern that the rule states."""
        is_meant = not self.operators or (
            node.op in self.operators and node.domain in self.domains and not node.function
        )
        kind = node.fault.kind if node.fault else None
        if kind == "form" and not node.outputs:
            # A rule for an operator may count on the node's first output.
            return False
        return (
            is_meant and kind in (self.faults or [kind]) and (not self.pattern or self.pattern.match(node) is not None)
        )

    def match(self, node: Node, context: Context) -> Problem | None:
        """The first repair or refusal ends the node's turn. None passes it on to the next rule."""
        raise NotImplementedError


class ModelRule(BaseRule):
    """Sees the whole model: before any inference, or once all nodes are mended and inferred."""

    stage: ClassVar[Literal["structure", "facts"]] = "structure"

    def scan(self, model: Model, context: Context) -> Iterable[Problem]:
        """Each repair is applied before the next problem is asked for."""
        raise NotImplementedError


class RunSample(Protocol):
    """One set of inputs that the model runs on."""

    @property
    def feeds(self) -> Mapping[str, Any]: ...

    @property
    def sizes(self) -> Mapping[Any, int]:
        """By the symbols of the inputs' dimensions."""

    @property
    def given(self) -> bool:
        """The user's own, and not generated."""


class RunContext(Protocol):
    """What a rule may ask about the runs of the model."""

    @property
    def model(self) -> Model: ...

    @property
    def context(self) -> Context: ...

    @property
    def samples(self) -> Sequence[RunSample]:
        """Those on which the model runs."""

    def values(self, values: Sequence[Value]) -> list[dict[Value, Any]]:
        """For each sample, the arrays of these values of the main graph."""

    def shapes(self, values: Sequence[Value]) -> list[dict[Value, tuple[int, ...]]]:
        """The same for their shapes, which takes no memory."""


class RunRule(BaseRule):
    """Sees what the repaired model computes. It has no turn where nothing is run."""

    is_precaution: ClassVar[bool] = False
    """A workaround that does not wait for its target to fail, as the comparison cannot show the fault."""

    def observe(self, runs: RunContext) -> Iterable[Problem]:
        """After its repairs the model is run again, until it finds nothing more."""
        raise NotImplementedError

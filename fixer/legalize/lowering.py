"""What a lowering is: other nodes for one node, whatever the target."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any, ClassVar

from ..building.builder import Results
from ..errors import Inapplicable
from ..graph import schemas
from ..graph.view import Node
from ..rewriter.rule import BaseRule
from ..runtimes.complaints import FailureKind

_OF_TYPES = (FailureKind.TYPE, FailureKind.WRONG_VALUES, FailureKind.FALLBACK)


class Lowering(BaseRule):
    """Made by the decorator `lowering`, which explains the attributes."""

    is_lowering = True
    operators: ClassVar[tuple[str, ...]]
    domain: ClassVar[str]
    variants: ClassVar[tuple[Any, ...]]
    unsafe: ClassVar[str]
    error: ClassVar[float]
    retypes: ClassVar[bool]
    recurses: ClassVar[bool]
    kinds: ClassVar[frozenset[FailureKind]]
    write: ClassVar[Callable[..., Results]]
    meaning: ClassVar[Callable[..., Any] | None]
    absorbs: ClassVar[Callable[[Node], Node | None] | None]

    def suits(self, node: Node) -> bool:
        return not self.operators or (node.op in self.operators and node.domain == self.domain and not node.function)


def lowering(
    operators: str = "",
    domain: str = "",
    *,
    name: str = "",
    variants: Sequence[Any] = (),
    meaning: Callable[..., Any] | None = None,
    unsafe: str = "",
    retypes: bool = False,
    recurses: bool = False,
    order: int = BaseRule.order,
    is_foreign: bool = False,
    cures: Sequence[str] = (),
    kinds: Iterable[FailureKind] | None = None,
    absorbs: Callable[[Node], Node | None] | None = None,
    error: float = 0.0,
) -> Callable[[Callable[..., Results]], type[Lowering]]:
    """Make a lowering of a function that takes a builder and a node, and returns the node's results.

    `operators` are separated by spaces, and none admits all. `is_foreign` marks those that the spec lacks. The
    function's name, with hyphens, is the lowering's. Each of `variants` is tried in turn, as a third argument.
    `meaning(node, *arrays)` says in numpy what an operator computes that nothing can run. `retypes` marks one that
    keeps the operator and changes its types, and `recurses` one that may be applied to its own nodes. `cures` are
    error messages, as for a rule. `kinds` are the failures that it may cure; it is also tried where the kind is not
    known. `absorbs(node)` finds an earlier node that the lowering makes needless; it is then also tried where a
    demand objects to that one. `error` is how far an approximation, which must be `unsafe`, may be off.
    """
    for op in operators.split() if domain in schemas.STANDARD_DOMAINS and not is_foreign else ():
        if not schemas.history(op, domain):
            raise ValueError(f"there is no operator {op!r}")

    def make(write: Callable[..., Results]) -> type[Lowering]:
        members = {
            "__doc__": write.__doc__,
            "__module__": write.__module__,
            "name": name or write.__name__.strip("_").replace("_", "-"),
            "operators": tuple(operators.split()),
            "domain": domain,
            "variants": tuple(variants),
            "unsafe": unsafe,
            "error": error,
            "retypes": retypes,
            "recurses": recurses,
            "order": order,
            "cures": tuple(cures),
            "kinds": frozenset(
                [FailureKind.UNKNOWN, *((_OF_TYPES if retypes else FailureKind) if kinds is None else kinds)]
            ),
            "absorbs": absorbs and staticmethod(absorbs),
            "write": staticmethod(write),
            "meaning": meaning and staticmethod(meaning),
        }
        return type(write.__name__, (Lowering,), members)

    return make


def require(condition: object, reason: str = "") -> None:
    """Give up on the node unless the condition holds. The reason is shown if nothing else mends the node."""
    if not condition:
        raise Inapplicable(reason)

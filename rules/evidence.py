"""Chooses between the candidates of a broken node."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import TypeVar

from fixer.plugin import Context, Evidence, Fact, Node, Value

from .casting import is_fixed

_T = TypeVar("_T")
# In a chain of mistyped nodes the first few tell all, and following each to the end would cost its square.
_TELLING_FAULTS = 5


def only_best(candidates: Mapping[_T, Evidence]) -> _T | None:
    """The candidate with the least against it, unless another is as good."""
    least = min(candidates.values(), default=None)
    best = [candidate for candidate, evidence in candidates.items() if evidence == least]
    return best[0] if len(best) == 1 else None


def expected_type(
    context: Context, value: Value, fact: Fact, choices: Iterable[int], *, by_constants: bool = True
) -> int:
    """The type that the value's readers and declarations suit best. The earlier choice wins a tie.

    Without `by_constants`, a reader that only joins the value with constants has no say.
    """

    def against(dtype: int) -> tuple[int, int, int]:
        # A reader with a type fault can be mended in turn, so the model's outputs weigh more.
        evidence = context.trial({value: Fact(dtype, fact.shape)}, faults=_TELLING_FAULTS)
        faults = sum(by_constants or not _meets_only_constants(node) for node in evidence.faulty)
        return evidence.outputs, faults, evidence.annotations

    distinct = list(dict.fromkeys(choices))
    return distinct[0] if len(distinct) == 1 or not value else min(distinct, key=against)


def _meets_only_constants(node: Node) -> bool:
    return len(node.inputs) > 1 and sum(not is_fixed(value) for value in node.inputs) == 1

"""What a model needs of its sizes, where inference cannot decide it."""

from __future__ import annotations

import functools
import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from . import algebra
from .algebra import Dim, Expr
from .deferred import operations

Relation = Literal[">=", "==", "%", "~"]


@dataclass(frozen=True)
class Condition:
    """`left >= right`, `left == right`, `left % right == 0`, or for `~` that the two broadcast."""

    relation: Relation
    left: Dim
    right: Dim
    certain: bool = field(default=True, compare=False)
    """False where only a branch or a loop body that may not run needs it."""

    def __str__(self) -> str:
        if self.relation == "%":
            left = f"({self.left})" if " " in str(self.left) else self.left
            right = self.right if isinstance(self.right, int) or self.right.is_Atom else f"({self.right})"
            return f"{left} % {right} == 0"
        if self.relation == "~":
            either = f"{self.left} == 1" if isinstance(self.right, int) else "either is 1"
            return f"{self.left} == {self.right} or {either}"
        return f"{self.left} {self.relation} {self.right}"

    @property
    def brief(self) -> str:
        return str(self)

    @property
    def symbols(self) -> frozenset[Expr]:
        return algebra.symbols_in(self.left) | algebra.symbols_in(self.right)

    @property
    def on_inputs(self) -> bool:
        return all(map(algebra.is_input_symbol, self.symbols))

    def met_by(self, sizes: Mapping[Expr, int]) -> bool:
        left, right = algebra.evaluate(self.left, sizes), algebra.evaluate(self.right, sizes)
        if left is None or right is None:
            return False
        if self.relation == ">=":
            return left >= right
        if self.relation == "%":
            return right != 0 and left % right == 0
        return left == right or (self.relation == "~" and 1 in (left, right))

    @property
    def forces_size(self) -> bool:
        """Whether it holds a dynamic size to a number, or to that number and 1."""
        return self.relation in ("==", "~") and isinstance(self.right, int)

    @property
    def pin(self) -> tuple[Expr, int] | None:
        """The input dimension that this leaves a single size, and that size."""
        if self.relation == "==" and algebra.is_input_symbol(self.left) and isinstance(self.right, int):
            return self.left, self.right
        return None


@functools.lru_cache(maxsize=1 << 14)
def decide(relation: Relation, left: Dim, right: Dim) -> Condition | bool:
    """True or False where the relation is certain, else the condition in its plainest form."""
    if relation == "%":
        return _divisible(left, right)
    if relation == ">=":
        return _not_negative(algebra.sub(left, right))
    equal = _zero(algebra.sub(left, right))
    if relation == "==" or equal is True:
        return equal
    if left == 1 or right == 1:
        return True
    for whole, part in ((left, right), (right, left)):
        # A table cut to the input's length fits while the input is no longer than the table.
        if isinstance(part, operations.Min) and len(part.args) == 2 and whole in part.args:
            limit = algebra.sub(sum(part.args), whole)
            if algebra.at_least(limit, 2):
                return _not_negative(algebra.sub(limit, whole))
    may_be_one = [dim for dim in (left, right) if _zero(algebra.sub(dim, 1)) is not False]
    if not may_be_one:
        return equal
    return Condition("~", right, left) if isinstance(left, int) else Condition("~", left, right)


def _sides(difference: Dim) -> tuple[Dim, Dim, int]:
    """Positive terms, negative terms and the constant, as in `positive - negative + constant`."""
    pairs = algebra.terms(difference)
    positive = algebra.total(c * m for c, m in pairs if m != 1 and c > 0)
    negative = algebra.total(-c * m for c, m in pairs if m != 1 and c < 0)
    return positive, negative, sum(c for c, m in pairs if m == 1)


def _common_factor(dim: Dim) -> int:
    return math.gcd(*(c for c, monomial in algebra.terms(dim) if monomial != 1))


def _not_negative(dim: Dim) -> Condition | bool:
    if algebra.at_least(dim, 0) or algebra.at_least(-1, dim):
        return algebra.at_least(dim, 0)
    positive, negative, constant = _sides(algebra.floordiv(dim, _common_factor(dim)))
    if negative == 0 and isinstance(positive, operations.FloorDiv) and positive.args[1].is_Integer:
        return _not_negative(algebra.add(positive.args[0], constant * positive.args[1]))
    return Condition(">=", algebra.add(positive, max(constant, 0)), algebra.add(negative, max(-constant, 0)))


def _zero(dim: Dim) -> Condition | bool:
    if isinstance(dim, int):
        return dim == 0
    if algebra.at_least(dim, 1, smallest=0) or algebra.at_least(-1, dim, smallest=0):
        return False
    factor = _common_factor(dim)
    if _sides(dim)[2] % factor:
        return False
    dim = algebra.floordiv(dim, factor)
    if (cancelled := _without_common_size(dim)) is not None:
        return _zero(cancelled)
    if (division := _as_remainder(dim)) is not None:
        return _divisible(*division)
    positive, negative, constant = _sides(dim)
    if positive == 0:
        return Condition("==", negative, constant)
    if (
        negative == 0
        and isinstance(positive, operations.Min)
        and positive.args[2:] == ()
        and -constant in positive.args
    ):
        return _not_negative(algebra.add(sum(positive.args), 2 * constant))
    return Condition("==", positive, algebra.sub(negative, constant))


def _without_common_size(dim: Dim) -> Dim | None:
    """`batch*time == 5*batch` is about the time alone, but for an empty batch."""
    terms = algebra.terms(dim)
    for symbol in filter(algebra.is_input_symbol, algebra.symbols_in(dim)) if len(terms) > 1 else ():
        if all(monomial == symbol or (monomial.is_Mul and symbol in monomial.args) for _, monomial in terms):
            return algebra.total(algebra.plain(coefficient * monomial / symbol) for coefficient, monomial in terms)
    return None


def _as_remainder(dim: Dim) -> tuple[Dim, int] | None:
    """`n` and `k`, if it is `n - k*floor(n/k)` or the negative of that."""
    for coefficient, monomial in algebra.terms(dim):
        if isinstance(monomial, operations.FloorDiv) and abs(coefficient) > 1:
            rest = algebra.mul(dim - coefficient * monomial, -1 if coefficient > 0 else 1)
            if algebra.floordiv(rest, abs(coefficient)) == monomial:
                return rest, abs(coefficient)
    return None


def _divisible(dim: Dim, divisor: Dim) -> Condition | bool:
    remainder = algebra.mod(dim, divisor)
    if isinstance(remainder, int):
        return remainder == 0
    if isinstance(divisor, int):
        common = math.gcd(divisor, *(c for c, _ in algebra.terms(dim)))
        dim, divisor = algebra.floordiv(dim, common), divisor // common
    return Condition("%", dim, divisor)


def strongest(conditions: list[Condition]) -> list[Condition]:
    """Without repeats, and without bounds and divisors that a stronger one implies."""
    kept: dict[tuple[Relation, Dim, Dim | None, bool], Condition] = {}
    for condition in conditions:
        relation, left, right = condition.relation, condition.left, condition.right
        mergeable = relation in (">=", "%") and isinstance(right, int)
        key = (relation, left, None if mergeable else right, condition.certain)
        if mergeable and key in kept:
            merged = max(right, kept[key].right) if relation == ">=" else math.lcm(right, kept[key].right)
            condition = Condition(relation, left, merged, condition.certain)
        kept[key] = condition
    return list(kept.values())

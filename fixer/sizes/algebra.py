"""Integer arithmetic on dimensions.

A dimension is an int or an expanded sympy polynomial whose atoms are symbols and the functions in `operations`.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterable, Mapping
from fractions import Fraction
from typing import Any

from .deferred import Dim as Dim
from .deferred import Expr as Expr
from .deferred import operations, sympy

_cached = functools.lru_cache(maxsize=1 << 14)
_CASE_SPLITS = 3
# A derived symbol is named after its definition, so one table serves all models.
_DEFINITIONS: dict[Expr, Expr] = {}


def input_symbol(name: str) -> Expr:
    """A dimension of an input. Facts take it to be at least 1."""
    return sympy.Symbol(name, integer=True, positive=True)


def inner_symbol(name: str) -> Expr:
    """A size that only running the model tells. It may be 0."""
    return sympy.Symbol(name, integer=True, nonnegative=True)


def derived_symbol(definition: Expr) -> Expr:
    """A free size of at least 1 that follows from the inputs' dimensions, such as a height over 32."""
    symbol = input_symbol(f"({definition})")
    _DEFINITIONS[symbol] = definition
    return symbol


def in_input_dimensions(dim: Dim) -> Dim:
    """With each derived symbol replaced by its definition."""
    while derived := {symbol: _DEFINITIONS[symbol] for symbol in symbols_in(dim) if symbol in _DEFINITIONS}:
        dim = substitute(dim, derived)
    return dim


def substitute(dim: Dim, replaced: Mapping[Expr, Dim]) -> Dim:
    """With these symbols or terms replaced, and simplified again."""
    dim = plain(dim)
    if isinstance(dim, int) or dim in replaced or dim.is_Atom:
        return replaced.get(dim, dim)
    if dim.is_Pow:
        return product([substitute(dim.base, replaced)] * int(dim.exp))
    parts = [substitute(part, replaced) for part in dim.args]
    if dim.is_Add or dim.is_Mul:
        return total(parts) if dim.is_Add else product(parts)
    if isinstance(dim, operations.Select):
        return select(*parts)
    if isinstance(dim, operations.IsZero):
        return is_zero(*parts)
    pairwise = {operations.FloorDiv: floordiv, operations.Min: minimum, operations.Max: maximum}
    return functools.reduce(pairwise.get(type(dim), broadcast), parts)


def is_input_symbol(dim: Dim) -> bool:
    return not isinstance(dim, int) and bool(dim.is_Symbol and dim.is_positive)


def on_inputs(dim: Dim) -> bool:
    """Whether the inputs' dimensions alone decide the size."""
    return all(map(is_input_symbol, symbols_in(dim)))


def shape_on_inputs(shape: Iterable[Dim] | None) -> bool:
    """Whether they decide the rank and every size."""
    return shape is not None and all(map(on_inputs, shape))


@_cached
def text(dim: Dim) -> str:
    """sympy's printer is slow, and a model repeats a few sizes many times."""
    return dim if isinstance(dim, str) else str(in_input_dimensions(dim))


def formula(dim: Dim, name_of: Callable[[Expr], str] = text) -> str:
    """A polynomial as a dimension's name, in the form that `expressions.parse` and runtimes read."""
    parts = []
    for coefficient, monomial in sorted(terms(dim), key=lambda term: (term[1] == 1, term[0] < 0, text(term[1]))):
        words = [str(coefficient)] * (coefficient != 1 or monomial == 1) + [name_of(a) for a in atoms_of(monomial)]
        parts.append("*".join(words))
    return "+".join(parts).replace("+-", "-")


def atoms(dim: Dim) -> list[Expr]:
    """The symbols, quotients and extremes that the polynomial is made of."""
    return list(dict.fromkeys(atom for _, monomial in terms(dim) for atom in atoms_of(monomial)))


def atoms_of(monomial: Expr) -> list[Expr]:
    powers = (factor.as_base_exp() for factor in sympy.Mul.make_args(monomial) if factor != 1)
    return [base for base, power in powers for _ in range(power)]


def plain(dim: Dim) -> Dim:
    return int(dim) if not isinstance(dim, int) and dim.is_Integer else dim


def add(a: Dim, b: Dim) -> Dim:
    return plain(a + b)


def sub(a: Dim, b: Dim) -> Dim:
    return plain(a - b)


def mul(a: Dim, b: Dim) -> Dim:
    return a * b if isinstance(a, int) and isinstance(b, int) else _expanded_product(a, b)


@_cached
def _expanded_product(a: Dim, b: Dim) -> Dim:
    left, right = (sympy.Add.make_args(sympy.Integer(x) if isinstance(x, int) else x) for x in (a, b))
    if len(left) * len(right) > 1024:
        raise OverflowError("the expression is too large")
    return plain(sympy.Add(*(x * y for x in left for y in right)))


def product(dims: Iterable[Dim]) -> Dim:
    return functools.reduce(mul, dims, 1)


def total(dims: Iterable[Dim]) -> Dim:
    return functools.reduce(add, dims, 0)


@_cached
def factors(dim: Expr) -> tuple[Dim, ...]:
    """What a polynomial is the product of, each as often as it occurs."""
    coefficient, powers = sympy.factor_list(dim)
    found = [plain(factor) for factor, power in powers for _ in range(power)]
    return tuple(found if coefficient == 1 else [*found, plain(coefficient)])


def terms(dim: Dim) -> list[tuple[Any, Expr]]:
    """(coefficient, monomial) pairs; the constant term has the monomial 1."""
    if isinstance(dim, int):
        return [(dim, sympy.S.One)]
    pairs = (term.as_coeff_Mul() for term in sympy.Add.make_args(dim))
    return [(c.p if c.q == 1 else Fraction(c.p, c.q), monomial) for c, monomial in pairs]


def floordiv(a: Dim, b: Dim) -> Dim:
    if isinstance(a, int) and isinstance(b, int):
        return a // b
    return _floordiv_by_number(a, b) if isinstance(b, int) else _floordiv_by_expression(a, b)


def ceildiv(a: Dim, b: Dim) -> Dim:
    return floordiv(sub(add(a, b), 1), b)


@_cached
def _floordiv_by_number(a: Dim, b: int) -> Dim:
    if b < 0:
        return floordiv(mul(a, -1), -b)
    whole: Dim = 0
    rest: list[tuple[int, Expr]] = []
    for coefficient, monomial in terms(a):
        if monomial == 1 or coefficient % b == 0:
            whole += coefficient // b * monomial
            coefficient %= b
        if coefficient:
            rest.append((coefficient, monomial))
    if all(monomial == 1 for _, monomial in rest):
        return plain(whole)
    if all(coefficient < 0 for coefficient, monomial in rest if monomial != 1):
        # Exporters write a ceiling in this way.
        return sub(whole, ceildiv(total(-coefficient * monomial for coefficient, monomial in rest), b))
    common = math.gcd(b, *(c for c, monomial in rest if monomial != 1))
    top, b = sympy.Add(*(c // common * monomial for c, monomial in rest)), b // common
    for coefficient, monomial in terms(top):
        if coefficient == 1 and isinstance(monomial, operations.FloorDiv) and monomial.args[1].is_Integer:
            inner, divisor = monomial.args[0], int(monomial.args[1])
            return add(whole, floordiv(add(inner, mul(top - monomial, divisor)), divisor * b))
    return add(whole, operations.FloorDiv(top, b))


@_cached
def _floordiv_by_expression(a: Dim, b: Expr) -> Dim:
    quotient = exact_quotient(a, b)
    return operations.FloorDiv(a, b) if quotient is None else floor(quotient)


def exact_quotient(a: Dim, b: Dim) -> Dim | None:
    """`a / b` as a polynomial with rational coefficients, if there is one."""
    if a == 0:
        return 0
    if isinstance(b, int):
        return a // b if isinstance(a, int) and b and a % b == 0 else mul(a, sympy.Rational(1, b))
    if isinstance(a, int):
        return None
    if b.is_Add:
        quotient, remainder = sympy.div(a, b, domain="QQ")
        return plain(quotient) if remainder == 0 else None
    parts = [term / b for term in sympy.Add.make_args(a)]
    inverted = any(factor.is_Pow and factor.exp < 0 for part in parts for factor in sympy.Mul.make_args(part))
    return None if inverted else plain(sympy.Add(*parts))


def denominator(dim: Dim) -> int:
    return 1 if isinstance(dim, int) else math.lcm(*(coefficient.denominator for coefficient, _ in terms(dim)))


def floor(dim: Dim) -> Dim:
    """The floor of a polynomial with rational coefficients."""
    scale = denominator(dim)
    return floordiv(mul(dim, scale), scale)


def mod(a: Dim, b: Dim) -> Dim:
    multiple = mul(floordiv(a, b), b)
    # sympy's first sum imports its tensors and combinatorics, and many models need no sum of sizes.
    return 0 if multiple == a else sub(a, multiple)


def at_least(a: Dim, b: Dim, smallest: int = 1) -> bool:
    """Whether `a >= b` is certain, given the smallest size that an input's dimension may have."""
    return lower_bound(sub(a, b), smallest) >= 0


def minimum(a: Dim, b: Dim) -> Dim:
    return min(a, b) if isinstance(a, int) and isinstance(b, int) else _extreme(operations.Min, a, b)


def maximum(a: Dim, b: Dim) -> Dim:
    return max(a, b) if isinstance(a, int) and isinstance(b, int) else _extreme(operations.Max, a, b)


@_cached
def _extreme(kind: type[operations.Min | operations.Max], a: Dim, b: Dim) -> Dim:
    def covers(x: Dim, y: Dim) -> bool:
        return at_least(x, y) if kind is operations.Max else at_least(y, x)

    if covers(a, b) or covers(b, a):
        return a if covers(a, b) else b
    kept: list[Dim] = []
    for operand in _operands(kind, a, b):
        if not any(covers(other, operand) for other in kept):
            kept = [other for other in kept if not covers(operand, other)] + [operand]
    return kept[0] if len(kept) == 1 else kind(*kept)


def _operands(kind: type[operations.Operation], *dims: Dim) -> list[Dim]:
    flat = {plain(part) for dim in dims for part in (dim.args if isinstance(dim, kind) else [dim])}
    return sorted(flat, key=sympy.default_sort_key)


@_cached
def broadcast(a: Dim, b: Dim) -> Dim:
    """The size that two sizes broadcast to, given that they do."""
    if a == b or b == 1:
        return a
    if a == 1:
        return b
    if isinstance(a, int) or isinstance(b, int):
        return a if isinstance(a, int) else b
    if at_least(a, 2) or at_least(b, 2):
        return a if at_least(a, 2) else b
    if at_least(a, 1) and at_least(b, 1):
        return maximum(a, b)
    return operations.Broadcast(*_operands(operations.Broadcast, a, b))


# The two tests below decide branches, so they allow for an empty input.
def select(test: Dim, if_positive: Dim, otherwise: Dim) -> Dim:
    if if_positive == otherwise or at_least(test, 1, smallest=0):
        return if_positive
    return otherwise if at_least(0, test, smallest=0) else operations.Select(test, if_positive, otherwise)


def is_zero(dim: Dim) -> Dim:
    if dim == 0:
        return 1
    return 0 if at_least(dim, 1, smallest=0) or at_least(-1, dim, smallest=0) else operations.IsZero(dim)


def lower_bound(dim: Dim, smallest: int = 1) -> float:
    return dim if isinstance(dim, int) else _lower_bound(dim, smallest, _CASE_SPLITS)


@_cached
def _lower_bound(dim: Dim, smallest: int, splits: int) -> Any:
    if isinstance(dim, int):
        return dim
    pairs = terms(dim)
    best = sum(c * _range(monomial, smallest)[c < 0] for c, monomial in pairs)
    if not splits or len(pairs) == 1:
        return best
    for coefficient, monomial in pairs:
        if (bound := _bound_by_cases(dim, coefficient, monomial, smallest, splits - 1)) is not None:
            return max(best, bound)
    if best == -math.inf and smallest and not dim.has(operations.Operation) and any(not m.is_Atom for _, m in pairs):
        # Counting from 1 shows that n*n - n is never negative.
        shifted = sympy.expand(dim.xreplace({s: s + 1 for s in symbols_in(dim) if is_input_symbol(s)}))
        return _lower_bound(plain(shifted), 0, 0)
    return best


def _bound_by_cases(dim: Expr, coefficient: Any, term: Expr, smallest: int, splits: int) -> Any:
    """A lower bound from taking one term apart, or None where that term cannot be."""
    if isinstance(term, operations.Min | operations.Max | operations.Select):
        rest, cases = dim - coefficient * term, term.args[1:] if isinstance(term, operations.Select) else term.args
        bounds = [_lower_bound(add(rest, mul(case, coefficient)), smallest, splits) for case in cases]
        any_case_bounds = isinstance(term, operations.Max if coefficient > 0 else operations.Min)
        return max(bounds) if any_case_bounds else min(bounds)
    if isinstance(term, operations.FloorDiv) and term.args[1].is_Integer:
        rest, top, divisor = dim - coefficient * term, term.args[0], int(term.args[1])
        nearest = top - (divisor - 1) if coefficient > 0 else top
        scaled = _lower_bound(add(mul(rest, divisor), mul(nearest, coefficient)), smallest, splits)
        return scaled if scaled == -math.inf else -(-scaled // divisor)
    return None


@_cached
def _range(monomial: Expr, smallest: int) -> tuple[Any, Any]:
    if monomial.is_Integer:
        return int(monomial), int(monomial)
    if monomial.is_Symbol:
        return smallest if monomial.is_positive else 0, math.inf
    if isinstance(monomial, operations.IsZero):
        return 0, 1
    if monomial.is_Mul or monomial.is_Pow:
        factors = [monomial.base] * int(monomial.exp) if monomial.is_Pow else monomial.args
        lows, highs = zip(*(_range(factor, smallest) for factor in factors))
        if min(lows) < 0:
            return -math.inf, math.inf
        return math.prod(lows), 0 if 0 in highs else math.prod(highs)
    return _range_of_operation(monomial, smallest)


def _range_of_operation(monomial: Expr, smallest: int) -> tuple[Any, Any]:
    operands = [plain(arg) for arg in monomial.args]
    lows: Any = tuple(lower_bound(operand, smallest) for operand in operands)
    highs: Any = tuple(-lower_bound(mul(operand, -1), smallest) for operand in operands)
    if isinstance(monomial, operations.FloorDiv):
        if isinstance(operands[1], int):
            low, high = (end if abs(end) == math.inf else end // operands[1] for end in (lows[0], highs[0]))
            return low, high
        return (0, highs[0]) if min(lows) >= 0 else (-math.inf, math.inf)
    if isinstance(monomial, operations.Min | operations.Max):
        return monomial.compute(*lows), monomial.compute(*highs)
    if isinstance(monomial, operations.Select):
        return min(lows[1:]), max(highs[1:])
    return max(0, min(lows)), max(highs)


@_cached
def symbols_in(dim: Dim) -> frozenset[Expr]:
    return frozenset() if isinstance(dim, int) else frozenset(dim.free_symbols)


@_cached
def complexity(dim: Dim) -> int:
    if isinstance(dim, int) or dim.is_Integer:
        return 1 + int(dim).bit_length() // 32
    if dim.is_Pow:
        return complexity(dim.base) * abs(int(dim.exp))
    return 1 + sum(map(complexity, dim.args))


def evaluate(dim: Dim, sizes: Mapping[Expr, int]) -> int | None:
    """The dimension at these sizes, or None where a size is missing or a divisor is 0."""
    try:
        return _compiled(dim)(sizes)
    except (KeyError, ZeroDivisionError):
        return None


@_cached
def _compiled(dim: Dim) -> Callable[[Mapping[Expr, int]], int]:
    """Walking a sympy expression is slow, and a search for sizes evaluates each many times."""
    dim = plain(dim)
    if isinstance(dim, int):
        return lambda _: dim
    if dim.is_Symbol:
        return lambda sizes: sizes[dim] if dim in sizes else _compiled(_DEFINITIONS[dim])(sizes)
    parts = [_compiled(part) for part in dim.args]
    if dim.is_Add or dim.is_Mul:
        join = sum if dim.is_Add else math.prod
        return lambda sizes: join([part(sizes) for part in parts])
    compute = pow if dim.is_Pow else dim.compute
    return lambda sizes: int(compute(*[part(sizes) for part in parts]))

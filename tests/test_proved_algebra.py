"""Z3 proves what the algebra of sizes simplifies, and the ranges that inference gives to integers."""

import functools
import itertools
import math
import operator
import random

import pytest
import z3

from fixer.graph.build import build
from fixer.options import Options
from fixer.rewriter.mend import Rewriter
from fixer.runtimes.installed import Runtimes
from fixer.sizes import algebra, operations
from fixer.sizes.conditions import Condition, decide

from .proofs.prover import counterexample, paths_of
from .support import parse

N, M, COUNT = algebra.input_symbol("n"), algebra.input_symbol("m"), algebra.inner_symbol("count")


def floor_of(a, b):
    """Z3 rounds down only where the divisor is positive."""
    return z3.If(b > 0, a / b, -a / -b)


def larger(a, b):
    return z3.If(a > b, a, b)


MEANINGS = {
    operations.FloorDiv: floor_of,
    operations.Min: lambda a, b: z3.If(a < b, a, b),
    operations.Max: larger,
    operations.Broadcast: lambda a, b: z3.If(z3.Or(a == 0, b == 0), 0, larger(a, b)),
}


def term(dim):
    dim = algebra.plain(dim)
    if isinstance(dim, int) or dim.is_Symbol:
        return z3.IntVal(dim) if isinstance(dim, int) else z3.Int(str(dim))
    parts = [term(part) for part in dim.args]
    if dim.is_Pow:
        return math.prod([parts[0]] * int(dim.exp))
    if isinstance(dim, operations.Select | operations.IsZero):
        return z3.If(parts[0] > 0, *parts[1:]) if parts[1:] else z3.If(parts[0] == 0, 1, 0)
    return functools.reduce(operator.add if dim.is_Add else operator.mul if dim.is_Mul else MEANINGS[type(dim)], parts)


def sizes_from(smallest):
    return [term(N) >= smallest, term(M) >= smallest, term(COUNT) >= 0]


def random_size(chance, depth):
    """As strides, pads and slices make them."""
    if not depth:
        return chance.choice([N, N, M, COUNT, chance.randint(-3, 9)])
    one, other = random_size(chance, depth - 1), random_size(chance, chance.randrange(depth))
    join = chance.choice([algebra.add, algebra.sub, algebra.minimum, algebra.maximum, None, None, None])
    if join:
        return join(one, other)
    return chance.choice([algebra.floordiv, algebra.ceildiv, algebra.mul, algebra.mod])(
        one, chance.choice([2, 3, 4, 6])
    )


def pairs(seed, count=25):
    chance = random.Random(seed)
    return [(random_size(chance, chance.randrange(4)), random_size(chance, chance.randrange(3))) for _ in range(count)]


# Each with its meaning, and the smallest size of an input at which it must hold.
IDENTITIES = {
    "add": (algebra.add, operator.add, 0),
    "minimum": (algebra.minimum, MEANINGS[operations.Min], 1),
    "maximum": (algebra.maximum, larger, 1),
    "select": (lambda a, b: algebra.select(a, b, N), lambda a, b: z3.If(a > 0, b, term(N)), 1),
    "is_zero": (lambda a, _: algebra.is_zero(a), lambda a, _: z3.If(a == 0, 1, 0), 1),
    "substitute": (
        lambda a, _: algebra.substitute(a, {N: 4 * M + 1}),
        lambda a, _: z3.substitute(a, (term(N), 4 * term(M) + 1)),
        1,
    ),
    **{
        f"floordiv {k}": (lambda a, _, k=k: algebra.floordiv(a, k), lambda a, _, k=k: floor_of(a, z3.IntVal(k)), 0)
        for k in (2, 6, -3)
    },
    "ceildiv": (lambda a, _: algebra.ceildiv(a, 4), lambda a, _: -(-a / 4), 0),
    "mod": (lambda a, _: algebra.mod(a, 4), lambda a, _: a % 4, 0),
    "mul": (
        lambda a, b: algebra.mul(algebra.add(N, 2), algebra.sub(M, 3)),
        lambda *_: (term(N) + 2) * (term(M) - 3),
        0,
    ),
}


@pytest.mark.parametrize("name", IDENTITIES)
def test_a_simplified_size_equals_its_source(name):
    simplified, meaning, smallest = IDENTITIES[name]
    for a, b in pairs(name):
        assert counterexample(term(simplified(a, b)) == meaning(term(a), term(b)), sizes_from(smallest)) is None, (a, b)


def test_a_broadcast_size_is_the_one_that_is_not_1():
    for a, b in pairs("broadcast", 60):
        left, right = term(a), term(b)
        broadcasts = [left >= 0, right >= 0, z3.Or(left == right, left == 1, right == 1), *sizes_from(1)]
        assert counterexample(term(algebra.broadcast(a, b)) == z3.If(left == 1, right, left), broadcasts) is None, (
            a,
            b,
        )


@pytest.mark.parametrize("smallest", [0, 1])
def test_no_size_is_below_its_lower_bound(smallest):
    bounded = [
        (dim, bound)
        for a, b in pairs("bounds", 80)
        if (bound := algebra.lower_bound(dim := algebra.sub(a, b), smallest)) > -math.inf
    ]
    assert len(bounded) > 20
    for dim, bound in [*bounded, (N * N - N, algebra.lower_bound(N * N - N))]:
        assert counterexample(term(dim) >= int(bound), sizes_from(smallest)) is None, dim


def holds(condition):
    if isinstance(condition, bool):
        return z3.BoolVal(condition)
    left, right = term(condition.left), term(condition.right)
    meanings = {">=": left >= right, "==": left == right, "%": left % right == 0}
    return meanings.get(condition.relation, z3.Or(left == right, left == 1, right == 1))


@pytest.mark.parametrize("relation", [">=", "==", "%", "~"])
def test_a_decided_condition_says_what_was_asked(relation):
    for a, b in pairs(relation, 40):
        asked = Condition(relation, a, 4 if relation == "%" else b)
        claim = holds(decide(relation, asked.left, asked.right)) == holds(asked)
        assert counterexample(claim, sizes_from(1)) is None, asked


def test_a_planted_wrong_identity_fails_its_proof():
    assert counterexample(term(algebra.floordiv(N + M, 2)) == term(N) / 2 + term(M) / 2, sizes_from(1)) is not None


# Of `a` and `b`, which are clipped to each pair of ranges.
BOUNDED = {
    **{
        op: f"{op}(a, b)"
        for op in ("Add", "Sub", "Mul", "Div", "Mod", "Min", "Max", "BitwiseAnd", "BitwiseOr", "BitwiseXor")
    },
    **{
        op: f"{op}(a)"
        for op in ("Neg", "Abs", "Sign", "Relu", "BitwiseNot", "Identity", "Transpose", "Flatten", "Squeeze")
    },
    **{f"Reduce{kind}": f"Reduce{kind}(a)" for kind in ("Sum", "Max", "Min", "Mean", "Prod", "L1", "SumSquare")},
    **{op: f"{op}(a, first)" for op in ("Unsqueeze", "Gather")},
    **{op: f"{op}(a, both)" for op in ("Reshape", "Expand", "Tile")},
    **{op: f"{op}(a)" for op in ("ArgMax", "ArgMin", "NonZero", "Trilu", "EyeLike")},
    "fmod": "Mod<fmod = 1>(a, b)",
    "Clip": "Clip(a, two, b0)",
    "Pow": "Pow(a, two)",
    "Cast": "Cast<to = 7>(a)",
    "CastLike": "CastLike(a, first)",
    "CumSum": "CumSum(a, axis)",
    "MatMul": "MatMul(a, column)",
    "Einsum": 'Einsum<equation = "ij,ij->i">(a, b)',
    "Where": "Where(choice, a, b)",
    "Concat": "Concat<axis = 0>(a, b)",
    "Slice": "Slice(a, first, one, one)",
    "Pad": "Pad(a, pads)",
    "Compress": "Compress(a, choice)",
    "GatherElements": "GatherElements<axis = 1>(a, places)",
    "GatherND": "GatherND(a, places)",
    "ScatterElements": 'ScatterElements<axis = 1, reduction = "add">(a, places, b)',
    "OneHot": "OneHot(first, axis, pair)",
    "Range": "Range(a0, b0, two)",
}
INPUTS = "(int32[1,2] x, int32[1,2] z, bool[2] choice)"
CONSTANTS = """int32 two = {2}, int64 axis = {1}, int64[1] first = {0}, int64[1] one = {1}, int64[2] both = {1, 2},
    int64[4] pads = {0, 1, 0, 0}, int64[1,2] places = {0, 0}"""
OPERANDS = """a = Clip(x, low, high) b = Clip(z, least, most) column = Transpose(b) pair = Squeeze(b)
    a0 = ReduceMax<keepdims = 0>(a) b0 = ReduceMin<keepdims = 0>(b)"""
SPANS = [(-3, 4), (2, 4), (-3, -1), (0, 1)]


@pytest.mark.parametrize("name", BOUNDED)
def test_no_integer_leaves_its_range(name):
    proved = 0
    for (low, high), (least, most) in itertools.product(SPANS, SPANS[:3]):
        bounds = f"int32 low = {{{low}}}, int32 high = {{{high}}}, int32 least = {{{least}}}, int32 most = {{{most}}}"
        model = parse(f"{INPUTS} => (y) <{bounds}, {CONSTANTS}> {{ {OPERANDS} y = {BOUNDED[name]} }}")
        with Runtimes() as runtimes:
            view = Rewriter(build(model, lambda tensor: tensor), Options(("spec",)), runtimes).mend([]).model
        found = view.main.outputs[0].value.fact.range
        assert found is not None
        for (result,), assumptions in paths_of(model, {}):
            inside = [z3.And(each >= int(found.low), each <= int(found.high)) for each in result.terms.flat]
            assert counterexample(z3.And(inside), assumptions) is None, ((low, high), (least, most), found)
            proved += 1
    assert proved

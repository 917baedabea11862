from __future__ import annotations

import numpy as np

from fixer.plugin import Context, Node, Problem, Repair, Retyper, Rule, Value, dtypes

from ...casting import describe


class Int64MatMul(Rule):
    """A MatMul multiplies int64, and tract crashes on it.

    It is computed in int32. The trees of sk2torch have this. All versions of tract need it.

        before: y = MatMul(Cast<to = int64>(a: int8), b: int64)
        after:  y = Cast<to = int64>(MatMul(Cast<to = int32>(a), b: int32))

    Safety: safe where the operands' types and values rule out an overflow. Elsewhere it needs `--unsafe`, and
    without that `matmul-by-sums` writes the product exactly, in more memory.
    """

    name = "int64-matmul"
    target = "tract"
    is_workaround = True
    operators = ("MatMul",)
    faults = (None,)
    cures = ("Can't build a WeightType from I64",)

    def match(self, node: Node, context: Context) -> Problem | None:
        left, right = node.inputs
        if not left.fact.dtype == right.fact.dtype == dtypes.INT64:
            return None
        terms = left.fact.shape[-1] if left.fact.shape else None
        fits = isinstance(terms, int) and terms * _magnitude(left) * _magnitude(right) < 1 << 31
        if not fits and not context.unsafe:
            return None
        repair = Repair(
            describe(dtypes.INT32, dtypes.INT64),
            lambda edit: Retyper(edit, dtypes.INT32).node(node, [0, 1], dtypes.INT64),
            "" if fits else "a sum past the range of int32 wraps around",
        )
        return Problem("tract has no MatMul on int64", repair)


def _magnitude(value: Value) -> float:
    maker, dtype = value.producer, value.fact.dtype
    if (array := value.constant) is not None:
        return float(np.abs(array.astype(np.float64)).max(initial=0))
    if maker is not None and maker.is_op("Cast", "CastLike") and dtypes.holds(dtype, maker.inputs[0].fact.dtype):
        return _magnitude(maker.inputs[0])
    if maker is not None and maker.is_op("Where"):
        return max(map(_magnitude, maker.inputs[1:]))
    return 1.0 if dtype == dtypes.BOOL else 256.0 ** dtypes.to_numpy(dtype).itemsize

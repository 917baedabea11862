from __future__ import annotations

from fixer.plugin import Builder, Context, Node, Pattern, Phase, Problem, Repair, Rule, Value, algebra, replacing

from ...size_writer import FAR
from .integers import as_integers, has_cast_like

_REMAINDER = Pattern("Mod", "shift", "size")


class RolledAxis(Rule):
    """A dynamic axis is rolled by two Slices at a remainder of its size, which tract cannot evaluate.

    torch's newer exporter writes `roll` in this way. All versions of tract need this.

        before: y = Concat(x[-1 % n :], x[: -1 % n])
        after:  y = Gather(x, (Range(n) + n - 1) % n)

    Safety: safe.
    """

    name = "rolled-axis"
    target = "tract"
    is_workaround = True
    order = Phase.SPECIFIC
    operators = ("Concat",)
    faults = (None,)
    pattern = Pattern(
        "Concat", Pattern("Slice", "x", "cut", "end", "axes"), Pattern("Slice", "x", "start", "cut", "other axes")
    )
    cures = ("Undetermined symbol in expression",)

    def match(self, node: Node, context: Context) -> Problem | None:
        found = self.pattern.match(node) or {}
        x, remainder = found["x"], _REMAINDER.match(found["cut"])
        if remainder is None or len(node.inputs) != 2 or not x.fact.shape or not has_cast_like(node, context):
            return None
        axis, shift = node.attr("axis") % len(x.fact.shape), _element(remainder["shift"])
        size, tail, head = x.fact.shape[axis], *(value.producer for value in node.inputs)
        slices = [each for each in (tail, head) if each is not None]
        is_plain = all(each.integers("axes") in ([axis], [axis - len(x.fact.shape)]) for each in slices)
        is_plain &= all(each.input("steps") is None or each.integers("steps") == [1] for each in slices)
        is_whole = _element(found["start"]) == 0 and _reaches_end(_element(found["end"]), size, x)
        if not (is_plain and is_whole and isinstance(shift, int) and _element(remainder["size"]) == size):
            return None
        if isinstance(size, int) or found["cut"].inputs[0].attr("fmod"):
            return None

        def gather(op: Builder) -> Value:
            count = op.squeeze(op.vector([op.size(x, axis)]), [0])
            indices, length = op.Range(op.constant(0), count, op.constant(1)), as_integers(op, count)
            # tract's remainder keeps the sign of the dividend, so that must not be negative.
            ahead = op.Add(op.Mul(length, abs(shift)), shift)
            return op.Gather(x, op.Mod(op.Add(as_integers(op, indices), ahead), length), axis=axis)

        return Problem("it rolls a dynamic axis", Repair("gather the rolled indices", replacing(node, gather)))


def _element(value: Value) -> object:
    return value.fact.value.item() if value.fact.value is not None and value.fact.size == 1 else None


def _reaches_end(end: object, size: object, x: Value) -> bool:
    return (isinstance(end, int) and end >= FAR) or end in (size, algebra.product(x.fact.shape or ()))

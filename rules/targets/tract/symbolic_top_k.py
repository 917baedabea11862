from __future__ import annotations

from fixer.plugin import Builder, Context, Node, Problem, Repair, Rule, Value, replacing

from ...size_writer import restated
from .integers import as_integers, has_cast_like, is_symbolic


class SymbolicTopK(Rule):
    """A TopK takes a dynamic size for its count, as a sort does, and tract cannot evaluate it.

    The count becomes a real integer, and a Slice then tells tract the size of each result. All versions of tract need
    this.

        before: y = TopK(x[n], Shape(x))
        after:  y = Slice(TopK(x, CastLike(Shape(x), int64 {0})), {0}, Shape(x))

    Safety: safe.
    """

    name = "symbolic-top-k"
    target = "tract"
    is_workaround = True
    operators = ("TopK",)
    faults = (None,)
    cures = ("Undetermined symbol in expression",)

    def match(self, node: Node, context: Context) -> Problem | None:
        count, shape = node.input(1), node.outputs[0].fact.shape
        if count is None or count.constant is not None or not shape or not is_symbolic(count):
            return None
        axis = node.attr("axis") % len(shape)

        def write(op: Builder) -> list[Value]:
            results = op.copy(node, [node.inputs[0], as_integers(op, count)])
            return results if count.fact.value is None else [restated(op, value, [axis], count) for value in results]

        repair = Repair("make it a real int64", replacing(node, write))
        return Problem("its count is a dynamic size", repair) if has_cast_like(node, context) else None

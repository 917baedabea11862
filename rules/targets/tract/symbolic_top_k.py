from __future__ import annotations

from fixer.plugin import Context, Edit, Node, Problem, Repair, Rule

from .integers import as_integers, has_cast_like, is_symbolic
from .sizes import SizeBuilder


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

        def resolve(edit: Edit) -> None:
            edit.change_input(node, 1, lambda value: as_integers(edit, value))
            for index in (0, 1) if count.fact.value is not None else ():
                edit.change_output(node, index, lambda value: SizeBuilder(node).restated(edit, value, [axis], count))

        return (
            Problem("its count is a dynamic size", Repair("make it a real int64", resolve))
            if has_cast_like(node, context)
            else None
        )

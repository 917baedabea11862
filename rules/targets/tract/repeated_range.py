from __future__ import annotations

from fixer.plugin import Context, Edit, Meaning, Node, Phase, Problem, Repair, Rule, algebra


class RepeatedRange(Rule):
    """A Range counts up to a size that an earlier Range made from data.

    tract gives each such Range a symbol of its own, and may compute the second before it knows the first. The second
    reuses the first. VITS and piper have this. All versions of tract need it.

        before: a = Range(0, ReduceMax(lengths), 1); b = Range(0.0, Cast(Shape(a)[0]), 1.0)
        after:  a = Range(0, ReduceMax(lengths), 1); b = Cast(a)

    Safety: safe. That the two are equal rests on nodes far from them, so only the runs of the whole model check it.
    """

    name = "repeated-range"
    target = "tract"
    is_workaround = True
    order = Phase.OPERANDS
    operators = ("Range",)
    faults = (None,)
    cures = ("Undetermined symbol in expression: range",)

    def match(self, node: Node, context: Context) -> Problem | None:
        output = node.outputs[0].fact
        if not _counts(node) or not output.shape or algebra.on_inputs(output.shape[0]):
            return None
        earlier = node.previous
        while earlier is not None and not (_counts(earlier) and earlier.outputs[0].fact.shape == output.shape):
            earlier = earlier.previous
        if earlier is None:
            return None
        first = earlier.outputs[0]

        def reuse(edit: Edit) -> None:
            edit.replace(node, first if first.fact.dtype == output.dtype else edit.cast(first, output.dtype))

        return Problem(
            f"it repeats the Range {earlier.label!r}", Repair("reuse that one", reuse, meaning=Meaning.WHOLE_MODEL)
        )


def _counts(node: Node) -> bool:
    if not node.is_op("Range") or node.fault is not None:
        return False
    start, step = node.inputs[0].constant, node.inputs[2].constant
    return start is not None and step is not None and bool((start == 0).all() and (step == 1).all())

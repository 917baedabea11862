from __future__ import annotations

from fixer.plugin import Builder, Context, Node, Phase, Problem, Repair, Rule, Value, algebra, replacing

from ...size_writer import SizeWriter, restated


class StridedSize(Rule):
    """A stride divides a size evenly, and tract keeps the quotient: `(1+2*n)/2` is not `n` to it.

    A Slice that takes the whole axis gives tract the plain size. All versions of tract need this.

        before: y = Conv<strides = [2]>(x[1, 1, 2 * n], w)
        after:  y = Slice(Conv<strides = [2]>(x, w), {0}, {n}, {2})

    Safety: safe. The Slice leaves nothing out.
    """

    name = "strided-size"
    target = "tract"
    is_workaround = True
    order = Phase.SEARCH
    operators = ("Conv", "ConvInteger", "QLinearConv", "MaxPool", "AveragePool")
    faults = (None,)
    cures = ("with Div(Add(",)

    def match(self, node: Node, context: Context) -> Problem | None:
        output, strides = node.outputs[0], node.attr("strides", ())
        if node.opset < 10 or all(stride <= 1 for stride in strides):
            return None
        shape, sizes = output.fact.shape or (), SizeWriter.around(node)
        axes = [
            axis
            for axis, (dim, stride) in enumerate(zip(shape[2:], strides), 2)
            if stride > 1 and not isinstance(dim, int) and not dim.has(algebra.FloorDiv) and sizes.has(dim)
        ]
        is_restated = any(r.is_op("Slice") and r.integers("axes") == axes for r in output.readers)
        if not axes or is_restated:
            return None
        dims = [shape[axis] for axis in axes]

        def write(op: Builder) -> list[Value]:
            first, *others = op.copy(node)
            return [restated(op, first, axes, sizes.vector(op, dims)), *others]

        return Problem(
            f"tract does not see that its size is {dims[0]}", Repair("say so with a Slice", replacing(node, write))
        )

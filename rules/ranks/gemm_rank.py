from __future__ import annotations

from fixer.plugin import Context, Edit, Node, Phase, Problem, Repair, Rule, algebra, replacing

from ..formulas import gemm, has_exact_factors


class GemmRank(Rule):
    """Gemm is given data with more than two axes.

    If the last axes together match the weight, they are flattened, as Caffe did. If the last axis alone does, the
    product is taken over it, and the leading axes stay unless the readers expect a matrix.

        before: y = Gemm(x[N, 3, 2, 2], w[12, 5])
        after:  y = Gemm(Flatten<axis = 1>(x), w)

    Safety: safe. The weight's size decides.
    """

    name = "gemm-rank"
    order = Phase.OPERANDS
    operators = ("Gemm",)
    faults = ("rank",)
    cures = ("Input 0 expected to have rank 2 but has rank",)

    def match(self, node: Node, context: Context) -> Problem | None:
        data, weight = node.inputs[0].fact, node.inputs[1].fact.shape
        if data.shape is None or len(data.shape) < 3 or weight is None or len(weight) != 2 or node.attr("transA"):
            return None
        assert node.fault is not None
        rows, columns = weight[::-1] if node.attr("transB") else weight
        shape, output = data.shape, node.outputs[0]
        axes = [axis for axis in range(1, len(shape)) if algebra.product(shape[axis:]) == rows]
        if not axes and not isinstance(algebra.product(shape[1:]), int) and shape[-1] != rows:
            axes = [1]
        if not axes:
            return None
        flat = context.trial({output: data.with_shape([algebra.product(shape[: axes[0]]), columns])})
        if (
            shape[-1] == rows
            and has_exact_factors(node)
            and context.trial({output: data.with_shape([*shape[:-1], columns])}) <= flat
        ):
            return Problem(
                node.fault.message,
                Repair(
                    "use MatMul, which keeps the leading axes",
                    replacing(node, lambda op: gemm(op, node, node.inputs[0], node.inputs[1], node.input(2))),
                ),
            )

        def flatten(edit: Edit) -> None:
            edit.change_input(node, 0, lambda value: edit.add("Flatten", value, axis=axes[0]))

        return Problem(node.fault.message, Repair(f"flatten it from axis {axes[0]}", flatten))

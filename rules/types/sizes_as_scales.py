from __future__ import annotations

from fixer.plugin import Context, Edit, Meaning, Node, Phase, Problem, Repair, Rule, algebra, dtypes


class SizesAsScales(Rule):
    """A Resize has integers in the place of its scales, and they are the sizes that the model expects.

    Integers that are expected as factors are left to `parameter-type`.

        before: y[1, 3, 8, 8] = Resize(x[1, 3, 4, 4], scales = {1, 3, 8, 8})
        after:  y = Resize(x, sizes = {1, 3, 8, 8})

    Safety: safe. The readers and the declarations decide, or else the axis of the channels.
    """

    name = "sizes-as-scales"
    order = Phase.SPECIFIC
    operators = ("Resize",)
    faults = ("type",)
    cures = ("ParseData type mismatch for tensor",)

    def match(self, node: Node, context: Context) -> Problem | None:
        given, data = node.input("scales"), node.inputs[0].fact
        if node.fault is None or given is None or given.fact.dtype not in dtypes.INTEGERS or node.opset < 11:
            return None
        if node.input("sizes") or given.fact.value is None or data.shape is None or given.fact.size != len(data.shape):
            return None
        numbers = given.fact.value.ravel().tolist()
        if None in numbers:
            return None
        as_sizes, as_factors = (
            context.trial({node.outputs[0]: data.with_shape(shape)})
            for shape in (numbers, map(algebra.mul, data.shape, numbers))
        )
        keeps_channels = len(numbers) > 2 and numbers[1] == data.shape[1] != 1
        if as_sizes > as_factors or (as_sizes == as_factors and not keeps_channels):
            return None

        def move(edit: Edit) -> None:
            edit.set_input(node, 3, given)
            edit.cast_input(node, 3, dtypes.INT64)
            edit.set_input(node, 2, None if node.opset >= 13 else edit.constant([], dtypes.FLOAT))

        return Problem(node.fault.message, Repair("pass them as the sizes", move, meaning=Meaning.WHOLE_MODEL))

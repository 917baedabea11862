from __future__ import annotations

from fixer.plugin import Context, Edit, Node, Problem, Repair, Rule, Value


class EinsumUnitAxis(Rule):
    """An Einsum broadcasts an axis of size 1, and its result is declared with a number for that axis.

    ONNX's inference takes the size from the first operand that has the label, so it contradicts the run.

        before: y = Einsum<equation = "bd,bd->b">(w[1, 2], x[N, 2])
        after:  y = Einsum<equation = "d,bd->b">(Squeeze(w, {0}), x)

    Safety: safe. An axis of size 1 is the same for every index.
    """

    name = "einsum-unit-axis"
    operators = ("Einsum",)
    faults = (None,)
    cures = ("Expected shape from model of",)

    def match(self, node: Node, context: Context) -> Problem | None:
        operands, arrow, labels = node.attr("equation").replace(" ", "").partition("->")
        terms, output = operands.split(","), node.outputs[0]
        if not arrow or "." in operands or any(value.fact.shape is None for value in node.inputs):
            return None
        if not set(labels) <= set(operands):
            return None
        for axis, (label, size) in enumerate(zip(labels, output.fact.shape or ())):
            index = next(index for index, term in enumerate(terms) if label in term)
            place = terms[index].index(label)
            is_unit = (node.inputs[index].fact.shape or ())[place] == 1 != size and terms[index].count(label) == 1
            if is_unit and _is_declared(output, axis, context):
                terms[index] = terms[index].replace(label, "")

                def squeeze(edit: Edit, index: int = index, place: int = place) -> None:
                    edit.squeeze_input(node, index, [place])
                    edit.set_attr(node, "equation", f"{','.join(terms)}->{labels}")

                message = f"ONNX's inference gives its axis {label!r} the size 1, and a run gives {size}"
                return Problem(message, Repair("squeeze the axis of size 1", squeeze))
        return None


def _is_declared(output: Value, axis: int, context: Context) -> bool:
    """Whether a number is declared for the axis, here or further on."""
    shape = output.fact.shape or ()
    true, inferred = (
        context.trial({output: output.fact.with_shape((*shape[:axis], size, *shape[axis + 1 :]))})
        for size in (shape[axis], 1)
    )
    declared = (dim for stated in output.claims for dim in stated.type.tensor_type.shape.dim[axis : axis + 1])
    return (
        any(dim.dim_value for dim in declared)
        or inferred < true
        or (inferred.outputs > true.outputs and bool(output.readers))
        or (isinstance(shape[axis], int) and inferred > true)
    )

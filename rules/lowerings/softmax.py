"""Softmax, LogSoftmax and Hardmax. Before opset 13 they worked on all axes from `axis` on."""

from __future__ import annotations

import math

from fixer.plugin import Builder, Edit, Form, Node, Value, algebra, lowering, require, step_down, step_up

from ..formulas import along

_FAMILY = "Softmax LogSoftmax Hardmax"


def _is_last(node: Node) -> bool:
    """Whether both readings of `axis` agree."""
    shape, axis = node.inputs[0].fact.shape, node.attr("axis")
    return axis == -1 or bool(shape and all(dim == 1 for dim in shape[axis % len(shape) + 1 :]))


@step_down(_FAMILY, 13)
def _only_on_the_last_axis(form: Form) -> None:
    require(_is_last(form.node), f"before opset 13 {form.node.op} works on all axes from its own on")


@step_up(_FAMILY, 13)
def _on_flattened_axes(edit: Edit, node: Node) -> None:
    source, axis, root = node.inputs[0], node.attr("axis"), node.scope.root
    is_shared = root.is_function and len(root.visits) != 1
    if axis == -1 or (not is_shared and _is_last(node)):
        return
    shape = None if is_shared else source.fact.shape
    if shape and node.opset < 14 and node.op != "Hardmax" and not all(isinstance(dim, int) for dim in shape[2:]):
        # Such a Reshape would read a size of 0 as "keep this size".
        axes = list(range(axis % len(shape), len(shape)))
        shifted = edit.add("Sub", source, edit.add("ReduceMax", source, axes=axes))
        powers = edit.add("Exp", shifted)
        total = edit.add("ReduceSum", powers, axes=axes)
        is_log = node.op == "LogSoftmax"
        edit.replace(
            node, edit.add("Sub", shifted, edit.add("Log", total)) if is_log else edit.add("Div", powers, total)
        )
        return
    exact = {"allowzero": 1} if node.opset >= 14 else {}
    edit.change_input(node, 0, lambda value: edit.add("Flatten", value, axis=node.attrs.get("axis", axis)))
    edit.set_attr(node, "axis", -1)
    edit.change_output(node, 0, lambda value: edit.add("Reshape", value, edit.add("Shape", source), **exact))


@lowering(_FAMILY)
def softmax_on_last_axis(op: Builder, node: Node) -> Value:
    """The axis is moved to the end and back, where every opset and runtime reads it alike.

    example: (float[n,4] x) => (y) { y = Softmax<axis = 0>(x) }
    """
    x, axis = node.inputs[0], node.attr("axis")
    require(node.opset >= 13 and axis % op.rank(x) != op.rank(x) - 1)
    return op.move_axis(op.node(node.op, op.move_axis(x, axis, -1), axis=-1), -1, axis)


@lowering("Softmax LogSoftmax", variants=("Div", "Mul", "Log"))
def softmax_formula(op: Builder, node: Node, by: str) -> Value:
    """Softmax and LogSoftmax become their formulas. The later forms are those that runtimes do not fuse again.

    example: (float[n,4] x) => (y) { y = Softmax(x) }
    """
    x, axis = node.inputs[0], node.attr("axis") % op.rank(node.inputs[0])
    axes = [axis] if node.opset >= 13 else range(axis, op.rank(x))
    largest = op.reduce("Max", x, axes)
    shifted = op.Add(x, op.Mul(largest, -1)) if by == "Log" else op.Sub(x, largest)
    powers = op.Exp(shifted)
    total = op.reduce("Sum", powers, axes)
    if node.op == "LogSoftmax":
        return op.Sub(shifted, op.Log(total))
    if by == "Log":
        return op.Exp(op.Sub(shifted, op.Log(total)))
    return op.Div(powers, total) if by == "Div" else op.Mul(powers, op.Div(1, total))


@lowering("Hardmax")
def hardmax_formula(op: Builder, node: Node) -> Value:
    """Hardmax compares each place with the ArgMax.

    example: (float[n,4] x) => (y) { y = Hardmax(x) }
    example at opset 11: (float[n,4,3] x) => (y) { y = Hardmax(x) }
    """
    x, axis = node.inputs[0], node.attr("axis")
    if node.opset >= 13 or _is_last(node):
        return _marked_maximum(op, x, axis)
    rows = op.Flatten(x, axis=axis % op.rank(x))
    return op.reshape(_marked_maximum(op, rows, 1), op.sizes(x))


def _marked_maximum(op: Builder, x: Value, axis: int) -> Value:
    indices = along(op, op.arange(op.size(x, axis)), axis, op.rank(x))
    if not algebra.at_least(op.shape(x)[axis], 1, smallest=0):
        # An ArgMax needs an element. Of equal ones it takes the first.
        sizes = [1 if own == axis % op.rank(x) else size for own, size in enumerate(op.sizes(x))]
        x = op.concat([x, op.filled(sizes, -math.inf, op.dtype(x))], axis)
    return op.cast(op.Equal(op.ArgMax(x, axis=axis), indices), op.dtype(x))

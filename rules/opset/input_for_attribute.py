from __future__ import annotations

from typing import Any

import numpy as np
from onnx import AttributeProto

from fixer.plugin import Context, Edit, Node, Phase, Problem, Repair, Rule, operands, schemas

_NEUTRAL = {"steps": 1, "training_mode": False}


class InputForAttribute(Rule):
    """An operand is given as a constant input, and the declared opset takes it as an attribute.

    An input that is no constant, or that no attribute can hold exactly, is left to `newer-opset`.

        before: y = ReduceMean(x, int64[1] {1}), at opset 13
        after:  y = ReduceMean<axes = [1]>(x)

    Safety: safe.
    """

    name = "input-for-attribute"
    order = Phase.FORM
    faults = ("form",)
    cures = ("has input size 2 not in range [min=1, max=1]",)

    def match(self, node: Node, context: Context) -> Problem | None:
        schema, count = node.schema, len(node.inputs)
        if schema is None or count <= schema.input_counts[-1]:
            return None
        later = next(
            (s for s in schemas.history(node.op, node.domain) if s.since > schema.since and count in s.input_counts),
            None,
        )
        if later is None:
            return None
        extra = range(schema.input_counts[-1], count)
        found: dict[str, Any] = {}
        for index in filter(node.input, extra):
            role, array = later.input(index).name, node.inputs[index].constant
            name = operands.attribute_for(schema, role)
            if array is not None and name in node.attrs and not operands.agree(node.attr(name or ""), array):
                message = f"the attribute {name!r} contradicts the input {node.inputs[index].name!r}"
                return Problem(message, advice="remove the one that is not meant")
            if array is not None and role in _NEUTRAL and np.all(array == _NEUTRAL[role]):
                continue
            if array is None or name is None or (content := _as_attribute(array, schema.attributes[name].kind)) is None:
                return None
            found[name] = content

        def move(edit: Edit) -> None:
            for index in reversed(extra):
                edit.set_input(node, index, None)
            for name, content in found.items():
                edit.set_attr(node, name, content)

        message = f"{node.op} at opset {node.opset} takes {', '.join(found) or 'that'} as an attribute, not as an input"
        return Problem(message, Repair("move the constant into an attribute", move))


def _as_attribute(array: Any, kind: int) -> Any:
    items = array.ravel().tolist()
    stored = (
        array.astype(np.int64 if kind in (AttributeProto.INT, AttributeProto.INTS) else np.float32).ravel().tolist()
    )
    if stored != items or not items:
        return None
    if kind in (AttributeProto.INTS, AttributeProto.FLOATS):
        return tuple(stored)
    return stored[0] if len(stored) == 1 else None

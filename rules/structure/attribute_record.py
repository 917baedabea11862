from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import Any

from onnx import AttributeProto

from fixer.plugin import Context, Edit, Meaning, Model, ModelRule, Node, Phase, Problem, Repair

_FIELDS = {
    AttributeProto.FLOAT: "f",
    AttributeProto.INT: "i",
    AttributeProto.FLOATS: "floats",
    AttributeProto.INTS: "ints",
}


class AttributeRecord(ModelRule):
    """An attribute holds its number in a field that its type does not name, or in two.

        before: alpha { type: FLOAT, f: 2.0, i: 2 }
        after:  alpha { type: FLOAT, f: 2.0 }

    Safety: safe. Two fields that disagree are refused, unless the stray one is 0.
    """

    name = "attribute-record"
    order = Phase.FORM
    cures = ("type field and data field mismatch in attribute",)

    def scan(self, model: Model, context: Context) -> Iterator[Problem]:
        for node in model.nodes():
            for name, (_, stored) in list(node.stored_attrs.items()):
                own = _FIELDS.get(stored.type)
                fields = {field.name: value for field, value in stored.ListFields() if field.name in _FIELDS.values()}
                if own is None or fields.keys() <= {own} or stored.ref_attr_name:
                    continue
                spec = node.schema.attributes.get(name) if node.schema else None
                if spec is not None and spec.kind == stored.type:
                    yield _problem(node, name, own, fields)


def _numbers(field: Any) -> tuple[float, ...]:
    return (field,) if isinstance(field, int | float) else tuple(field)


def _problem(node: Node, name: str, own: str, fields: dict[str, Any]) -> Problem:
    strays = [field for field in _FIELDS.values() if field in fields and field != own]
    numbers, is_list, is_float = _numbers(fields[own if own in fields else strays[0]]), own.endswith("s"), own[0] == "f"
    message = f"its attribute {name!r} has the type of the field {own!r}, and holds {strays[0]!r}"
    agree = all(_numbers(fields[field]) in (numbers, (0,)) for field in strays)
    fits = (is_list or len(numbers) == 1) and (is_float or not any(number % 1 for number in numbers))
    if not agree or not fits:
        return Problem(f"{message} with another value", advice="keep the one that is meant", node=node)
    items = tuple(map(float if is_float else int, numbers))
    store = partial(Edit.set_attr, node=node, name=name, value=items if is_list else items[0])
    return Problem(message, Repair(f"store it in {own!r} alone", store, meaning=Meaning.WHOLE_MODEL), node=node)

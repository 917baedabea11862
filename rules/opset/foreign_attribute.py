from __future__ import annotations

from collections.abc import Callable

from fixer.plugin import Context, Edit, Node, Phase, Problem, Repair, Rule, convert, schemas


def _splits_evenly(node: Node) -> bool:
    shape, parts, axis = node.inputs[0].fact.shape, len(node.outputs), node.attr("axis", 0)
    length = shape[axis % len(shape)] if shape and isinstance(axis, int) else None
    return node.attr("num_outputs") == parts and isinstance(length, int) and length % parts == 0


# Attributes that are harmless at other values than their default.
_HARMLESS: dict[str, Callable[[Node], bool]] = {
    "consumed_inputs": lambda node: True,
    "output_sequence": lambda node: True,
    "broadcast": lambda node: "axis" not in node.attrs or all(value.fact.rank is not None for value in node.inputs),
    "is_test": lambda node: node.attr("is_test") == 1,
    "spatial": lambda node: len(node.inputs) > 1 and node.inputs[1].fact.rank == 1,
    "dilations": lambda node: node.attr("dilations") in [(1,) * rank for rank in range(9)],
    "noop_with_empty_axes": lambda node: bool(node.integers("axes")),
    "num_outputs": _splits_evenly,
}


class ForeignAttribute(Rule):
    """An attribute belongs to another opset, and has a value at which it changes nothing.

    An attribute that no opset knows may carry meaning, so dropping it needs `--unsafe`.

        before: y = Reshape<allowzero = 0>(x, shape), at opset 13
        after:  y = Reshape(x, shape)

    Safety: safe for an attribute of another opset, unsafe for an unknown one.
    """

    name = "foreign-attribute"
    order = Phase.VERSIONS
    faults = ("form",)
    cures = (
        "Unrecognized attribute: allowzero for operator Reshape",
        "Unrecognized attribute: spatial for operator BatchNormalization",
    )

    def match(self, node: Node, context: Context) -> Problem | None:
        schema = node.schema
        if schema is None or not node.inputs:
            return None
        versions = sorted(schemas.history(node.op, node.domain), key=lambda other: abs(other.since - schema.since))
        for name in sorted(node.attrs.keys() - schema.attributes.keys(), key=lambda name: (name != "broadcast", name)):

            def drop(edit: Edit, name: str = name) -> None:
                if name == "broadcast" and "axis" in node.attrs:
                    convert.align_at(edit, node, node.attr("axis"))
                    edit.set_attr(node, "axis", None)
                edit.set_attr(node, name, None)

            owner = next((other for other in versions if name in other.attributes), None)
            if owner is None and not name.startswith("__") and not any(name in other.input_index for other in versions):
                idle = name.startswith("_") or node.attr(name) in ((), "")
                caution = "" if idle else f"whatever {name!r} asked for is not done"
                return Problem(f"no opset of {node.op} has the attribute {name!r}", Repair("drop it", drop, caution))
            if owner is not None and _is_harmless(node, name, owner):
                message = f"{node.op} at opset {node.opset} has no attribute {name!r}, which changes nothing here"
                return Problem(message, Repair("drop it", drop))
        return None


def _is_harmless(node: Node, name: str, owner: schemas.Schema) -> bool:
    if name in _HARMLESS and _HARMLESS[name](node):
        return True
    default = owner.attributes[name].default
    return (
        default is not None
        and node.attr(name) == default
        and not convert.changes_meaning(node, node.opset, owner.since)
    )

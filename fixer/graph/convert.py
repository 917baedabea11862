"""Raises a model's opset so that every node means the same. ONNX's own converter deletes local functions."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from . import dtypes, operands, schemas, versions
from .attributes import Reference
from .edit import Edit, counting
from .schemas import Schema
from .view import Model, Node, Value

Step = Callable[[Edit, Node], None]
_REDESIGNED = {
    ("Scan", 9), ("Tile", 6), ("Upsample", 7), ("LabelEncoder", 2),
    ("TreeEnsembleClassifier", 5), ("TreeEnsembleRegressor", 5),
}  # fmt: skip
# Their steps change only how the node is written.
_SAME_MEANING = ("Split", "Concat", "Cast")


def _crossed(node: Node, opset: int) -> Iterator[int]:
    """The opsets up to `opset` at which the node's operator changes."""
    if node.schema is not None:
        yield from (s.since for s in schemas.history(node.op, node.domain) if node.opset < s.since <= opset)


def _is_malformed(node: Node) -> bool:
    return node.fault is not None and node.fault.kind == "form"


def obstacle(model: Model, domain: str, opset: int) -> str | None:
    nodes = (node for node in model.nodes() if node.domain == domain and not _is_malformed(node))
    return next(filter(None, (node_obstacle(node, opset) for node in nodes)), None)


def node_obstacle(node: Node, opset: int) -> str | None:
    for since in _crossed(node, opset):
        if (node.op, since) in _REDESIGNED or _has_no_equal(node, since):
            return f"{node.op} {node.label!r} has no equal from opset {since} on"
    return None


def _has_no_equal(node: Node, since: int) -> bool:
    if node.op == "BatchNormalization":
        per_element = since == 9 and node.attr("spatial") == 0 and node.inputs[1].fact.rank != 1
        return per_element or (since == 14 and any(node.outputs[1:]))
    if node.op == "Resize" and since == 11 and node.attr("mode") == "nearest":
        scales = node.inputs[1].constant
        # It rounded up where it shrank and down where it grew, and one mode must now serve all axes.
        return scales is None or scales.min() < 1 < scales.max()
    if since == 7 and node.attrs.get("broadcast") and "axis" in node.attrs:
        return any(value.fact.rank is None for value in node.inputs)
    return since == 13 and node.attr("coordinate_transformation_mode") == "tf_half_pixel_for_nn"


def changes_meaning(node: Node, low: int, high: int) -> bool:
    """Whether the node as written computes something else at one opset than at the other."""
    crossed = [s for s in schemas.history(node.op, node.domain) if low < s.since <= high]
    old, rank = schemas.find(node.op, node.domain, low), node.inputs[0].fact.rank if node.inputs else None
    if old is None or not crossed:
        return False
    if node.op in ("Softmax", "LogSoftmax", "Hardmax") and old.since < 13 <= high:
        return node.attrs.get("axis", 1) not in (-1, (rank or 0) - 1)
    defaults = (
        spec.default != old.attributes[name].default
        for name, spec in crossed[-1].attributes.items()
        if name in old.attributes and name not in node.attrs
    )
    return any(defaults) or any(_step(node, s.since) and node.op not in _SAME_MEANING for s in crossed)


def lift(edit: Edit, node: Node, opset: int) -> None:
    """Convert one node now, and have the others converted after the sweep."""
    old, crossed = node.schema, set(_crossed(node, opset))
    assert old is not None
    edit.require_opset(opset, node.domain, node)
    _convert(edit.before(node), node, old, crossed)


def restamp(model: Model, domain: str, opset: int) -> None:
    """Lower the imports of a domain, and leave the nodes as they are."""
    for root in model.roots:
        for entry in model.imports_of(root):
            if entry.domain == domain:
                entry.version = min(entry.version, opset)
    model.read_imports()


def raise_opset(edit: Edit, domain: str, opset: int) -> None:
    model = edit.model
    # A malformed node is refused anyway, and its attributes may be anything.
    nodes = [node for node in model.nodes() if node.domain == domain and (node.read_as or not _is_malformed(node))]
    for node in nodes:
        node.read_as = node.opset
    for root in model.roots:
        for entry in model.imports_of(root):
            if entry.domain == domain:
                entry.version = max(entry.version, opset)
    model.read_imports()
    for node in nodes:
        raise_node(edit, node)
        edit.end_part()


def raise_node(edit: Edit, node: Node) -> None:
    """Convert a node that is written in an older opset than its model's."""
    old, opset = node.schema, node.scope.root.opsets[node.domain]
    crossed, new = set(_crossed(node, opset)), schemas.find(node.op, node.domain, opset)
    if old and new and crossed and (schemas.differ(old, new) or has_step(node, opset) or new.deprecated):
        edit.touch(node)
    edit.converted.add(node)
    node.read_as = 0
    if old is not None and crossed:
        _convert(edit.before(node), node, old, crossed)


def has_step(node: Node, opset: int) -> bool:
    """Whether converting the node takes more than moving its attributes."""
    return any(_step(node, since) for since in _crossed(node, opset))


def _step(node: Node, since: int) -> Step | None:
    return _STEPS.get((node.op, since)) or versions.upward(node.op, since)


def _convert(edit: Edit, node: Node, old: Schema, crossed: set[int]) -> None:
    if node.op == "Upsample" and 10 in crossed:
        upsample_to_resize(edit, node)
        return
    if node.op == "Scatter":
        edit.set_op(node, "ScatterElements")
    new = node.schema
    assert new is not None
    if node.attrs.get("broadcast") and 7 in crossed and "axis" in node.attrs:
        align_at(edit, node, node.attrs["axis"])
    for name in old.attributes:
        _state_old_default(edit, node, name, old, new)
        if name in node.attrs and name not in new.attributes:
            _retire_attribute(edit, node, name, new)
    for since in sorted(crossed):
        if step := _step(node, since):
            step(edit.before(node), node)


def _state_old_default(edit: Edit, node: Node, name: str, old: Schema, new: Schema) -> None:
    default = old.attributes[name].default
    # The first GRU misspelled its default direction.
    has_changed = name in new.attributes and new.attributes[name].default != default and name != "direction"
    has_moved = node.op == "DFT" and operands.input_for(new, name)
    given = node.attrs.get(name)
    # A function's call may leave out the attribute that the node refers to.
    is_absent = given is None or (isinstance(given, Reference) and node.scope.root.bindings.get(given.name) is None)
    if is_absent and default is not None and (has_changed or has_moved):
        edit.set_attr(node, name, default)


def _retire_attribute(edit: Edit, node: Node, name: str, new: Schema) -> None:
    if index := operands.input_for(new, name):
        operands.move_to_input(edit, node, name, index)
        return
    if name == "paddings":
        edit.set_attr(node, "pads", node.attr(name))
    edit.set_attr(node, name, None)


def align_at(edit: Edit, node: Node, axis: int) -> None:
    """Old broadcasting put the second operand at an axis, and today's puts it last."""
    left, right = node.inputs[0].fact.rank, node.inputs[1].fact.rank
    if left and right and axis % left + right < left:
        edit.unsqueeze_input(node, 1, range(right, left - axis % left))


def upsample_to_resize(edit: Edit, node: Node) -> None:
    listed = node.attr("scales") or (1, 1, node.attr("height_scale"), node.attr("width_scale"))
    scales = node.input(1) or edit.before(node).constant(listed, dtypes.FLOAT)
    edit.set_op(node, "Resize")
    for name in ("scales", "height_scale", "width_scale"):
        edit.set_attr(node, name, None)
    edit.set_input(node, 1, scales)
    if node.attr("mode") in ("bilinear", "trilinear"):
        edit.set_attr(node, "mode", "linear")
    if node.opset >= 11:
        _resize_11(edit, node)


def _resize_11(edit: Edit, node: Node) -> None:
    scales = node.inputs[1]
    edit.set_input(node, 2, scales)
    edit.set_input(node, 1, edit.before(node).constant([], dtypes.FLOAT) if node.opset < 13 else None)
    edit.set_attr(node, "coordinate_transformation_mode", "asymmetric")
    if node.attr("mode") == "nearest":
        shrinks = scales.constant is not None and scales.constant.min() < 1
        edit.set_attr(node, "nearest_mode", "ceil" if shrinks else "floor")


def _dropout_10(edit: Edit, node: Node) -> None:
    """The mask had the type of the data, and is now a bool."""
    if len(node.outputs) > 1 and node.outputs[1]:
        edit.cast_output(node, 1, node.inputs[0].fact.dtype or dtypes.FLOAT)


def _cast_6(edit: Edit, node: Node) -> None:
    if isinstance(name := node.attr("to"), str):
        edit.set_attr(node, "to", dtypes.BY_NAME.get(name.lower()))


def _prelu_7(edit: Edit, node: Node) -> None:
    if node.inputs[1].fact.rank == 1:
        align_at(edit, node, 1)


def spread_over_channels(edit: Edit, node: Node) -> None:
    """GroupNormalization had a scale and a bias for each group, and now has them for each channel."""
    groups, shape = node.attr("num_groups"), node.inputs[0].fact.shape
    channels = shape[1] if shape and len(shape) > 1 else None
    if not isinstance(groups, int) or groups < 1 or channels == groups:
        return
    if not isinstance(channels, int):

        def spread(value: Value) -> Value:
            count = edit.add("Gather", edit.add("Shape", node.inputs[0]), edit.constant([1]))
            each = edit.add("Div", count, edit.add("Shape", value))
            return edit.add("Reshape", edit.add("Expand", edit.unsqueeze(value, [1]), each), edit.constant([-1]))

        for index in (1, 2):
            edit.change_input(node, index, spread)
        return
    members = counting(channels) * groups // channels
    for index in (1, 2):
        if node.inputs[index].fact.size == groups:
            edit.change_input(
                node, index, lambda v: edit.add("Gather", v, edit.constant(members)), lambda a: a[members]
            )


# The steps after opset 11 are beside each operator's lowerings.
_STEPS: dict[tuple[str, int], Step] = {
    ("Resize", 11): _resize_11,
    ("Dropout", 10): _dropout_10,
    ("Cast", 6): _cast_6,
    ("PRelu", 7): _prelu_7,
    ("Concat", 4): lambda edit, node: edit.set_attr(node, "axis", node.attr("axis", 1)),
}

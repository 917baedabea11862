"""Writes out the turns of a Loop or a Scan."""

from __future__ import annotations

from fixer.plugin import Builder, Node, Value, known, require

from .counting import stays_true
from .formulas import flipped

_TURNS = 2000


def unrolled_loop(op: Builder, node: Node) -> list[Value]:
    """The count may also follow from the condition, where inference can tell that in every turn."""
    body, limit, states = node.attrs["body"], node.input(0), list(node.inputs[2:])
    count = _TURNS + 1 if limit is None or limit.constant is None else int(limit.constant.item())
    require(limit is None or limit.constant is not None, "its count is not constant")
    is_counted, verdict = stays_true(node), node.input(1) or op.constant(True)
    require(not is_counted or count <= _TURNS, "it has too many turns")
    rows: list[list[Value]] = []
    while len(rows) < count and (is_counted or known(verdict.constant, "its condition").all()):
        require(len(rows) < _TURNS, "it has too many turns")
        verdict, *results = op.inline(body, [op.constant(len(rows)), op.constant(True), *states])
        states = results[: len(states)]
        rows.append(results[len(states) :])
    return [*states, *(op.concat([op.unsqueeze(row, [0]) for row in column], 0) for column in zip(*rows))]


def unrolled_scan(op: Builder, node: Node) -> list[Value]:
    require(node.opset >= 9)
    count = node.attr("num_scan_inputs")
    states, scanned = list(node.inputs[:-count]), node.inputs[-count:]
    axes, backward = (node.attr(f"scan_input_{name}") or [0] * count for name in ("axes", "directions"))
    turns = op.static(scanned[0], axes[0])
    require(0 < turns <= _TURNS, "it has too many turns")
    rows = []
    for turn in range(turns):
        places = [turns - 1 - turn if is_backward else turn for is_backward in backward]
        items = [_item(op, value, axis, place) for value, axis, place in zip(scanned, axes, places)]
        results = op.inline(node.attrs["body"], [*states, *items])
        states = results[: len(states)]
        rows.append(results[len(states) :])
    axes, backward = (node.attr(f"scan_output_{name}") or [0] * len(rows[0]) for name in ("axes", "directions"))
    stacks = [op.concat([op.unsqueeze(row, [axis]) for row in column], axis) for column, axis in zip(zip(*rows), axes)]
    return [*states, *(flipped(op, v, axis) if turned else v for v, axis, turned in zip(stacks, axes, backward))]


def _item(op: Builder, value: Value, axis: int, place: int) -> Value:
    if (numbers := value.constant) is not None:
        return op.constant(numbers.take(place, axis))
    return op.squeeze(op.slice(value, axis, place, place + 1), [axis])

"""Chooses the type of the nodes that may have either, so that the fewest values need a Cast. It is a minimum cut."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable, Iterator

from ...graph import dtypes
from ...graph.facts import FED
from ...graph.view import Node, Value
from ...retyping import constants, places
from .flow import Flow, floats, is_product, is_weight

_FLOAT32, _HALF = "float32", "half"


def converted_nodes(flow: Flow, kept: Collection[Node]) -> list[Node]:
    """Products and what reads a weight are converted at any price. Of two cuts that tie, the one with more is taken."""
    free = [node for node in flow.nodes if flow.can_convert(node) and node not in kept]
    due = {node for node in free if _is_heavy(node)}
    if not any(map(_is_heavy, flow.nodes)):
        due = {node for node in free if not node.is_op("Cast") and node.outputs[0].fact.marks & FED}
    side: dict[Node, Hashable] = {node: _HALF if node in due else node for node in free}
    network = _Network()
    for value, holders in _holders(flow, side).items():
        if len(holders) > 1 and not _is_converted_in_the_file(value):
            network.add_cast(value, holders)
    in_float32 = network.side_of_the_source()
    return [node for node in free if node not in in_float32] if due else []


def _is_heavy(node: Node) -> bool:
    is_fed = any(value.fact.marks & FED for value in node.outputs)
    return is_product(node) or (is_fed and any(is_weight(v) and v.fact.dtype in dtypes.FLOATS for v in node.inputs))


def _is_converted_in_the_file(value: Value) -> bool:
    return (
        value.weight is not None
        or value.stored_tensor is not None
        or (value.fact.numbers is not None and constants.stored(value) is not None)
    )


def _holders(flow: Flow, side: dict[Node, Hashable]) -> dict[Value, dict[Hashable, None]]:
    """For each value, the sides of those who give and read it."""
    found = defaultdict[Value, dict[Hashable, None]](dict)
    for port in (*flow.model.main.inputs, *flow.model.main.outputs):
        found[port.value][_FLOAT32] = None
    for node in flow.nodes:
        converted = flow.converted_values(node)
        read = (value for index, value in enumerate(node.inputs) if not places.takes_any_type(node, index))
        ports = (port.value for body in node.bodies for port in (*body.inputs, *body.outputs))
        for value in floats(*read, *node.outputs, *ports):
            found[value][side.get(node, _FLOAT32) if value in converted else _FLOAT32] = None
        if node.is_op("Cast") and floats(*node.inputs) and node.attr("to") in (dtypes.FLOAT, flow.half):
            # It goes where both of its ends have one type.
            found[node.inputs[0]][side.get(node, _FLOAT32) if floats(*node.outputs) else _HALF] = None
    return found


class _Network:
    def __init__(self) -> None:
        self._room = defaultdict[Hashable, dict[Hashable, float]](dict)

    def add_cast(self, value: Value, holders: Iterable[Hashable]) -> None:
        """One Cast serves all the readers of a value, so parting its holders costs 1 however that is done."""
        entrance, way_out = (value, "in"), (value, "out")
        self._connect(entrance, way_out, 1)
        for holder in holders:
            self._connect(holder, entrance, math.inf)
            self._connect(way_out, holder, math.inf)

    def _connect(self, start: Hashable, end: Hashable, room: float) -> None:
        self._room[start][end] = room
        self._room[end].setdefault(start, 0)

    def side_of_the_source(self) -> set[Hashable]:
        """What once has no way to the sink never gets one, so no search goes there again."""
        cut_off: set[Hashable] = {_FLOAT32}
        for start in [end for end, room in self._room[_FLOAT32].items() if room]:
            while start not in cut_off:
                came_from = self._search(start, cut_off)
                if _HALF not in came_from:
                    cut_off.update(came_from)
                for near, far in _steps(came_from):
                    self._room[near][far] -= 1
                    self._room[far][near] += 1
        return cut_off

    def _search(self, start: Hashable, cut_off: Collection[Hashable]) -> dict[Hashable, Hashable]:
        came_from: dict[Hashable, Hashable] = {start: None}
        pending = [start]
        for near in pending:
            for far, room in self._room[near].items():
                if room and far not in came_from and far not in cut_off:
                    came_from[far] = near
                    pending.append(far)
                    if far == _HALF:
                        return came_from
        return came_from


def _steps(came_from: dict[Hashable, Hashable]) -> Iterator[tuple[Hashable, Hashable]]:
    far: Hashable = _HALF
    while (near := came_from.get(far)) is not None:
        yield near, far
        far = near

"""Draws the nodes around a repair as SVG."""

from __future__ import annotations

from collections.abc import Sequence
from html import escape

from ..graph.facts import Fact
from ..graph.snapshots import Snapshot, Wire
from ..text import printable

_SHOWN_NODES = 10
_SHOWN_WIRES = 5
_COLUMN, _ROW, _BOX_WIDTH, _BOX_HEIGHT = 200, 84, 150, 28
_LETTERS = 28


def _text(x: float, y: float, text: str, letters: int = _LETTERS, kind: str = "") -> str:
    text = printable(text)
    shown = escape(text) if len(text) <= letters else f"{escape(text[: letters - 1])}…<title>{escape(text)}</title>"
    return f'<text x="{x:.0f}" y="{y:.0f}"{kind and f" class={kind}"}>{shown}</text>'


def draw(nodes: Sequence[Snapshot], new: frozenset[str] | None = None) -> str:
    """Boxes run from top to bottom. After a repair, `new` holds the first outputs of the nodes to mark."""

    def fact_of(wire: Wire) -> Fact:
        return wire.fact if new is None else wire.value.fact

    shown = [node for node in nodes if node.outputs and (node.op != "Constant" or len(nodes) == 1)][:_SHOWN_NODES]
    boxes = [(node.op, "new" if node.outputs[0].name in (new or ()) else "node") for node in shown]
    makers = {wire.name: index for index, node in enumerate(shown) for wire in node.outputs}
    read = {wire.name for node in shown for wire in node.inputs}
    edges: list[tuple[int, int, str]] = []
    for index, node in enumerate(shown):
        for wire in node.inputs[:_SHOWN_WIRES]:
            if wire.name not in makers:
                makers[wire.name] = len(boxes)
                boxes.append((wire.name if wire.neighbour in ("input", "weight") else wire.neighbour, "near"))
            edges.append((makers[wire.name], index, str(fact_of(wire))))
        for wire in node.outputs[:_SHOWN_WIRES]:
            if wire.name not in read:
                edges.append((index, len(boxes), str(fact_of(wire))))
                boxes.append((wire.name if wire.neighbour == "output" else wire.neighbour, "near"))
    return _svg(boxes, edges)


def draw_declaration(name: str, declared: str) -> str:
    return _svg([(name, "node"), ("its readers", "near")], [(0, 1, declared)])


def _svg(boxes: list[tuple[str, str]], edges: list[tuple[int, int, str]]) -> str:
    # Each box sits just above its first reader, which keeps edges short.
    heights = [0] * len(boxes)
    for _ in boxes:
        for source, target, _label in edges:
            heights[source] = min(max(heights[source], heights[target] + 1), len(boxes))
    top = max(heights, default=0)
    rows = [[index for index, height in enumerate(heights) if height == top - row] for row in range(top + 1)]
    width = _COLUMN * max(map(len, rows))
    places: dict[int, tuple[float, int]] = {}
    for row, members in reversed(list(enumerate(rows))):
        members.sort(key=lambda box: next((n for n, edge in enumerate(edges) if edge[0] == box), 0))
        for column, box in enumerate(members):
            places[box] = width / 2 + (column - (len(members) - 1) / 2) * _COLUMN, 2 + row * _ROW
    parts = []
    for source, target, _label in edges:
        (x, y), (to_x, to_y) = places[source], places[target]
        parts.append(f'<path d="M{x:.0f} {y + _BOX_HEIGHT}v26L{to_x:.0f} {to_y - 6}v6"/>')
    labelled: dict[int, int] = {}
    for source, label in dict.fromkeys((source, label) for source, _, label in edges):
        labelled[source] = labelled.get(source, -1) + 1
        parts.append(
            _text(places[source][0], places[source][1] + _BOX_HEIGHT + 17 + 13 * labelled[source], label, kind="wire")
        )
    for index, (label, kind) in enumerate(boxes):
        x, y = places[index]
        parts.append(
            f'<rect class="{kind}" x="{x - _BOX_WIDTH / 2:.0f}" y="{y}" '
            f'width="{_BOX_WIDTH}" height="{_BOX_HEIGHT}" rx="6"/>'
        )
        parts.append(_text(x, y + 19, label, 19))
    height = top * _ROW + _BOX_HEIGHT + 4
    return f'<svg role="img" viewBox="0 0 {width} {height}" width="{width}">{"".join(parts)}</svg>'

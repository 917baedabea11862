"""What the graph tells of an input of the whole model: the tables that it indexes, and what it is compared with."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field

from ...graph import dtypes
from ...graph.commit import commit_node
from ...graph.region import Region
from ...graph.view import Node, Value
from ...inference.operators import Trait, has_trait
from .roles import Role, role_at

_MOST_VALUES = 400
_FEW_CONSTANTS = 64
_MASKING = 1e4
_PICKS = ("Gather", "GatherElements", "Split", "Tile", "Pad")
_SUMMARIZES = ("ReduceMax", "ReduceMin", "ReduceMean", "Abs", "GlobalAveragePool", "GlobalMaxPool")
_COMPARES = ("Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual")
_KEYS = ("cats_strings", "keys_strings", "cats_int64s", "keys_int64s", "keys_floats")


@dataclass(frozen=True)
class _Path:
    """A value holds `scale * input + offset`. A scale of 0 stands for any other arithmetic on integers."""

    scale: float = 1
    offset: float = 0
    is_summary: bool = False
    """It tells of all elements at once."""

    def source_of(self, number: float) -> float:
        return number if (self.scale, self.offset) == (1, 0) else (number - self.offset) / self.scale


@dataclass
class Uses:
    tables: list[tuple[Role, int]] = field(default_factory=list)
    """Each with the offset that is added to the index."""
    role: Role | None = None
    """As another parameter of an operator."""
    equals: dict[float, None] = field(default_factory=dict)
    thresholds: dict[float, None] = field(default_factory=dict)
    texts: dict[str, None] = field(default_factory=dict)
    is_summarized: bool = False
    """A comparison tells of all its elements at once."""
    is_mask: bool = False
    """It is turned into a huge negative number or none, so it holds 0 and 1."""
    is_signed: bool = True
    decides_a_size: bool = False
    reads_nan: bool = False


def uses_of(start: Value) -> Uses:
    uses, pending = Uses(), [(start, _Path())]
    seen = {start}
    for value, path in pending:
        for node, index in _reads(value):
            _note(uses, node, index, path)
            for result, onward in _followed(node, index, path):
                if result not in seen and len(seen) < _MOST_VALUES:
                    seen.add(result)
                    pending.append((result, onward))
                    uses.is_mask |= _masks(onward)
    return uses


def _reads(value: Value) -> Iterator[tuple[Node, int]]:
    return ((node, index) for node in value.readers for index, read in enumerate(node.inputs) if read is value)


def _masks(path: _Path) -> bool:
    return abs(path.scale) >= _MASKING and (path.offset == -path.scale or (path.offset == 0 and path.scale < 0))


def _note(uses: Uses, node: Node, index: int, path: _Path) -> None:
    if node.is_op(*_COMPARES) and path.scale:
        other = node.inputs[1 - index].constant
        numbers = other.ravel()[:_FEW_CONSTANTS].tolist() if other is not None and other.dtype.kind in "iuf" else []
        (uses.equals if node.op == "Equal" else uses.thresholds).update(dict.fromkeys(map(path.source_of, numbers)))
        uses.is_summarized |= path.is_summary
    elif node.is_op("Cast") and node.attr("to") == dtypes.BOOL and path.scale:
        uses.equals[path.source_of(0)], uses.is_signed = None, False
    elif path == _Path():
        keys = [key for name in _KEYS for key in node.attr(name, ())[:_FEW_CONSTANTS]]
        uses.texts |= {key: None for key in keys if isinstance(key, str) and key.isprintable()}
        uses.equals |= {key: None for key in keys if not isinstance(key, str)}
        uses.reads_nan |= has_trait(node.op, Trait.READS_NAN)
    if not node.bodies and (role := _role(node, index)) is not None:
        _note_role(uses, role, path)
    elif node.is_op("Loop") and index == 0:
        _note_role(uses, Role("count"), path)


def _note_role(uses: Uses, role: Role, path: _Path) -> None:
    if role.kind in ("cast", "divisor"):
        return
    uses.is_signed = False
    uses.decides_a_size |= role.kind in ("count", "scales")
    if role.kind == "index" and path.scale == 1 and not path.is_summary:
        uses.tables.append((role, int(path.offset)))
    elif path == _Path():
        uses.role = uses.role or role


def _role(node: Node, index: int) -> Role | None:
    if node.is_op("OneHot") and index == 0 and (depth := node.integers("depth")):
        return Role("index", (depth[0],))
    facts = {value.name: value.fact for value in (*node.inputs, *node.outputs)}
    if node.function or has_trait(node.op, Trait.ELEMENTWISE):
        return None
    proto = commit_node(node, with_bodies=False)
    return role_at(proto, index, Region([proto], [], {}, facts, node.scope.root.opsets, 0))


def _followed(node: Node, index: int, path: _Path) -> Iterator[tuple[Value, _Path]]:
    if node.function is not None:
        yield from ((port.value, path) for port in node.function.inputs[index : index + 1])
        return
    onward = _after(node, index, path)
    for value in filter(None, node.outputs):
        if onward is not None:
            yield value, onward
        elif value.fact.dtype in dtypes.INTEGERS and not node.is_op("Shape", "Size", "ArgMax", "ArgMin", "TopK"):
            yield value, _Path(0)


def _after(node: Node, index: int, path: _Path) -> _Path | None:
    is_data = index == 0 or node.op == "Concat"
    if is_data and (has_trait(node.op, Trait.MOVES_ELEMENTS) or node.is_op(*_PICKS)):
        return path if node.outputs[0].fact.dtype != dtypes.BOOL else None
    if is_data and node.is_op(*_SUMMARIZES):
        return _Path(path.scale, path.offset, is_summary=True)
    constant = node.inputs[1 - index].constant if node.is_op("Add", "Sub", "Mul", "Div") else None
    if constant is None or constant.size != 1 or not path.scale or not 0 < abs(number := float(constant.item())) < 1e39:
        return None
    scale, offset = path.scale, path.offset
    steps = {
        "Add": (scale, offset + number),
        "Sub": (scale, offset - number) if index == 0 else (-scale, number - offset),
        "Mul": (scale * number, offset * number),
        "Div": (scale / number, offset / number) if index == 0 else (0, 0),
    }
    scale, offset = steps[node.op]
    return _Path(scale, offset, path.is_summary)

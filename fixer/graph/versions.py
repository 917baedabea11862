"""The steps between two versions of an operator that its schemas do not tell. Lowering modules register them."""

from __future__ import annotations

import functools
import importlib
import pkgutil
from collections.abc import Callable
from dataclasses import dataclass
from importlib import metadata
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .edit import Edit
    from .view import Node
    from .writer import Operand

ENTRY_POINTS = "onnx_fixer.lowerings"


@dataclass
class Form:
    """How a node will be written in an older opset. An input may be a new constant."""

    node: Node
    attrs: dict[str, Any]
    inputs: list[Operand]


Up = Callable[["Edit", "Node"], None]
Down = Callable[[Form], None]
_UP: dict[tuple[str, int], Up] = {}
_DOWN: dict[tuple[str, int], Down] = {}


def step_up(operators: str, since: int) -> Callable[[Up], Up]:
    """Register what keeps a node's meaning when it enters the version `since`."""

    def register(step: Up) -> Up:
        _UP.update({(op, since): step for op in operators.split()})
        return step

    return register


def step_down(operators: str, since: int) -> Callable[[Down], Down]:
    """Register how a node is written before the version `since`. The step raises Inapplicable if it cannot be."""

    def register(step: Down) -> Down:
        _DOWN.update({(op, since): step for op in operators.split()})
        return step

    return register


def upward(op: str, since: int) -> Up | None:
    _load()
    return _UP.get((op, since))


def downward(op: str, since: int) -> Down | None:
    _load()
    return _DOWN.get((op, since))


@functools.cache
def _load() -> None:
    for entry in metadata.entry_points(group=ENTRY_POINTS):
        package = importlib.import_module(entry.module)
        for module in pkgutil.walk_packages(getattr(package, "__path__", []), f"{entry.module}."):
            importlib.import_module(module.name)

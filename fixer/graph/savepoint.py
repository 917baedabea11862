"""Puts a view back as it was. Every node and value keeps its identity."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

from ..files.protos import copied
from .view import Model


class Savepoint:
    """`others` are objects whose fields go back too, with the lists, sets and dicts that they hold."""

    def __init__(self, model: Model, others: Iterable[object] = ()) -> None:
        self._model = model
        self._fields = [(each, dict(vars(each))) for each in {id(e): e for e in (*_parts(model), *others)}.values()]
        held = (field for _, fields in self._fields for field in fields.values())
        self._containers = [(each, _contents(each)) for each in held if isinstance(each, list | set | dict)]
        ports = (port for scope in model.scopes() for port in (*scope.inputs, *scope.outputs, *scope.annotations))
        self._declarations = [(port.info, copied(port.info)) for port in ports if port.info is not None]
        self._imports = [(imports, list(map(copied, imports))) for imports in map(model.imports_of, model.roots)]
        self._ir_version = model.proto.ir_version

    def restore(self) -> None:
        for owner, fields in self._fields:
            vars(owner).clear()
            vars(owner).update(fields)
        for container, contents in self._containers:
            _refill(container, contents)
        for info, earlier in self._declarations:
            info.CopyFrom(earlier)
        for imports, entries in self._imports:
            del imports[:]
            imports.extend(entries)
        self._model.proto.ir_version = self._ir_version


def _parts(model: Model) -> Iterator[object]:
    yield model
    for scope in model.scopes():
        ports = (*scope.inputs, *scope.outputs, *scope.annotations)
        yield from (scope, *ports, *scope.weights, *(port.value for port in ports))
        for node in scope:
            yield from (node, *node.inputs, *node.outputs)


def _contents(container: list[Any] | set[Any] | dict[Any, Any]) -> Any:
    return dict(container) if isinstance(container, dict) else list(container)


def _refill(container: list[Any] | set[Any] | dict[Any, Any], contents: Any) -> None:
    """By the plain type's methods: graphsurgeon's lists would tell their neighbours, and a Counter would add."""
    if isinstance(container, list):
        list.__setitem__(container, slice(None), contents)
    elif isinstance(container, dict):
        container.clear()
        dict.update(container, contents)
    else:
        container.clear()
        container.update(contents)

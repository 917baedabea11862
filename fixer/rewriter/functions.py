"""Gives a call its own copy of a function that needs a repair, and merges copies that end up alike."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Collection

from ..graph.build import add_function
from ..graph.commit import commit_scope
from ..graph.view import Model, Node, Scope


class Copies:
    def __init__(self, model: Model) -> None:
        self._model = model
        self._origins: dict[Scope, Scope] = {}
        self._numbers = itertools.count(1)

    def is_shared(self, call: Node) -> bool:
        return self._model.calls[call.function_key] > 1

    def separate(self, call: Node) -> None:
        function = call.function
        assert function is not None
        origin = self._origins.get(function, function)
        proto = commit_scope(function)
        names = (f"{origin.source.name}_{number}" for number in self._numbers)
        proto.name = next(name for name in names if (call.domain, name, call.overload) not in self._model.functions)
        copy = add_function(self._model, proto)
        copy.title, copy.opsets = origin.title, dict(function.opsets)
        for old, new in zip(function.nested(), copy.nested()):
            for old_node, new_node in zip(old, new):
                new_node.read_as = old_node.read_as
        self._origins[copy] = origin
        self._redirect(call, proto.name)

    def separate_all(self, needs_its_own: Callable[[Node], bool]) -> bool:
        """Give each call its own copy of the functions that hold such a node. Whether any was copied."""

        def holds(function: Scope | None) -> bool:
            nodes = function.nested_nodes() if function else ()
            return any(needs_its_own(node) or holds(node.function) for node in nodes)

        count = len(self._origins)
        for root in self._model.roots:
            for call in [node for node in root.nested_nodes() if node.function]:
                if self.is_shared(call) and holds(call.function):
                    self.separate(call)
        return count != len(self._origins)

    def drop_uncalled(self, called_before: Collection[Scope]) -> None:
        """Remove the functions whose last call was inlined."""
        model = self._model
        while gone := [
            (key, function)
            for key, function in model.functions.items()
            if not model.calls[key] and (function in called_before or function in self._origins)
        ]:
            for key, function in gone:
                del model.functions[key]
                if function in model.function_scopes:
                    model.function_scopes.remove(function)
                    model.calls.subtract(node.function_key for node in function.nested_nodes())

    def merge(self) -> None:
        """Merging inner functions can make the outer ones alike, so this goes on until nothing merges."""
        model = self._model
        while self._origins:
            kept: dict[tuple[Scope, bytes], Scope] = {}
            merged: dict[Scope, Scope] = {}
            for function in model.function_scopes:
                proto = commit_scope(function)
                proto.name = ""
                first = kept.setdefault((self._origins.get(function, function), proto.SerializeToString()), function)
                if first is not function:
                    merged[function] = first
            if not merged:
                return
            for node in model.nodes():
                if node.function in merged:
                    self._redirect(node, merged[node.function].source.name)
            self.drop_uncalled(merged)

    def _redirect(self, call: Node, name: str) -> None:
        self._model.calls[call.function_key] -= 1
        call.op = name
        self._model.calls[call.function_key] += 1

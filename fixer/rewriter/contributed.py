"""Operators that a runtime defines beyond the spec, as inference needs to know them."""

from __future__ import annotations

from functools import cached_property

from ..graph.view import Node
from ..options import Options
from ..runtimes import targets
from ..runtimes.installed import Runtimes
from ..runtimes.worker import RunError


class Contributed:
    def __init__(self, options: Options, runtimes: Runtimes) -> None:
        self._runtime = runtimes.baseline
        known = [() if name == targets.SPEC else targets.named(name).operators for name in options.targets]
        self.operators = frozenset(known[0]).intersection(*known) if known else frozenset()
        """Those of the default domain that every target has."""

    @cached_property
    def _variables(self) -> dict[tuple[str, str], list[list[str]]]:
        try:
            return self._runtime.target.type_variables(self._runtime) if self._runtime.is_installed else {}
        except RunError:
            return {}

    def output_types(self, node: Node) -> tuple[int, ...]:
        """The type of each output that shares its type variable with a given input, and 0 for the others."""
        inputs, outputs = self._variables.get((node.domain, node.op), ((), ()))
        bound = {variable: value.fact.dtype for variable, value in zip(inputs, node.inputs) if value}
        return tuple(0 if "(" in variable else bound.get(variable, 0) for variable in outputs)

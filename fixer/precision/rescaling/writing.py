"""Applies a plan: constants are stored scaled, and a Mul stands wherever a value changes its exponent."""

from __future__ import annotations

import math
from functools import partial

import numpy as np

from ...graph import dtypes
from ...graph.dtypes import Array
from ...graph.edit import Edit
from ...graph.view import Node, Scope, Value
from . import degrees
from .planning import Plan
from .windows import stored

# A factor must itself be a float16.
_LARGEST_STEP = 14
_NO_BOUND = 1e30


class Writer:
    def __init__(self, scope: Scope, plan: Plan, edit: Edit) -> None:
        self._scope, self._plan, self._edit = scope, plan, edit
        self._held: dict[Value, dict[int, Value]] = {}
        """For each of the model's values, what holds it at each exponent."""

    def write(self) -> None:
        for node in list(self._scope):
            self._write_node(node)
        self._edit.changes_facts = True

    def _write_node(self, node: Node) -> None:
        edit, wanted = self._edit, self._plan.operands.get(node, {})
        for index, exponent in wanted.items():
            if exponent and (array := stored(node.inputs[index])) is not None:
                edit.set_constant(node, index, _scaled(array, exponent))
            elif exponent:
                edit.set_input(node, index, self._at(node.inputs[index], exponent, node))
        first = wanted.get(0, 0)
        if node.op in degrees.NORMS and first:
            edit.set_attr(node, "epsilon", math.ldexp(node.attr("epsilon"), 2 * first))
        for index, value in enumerate(node.outputs):
            if value in self._plan.results or node in self._plan.floors or (node.is_op("Log") and first):
                # The name stays with the true value. That goes again unless something reads it.
                edit.change_output(node, index, partial(self._true_value, node, first, value))
                edit.release(value)

    def _true_value(self, node: Node, of_operand: int, original: Value, result: Value) -> Value:
        if node.is_op("Log") and of_operand:
            result = self._edit.add("Sub", result, self._number(of_operand * math.log(2)))
        if node in self._plan.floors:
            result = self._guarded(node, of_operand, result)
        if exponent := self._plan.results.get(original, 0):
            self._held[original] = {exponent: result}
        return self._times(result, -exponent)

    def _guarded(self, node: Node, exponent: int, result: Value) -> Value:
        """Where the operand is its floor, the result is put in. The device rounds both alike, even to 0."""
        edit, floor = self._edit, self._plan.floors[node]
        scaled = math.ldexp(floor, exponent)
        above = edit.add("Sub", node.inputs[0], self._number(scaled))
        is_off_the_floor = edit.add("Greater", edit.add("Abs", above), self._number(0))
        # The sum passes a NaN on.
        at_the_floor = edit.add("Add", above, self._number(math.log(floor) if node.op == "Log" else math.sqrt(scaled)))
        return edit.add("Where", is_off_the_floor, result, at_the_floor)

    def _at(self, value: Value, exponent: int, reader: Node) -> Value:
        held = self._held.setdefault(value, {0: value})
        if exponent not in held:
            own, source = next(iter(held.items()))
            self._edit.before(reader)
            held[exponent] = self._times(source, exponent - own)
        return held[exponent]

    def _times(self, value: Value, exponent: int) -> Value:
        while exponent:
            step = max(min(exponent, _LARGEST_STEP), -_LARGEST_STEP)
            value = self._edit.add("Mul", value, self._number(2.0**step))
            exponent -= step
        return value

    def _number(self, number: float) -> Value:
        return self._edit.constant(number, dtypes.FLOAT)


def _scaled(array: Array, exponent: int) -> Array:
    """A huge number stands for "no bound" or for a mask, and must not become infinite."""
    with np.errstate(over="ignore"):
        return np.asarray(np.where(np.abs(array) >= _NO_BOUND, array, np.ldexp(array, exponent)), array.dtype)

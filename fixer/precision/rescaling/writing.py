"""Applies a plan: constants are stored scaled, and a Mul stands wherever a value changes its exponent."""

from __future__ import annotations

import math
from functools import partial

import numpy as np

from ...graph import dtypes
from ...graph.dtypes import Array
from ...graph.edit import Edit
from ...graph.view import Node, Scope, Value
from ...verify.floors import floor_of, is_guarded
from . import degrees
from .planning import Plan
from .windows import stored

# A factor must itself be a float16.
_LARGEST_STEP = 14
_NO_BOUND = 1e30
# Below this a float16 has too few digits for its logarithm.
_COARSE = 2.0**-20
_WHERE_FROM = 9


class Writer:
    def __init__(self, scope: Scope, plan: Plan, edit: Edit) -> None:
        self._scope, self._plan, self._edit = scope, plan, edit
        self._held: dict[Value, dict[int, Value]] = {}
        """For each of the model's values, what holds it at each exponent."""

    def write(self) -> None:
        nodes, plan = list(self._scope), self._plan
        floors = {node: floor for node in nodes if node.is_op("Log") and (floor := coarse_floor(node, plan))}
        for node in nodes:
            self._write_node(node, floors.get(node))
        self._edit.changes_facts = True

    def _write_node(self, node: Node, floor: float | None) -> None:
        edit, wanted = self._edit, self._plan.operands.get(node, {})
        for index, exponent in wanted.items():
            if exponent and (array := stored(node.inputs[index])) is not None:
                edit.set_constant(node, index, _scaled(array, exponent))
            elif exponent:
                edit.set_input(node, index, self._at(node.inputs[index], exponent, node))
        first = wanted.get(0, 0)
        if node.op in degrees.NORMS and first:
            edit.set_attr(node, "epsilon", math.ldexp(node.attr("epsilon"), 2 * first))
        if node.is_op("Log") and (first or floor):
            edit.change_output(node, 0, partial(self._plain_logarithm, node.inputs[0], first, floor))
        for index, value in enumerate(node.outputs):
            if value in self._plan.results:
                # The name stays with the true value. That goes again unless something reads it.
                edit.change_output(node, index, partial(self._restored, value))
                edit.release(value)

    def _restored(self, original: Value, scaled: Value) -> Value:
        exponent = self._plan.results[original]
        scaled.fact = original.fact
        self._held[original] = {exponent: scaled}
        return self._times(scaled, -exponent)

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

    def _plain_logarithm(self, operand: Value, exponent: int, floor: float | None, logarithm: Value) -> Value:
        edit = self._edit
        if exponent:
            logarithm = edit.add("Sub", logarithm, self._number(exponent * math.log(2)))
        if floor is None:
            return logarithm
        # The device rounds both sides alike, even to 0.
        above = edit.add("Sub", operand, self._number(math.ldexp(floor, exponent)))
        is_off_the_floor = edit.add("Greater", edit.add("Abs", above), self._number(0))
        # The sum passes a NaN on.
        return edit.add("Where", is_off_the_floor, logarithm, edit.add("Add", above, self._number(math.log(floor))))


def coarse_floor(log: Node, plan: Plan) -> float | None:
    """The constant that keeps the operand from 0, where no exponent brings it into range."""
    source = log.inputs[0].producer
    floor = floor_of(source) if source else None
    if source is None or floor is None or log.opset < _WHERE_FROM:
        return None
    is_coarse = math.ldexp(floor, plan.operands.get(log, {}).get(0, 0)) < _COARSE
    return floor if is_coarse and not is_guarded(log) else None


def _scaled(array: Array, exponent: int) -> Array:
    """A huge number stands for "no bound" or for a mask, and must not become infinite."""
    with np.errstate(over="ignore"):
        return np.asarray(np.where(np.abs(array) >= _NO_BOUND, array, np.ldexp(array, exponent)), array.dtype)

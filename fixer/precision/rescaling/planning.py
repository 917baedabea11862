"""Chooses, node by node, the power of two that each value is held at."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

from ...graph import dtypes
from ...graph.view import Node, Scope, Value
from ...retyping.places import is_of
from ...verify.floors import floor_of, is_guarded
from . import degrees
from .degrees import Factor, Homogeneity
from .windows import BOUNDED_BY_OPERANDS, Window, Windows

# Below this a float16 has too few digits for its logarithm.
_COARSE = 2.0**-20
_WHERE_FROM = 9


@dataclass
class Plan:
    """All that it leaves out has the exponent 0."""

    results: dict[Value, int] = field(default_factory=dict)
    operands: dict[Node, dict[int, int]] = field(default_factory=dict)
    """By the index of an input, the exponent at which the node reads it."""
    causes: dict[Value, Window] = field(default_factory=dict)
    """The values that do not fit as they are."""
    floors: dict[Node, float] = field(default_factory=dict)
    """For a Log or a root, the constant that keeps its operand from 0, where no exponent brings that into range."""
    loses_faint_values: bool = False
    """Something is scaled down whose small elements matter."""


@dataclass
class _Choice:
    factor: Factor
    exponent: int
    highest: float
    is_stored: bool
    """Its operands are constants, which take another exponent at no cost in a run."""
    lowest: float


def planned(scope: Scope, windows: Windows) -> Plan:
    plan = Plan()
    for node in scope:
        if (homogeneity := degrees.of(node)) is not None:
            _plan_node(node, homogeneity, windows, plan)
        if node.is_op("Log", "Sqrt") and (floor := _coarse_floor(node, windows, plan)):
            plan.floors[node] = floor
    plan.loses_faint_values = any(power < 0 and windows.may_fade(value, power) for value, power in plan.results.items())
    return plan


def _coarse_floor(node: Node, windows: Windows, plan: Plan) -> float | None:
    operand = node.inputs[0]
    floor = floor_of(operand.producer) if operand.producer else None
    if floor is None or not is_of(operand, dtypes.FLOAT) or node.opset < _WHERE_FROM or is_guarded(node):
        return None
    # Most roots with an epsilon never come near it.
    is_reached = node.op == "Log" or 0 < windows.of(operand).least <= 2 * floor
    return floor if is_reached and math.ldexp(floor, plan.operands.get(node, {}).get(0, 0)) < _COARSE else None


def _plan_node(node: Node, homogeneity: Homogeneity, windows: Windows, plan: Plan) -> None:
    choices = [_as_it_comes(node, factor, windows, plan) for factor in homogeneity.factors]
    results = [value for value in node.outputs if is_of(value, dtypes.FLOAT)]
    if results and any(choice.factor.degree for choice in choices):
        window = windows.of(max(results, key=lambda value: windows.of(value).peak))
        if 0 not in window:
            plan.causes[results[0]] = window
        _steer(choices, window)
    exponent = _result(choices)
    wanted = {index: choice.exponent for choice in choices for index in choice.factor.operands}
    wanted |= dict.fromkeys(homogeneity.terms, exponent)
    if any(wanted.values()):
        plan.operands[node] = wanted
    plan.results |= dict.fromkeys(results if exponent else (), exponent)


def _as_it_comes(node: Node, factor: Factor, windows: Windows, plan: Plan) -> _Choice:
    """The exponent that its operands have already, as far as all of them can take it."""
    values = [node.inputs[index] for index in factor.operands]
    computed = [value for value in values if value.stored_tensor is None]
    # A bound may lie past the range, where it holds nothing back.
    limiting = computed if computed and node.op in BOUNDED_BY_OPERANDS else values
    own = [windows.of(value) for value in limiting]
    highest = min(windows.highest_for_squares(node), *(window.high for window in own))
    exponent = min((plan.results.get(value, 0) for value in computed), key=abs, default=own[0].best)
    # What came as it is has been seen to fit, or is an input.
    if exponent > highest and (exponent or len(values) > 1 or highest < own[0].high):
        exponent = int(highest)
    if exponent and not any(value in plan.results for value in values):
        plan.causes.setdefault(values[0], own[0])
    lowest = max(window.low for window in own)
    return _Choice(factor, _rootable(exponent, factor), highest, not computed, lowest)


def _rootable(exponent: float, factor: Factor) -> int:
    """The next one below whose power is whole."""
    step = factor.degree.denominator
    return math.floor(exponent / step) * step


def _result(choices: Sequence[_Choice]) -> int:
    return int(sum(choice.factor.degree * choice.exponent for choice in choices))


def _steer(choices: Sequence[_Choice], window: Window) -> None:
    """Bring the result into its window: by constants first, and back to the exponent 0 where those are enough."""
    for choice in (choice for choice in choices if choice.is_stored and choice.factor.degree):
        _move(choice, window.best - _result(choices), lowest=choice.lowest)
    for choice in (choice for choice in choices if not choice.is_stored and choice.factor.degree):
        if _result(choices) not in window:
            _move(choice, window.best - _result(choices), lowest=-math.inf)


def _move(choice: _Choice, by: int, *, lowest: float) -> None:
    """`by` is the change of the result. Where it cannot be met exactly, the result stays below."""
    degree = choice.factor.degree
    steps = math.floor(by / degree) if degree > 0 else math.ceil(by / degree)
    wished = min(max(choice.exponent + steps, min(lowest, choice.exponent)), max(choice.highest, choice.exponent))
    choice.exponent = _rootable(wished, choice.factor)

"""For each value, the powers of two that would keep it within float16."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from ...graph import dtypes
from ...graph.dtypes import Array
from ...graph.view import Node, Scope, Value
from ...running.samples import Values
from . import degrees
from .measuring import Measured

# All are powers of two. Float16 ends just below 16, and loses digits below -14.
_OVERFLOWS, HIGHEST, _ROOMY, _LOWEST_NORMAL = 16, 14, 12, -14
_LOWEST_PEAK, _USUAL_PEAK = -12, -4
# How far below the largest element of a tensor a logarithm, and a root or a quotient, still reads the others.
_DEPTH_OF_A_LOG, _DEPTH_OF_A_QUOTIENT = 2.0**-24, 2.0**-12
# A value that was computed is taken for a mask only where no real overflow gets.
_MASK, _COMPUTED_MASK = 1e9, 1e30
# No real input lines up with the weights of layer after layer.
_MOST_GAIN = 2.0**9
BOUNDED_BY_OPERANDS = ("Clip", "Min", "Max")


@dataclass(frozen=True)
class Window:
    """The value may stay at 2 to any power from `low` to `high`, and otherwise goes to `best`."""

    low: float = -math.inf
    high: float = math.inf
    best: int = 0
    peak: float = 0.0
    least: float = 0.0
    """The smallest magnitude that matters."""

    def __contains__(self, exponent: int) -> bool:
        return self.low <= exponent <= self.high


_FIXED = Window(0, 0)


class Windows:
    def __init__(self, scope: Scope, measured: Measured) -> None:
        self._measured, self._masked, self._gains = measured, _masked(scope), _gains(scope, measured)
        self._least: dict[Value, float] = {}
        """For what is magnified later, the smallest magnitude that must keep its digits."""
        self._before_a_log: set[Value] = set()
        for node in reversed(list(scope)):
            self._pass_back(node)

    def of(self, value: Value) -> Window:
        if (array := stored(value)) is not None:
            if array[np.isfinite(array)].min(initial=0) <= -_MASK:
                # To bring a mask into range would wipe out the scores that it is added to.
                return _FIXED
            sizes = np.abs(array[np.isfinite(array)])
            peak = float(sizes.max(initial=0))
            return _window(peak, peak, _LOWEST_PEAK, _USUAL_PEAK, _ROOMY)
        seen = self._measured.seen(value)
        if value in self._masked or not seen or any(span.low <= -_COMPUTED_MASK for span in seen):
            return _FIXED
        peak = self._measured.peak(value)
        # Scaling up must not make a value overflow that would have fitted as it was.
        rise = max(_OVERFLOWS - _bits(peak * self._gains.get(value, 1)), 0) if peak else math.inf
        if value in self._least:
            # A logarithm shows what lies far below the peak, so less room is left above.
            room = HIGHEST if value in self._before_a_log else _ROOMY
            return _window(peak, self._least[value], _LOWEST_NORMAL, _LOWEST_NORMAL, room, rise)
        runs = zip(self._measured.samples, self._measured.spans)
        loud = (spans.get(value) for sample, spans in runs if not sample.is_silent)
        faintest = min((span.magnitude for span in loud if span and span.magnitude), default=0.0)
        return _window(peak, faintest, _LOWEST_PEAK, _USUAL_PEAK, _ROOMY, rise)

    def highest_for_squares(self, node: Node) -> float:
        """The highest exponent of the operand at which a sum of squares inside the node still fits."""
        if node.op == "ReduceL2":
            norm = self._measured.peak(node.outputs[0])
        elif node.op == "LpNormalization":
            length = (node.inputs[0].fact.shape or (1,))[node.attr("axis")]
            norm = self._measured.peak(node.inputs[0]) * math.sqrt(length if isinstance(length, int) else 1)
        else:
            return math.inf
        return HIGHEST // 2 - _bits(norm) if norm else math.inf

    def may_fade(self, value: Value, exponent: int) -> bool:
        """Whether a logarithm, a root or a quotient brings out its small elements, and no floor keeps their digits."""
        runs = zip(self._measured.samples, self._measured.spans)
        floors = [spans[value].low for sample, spans in runs if sample.values is Values.ZEROS and value in spans]
        return value in self._least and math.ldexp(min(floors, default=0), exponent) < 2.0**_LOWEST_NORMAL

    def _pass_back(self, node: Node) -> None:
        homogeneity = degrees.of(node)
        if homogeneity is None:
            return
        result = node.outputs[0]
        for factor in homogeneity.factors:
            for operand in (node.inputs[index] for index in factor.operands):
                is_magnified = node.op == "Log" or factor.degree < 0 or 0 < factor.degree < 1
                if is_magnified:
                    self._keep(operand, self._smallest_read(operand, node), is_before_a_log=node.op == "Log")
                # A sum of positive numbers is only as exact as they are.
                is_positive = all(span.low >= 0 for span in self._measured.seen(operand))
                if result in self._least and is_positive and factor.degree > 0 and self._measured.peak(result):
                    depth = (self._least[result] / self._measured.peak(result)) ** (1 / float(factor.degree))
                    self._keep(
                        operand, depth * self._measured.peak(operand), is_before_a_log=result in self._before_a_log
                    )

    def _smallest_read(self, value: Value, reader: Node) -> float:
        depth = _DEPTH_OF_A_LOG if reader.op == "Log" else _DEPTH_OF_A_QUOTIENT
        return min(
            (max(span.low, depth * span.magnitude) for span in self._measured.seen(value) if span.magnitude), default=0
        )

    def _keep(self, value: Value, least: float, *, is_before_a_log: bool) -> None:
        if least:
            self._least[value] = min(self._least.get(value, least), least)
        if is_before_a_log:
            self._before_a_log.add(value)


def stored(value: Value) -> Array | None:
    tensor = value.stored_tensor
    return None if tensor is None else value.scope.model.read_array(tensor)


def _bits(magnitude: float) -> int:
    return math.ceil(math.log2(magnitude))


def _window(peak: float, least: float, lowest: int, wished: int, room: int, rise: float = math.inf) -> Window:
    """`least` should reach 2 to the power `lowest`, or else is taken to `wished`, as far as `room` allows the peak.

    No exponent is above `rise`.
    """
    if not peak:
        return Window()
    high, roomy = min(HIGHEST - _bits(peak), rise), int(min(room - _bits(peak), rise))
    low, enough = (
        min(bound - math.floor(math.log2(least)), roomy) if least else -math.inf for bound in (lowest, wished)
    )
    best = 0 if low <= 0 <= high else int(enough) if low > 0 else roomy
    return Window(low, high, best, peak, least)


def _gains(scope: Scope, measured: Measured) -> dict[Value, float]:
    """How many times as large as measured a value gets on an input that lines up with the weights."""
    gains: dict[Value, float] = {}
    for node in scope:
        if (homogeneity := degrees.of(node)) is None:
            continue
        gain, peak = 1.0, measured.peak(node.outputs[0])
        for factor in (factor for factor in homogeneity.factors if factor.degree > 0):
            gain *= max(gains.get(node.inputs[index], 1) for index in factor.operands) ** float(factor.degree)
        if peak and node.is_op("MatMul", "Gemm", "Conv"):
            gain = max(gain * measured.peak(node.inputs[0]) * _largest_sum(node) / peak, gain)
        gains |= dict.fromkeys(node.outputs, min(gain, _MOST_GAIN))
    return gains


def _largest_sum(product: Node) -> float:
    """Of the magnitudes of the weights that meet in one result. 0 where they are computed."""
    weights = stored(product.inputs[1])
    if weights is None or not weights.size:
        return 0.0
    is_by_rows = product.op == "Conv" or product.attrs.get("transB")
    axes = tuple(range(1, weights.ndim)) if is_by_rows else max(weights.ndim - 2, 0)
    return float(np.abs(weights).sum(axes).max())


def _masked(scope: Scope) -> set[Value]:
    """What holds a huge constant that only leaves elements out. A device may well stop it at the end of its range."""
    masked: set[Value] = set()
    for node in scope:
        if degrees.of(node) is None:
            continue
        small = (value for value in node.inputs if value.fact.dtype == dtypes.FLOAT and value not in masked)
        arrays = () if node.op in BOUNDED_BY_OPERANDS else (value.constant for value in small)
        has_a_mask = any(array is not None and array.size and array.min() <= -_MASK for array in arrays)
        if has_a_mask or not masked.isdisjoint(node.inputs):
            masked.update(node.outputs)
    return masked

"""Estimates what nodes cost, from their shapes at sizes that real inputs have."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from ..graph import dtypes
from ..graph.facts import FED
from ..graph.region import Region
from ..graph.view import Node, Value
from ..running.candidate import Candidate, fed_values
from ..running.samples import Sample
from ..runtimes.runtime import Runtime
from ..sizes import algebra

_SECONDS_FOR_A_DYNAMIC_MODEL = 20
_USUAL_SIZE, _LARGER_SIZE = 256, 4096
_PRODUCTS = ("MatMul", "Gemm", "Einsum", "Conv", "ConvTranspose")
_FREE = ("Constant", "Reshape", "Squeeze", "Unsqueeze", "Identity", "Shape")
# A node takes about as long to start as this many elements take to compute.
_OVERHEAD = 2000


@dataclass(frozen=True)
class Estimate:
    work: float
    growth: float
    """By how much its largest tensor grows from usual sizes to larger ones."""
    largest: Value | None

    def outgrows(self, other: Estimate) -> bool:
        return self.growth > 4 * other.growth


def estimate(nodes: Sequence[Node]) -> Estimate:
    values = [value for node in nodes for value in (*node.inputs, *node.outputs) if value]
    largest = max(values, key=lambda value: _elements(value, _LARGER_SIZE), default=None)
    growth = _elements(largest, _LARGER_SIZE) / max(_elements(largest, _USUAL_SIZE), 1) if largest else 1
    return Estimate(sum(_work(node) for node in nodes if node.op not in _FREE), growth, largest)


def _work(node: Node) -> float:
    moved = sum(_elements(value, _USUAL_SIZE) for value in (*node.inputs, *node.outputs) if value)
    if node.op in _PRODUCTS:
        # Each element of the result is a sum over an axis that it lacks.
        moved = max(
            moved, math.sqrt(math.prod(_elements(v, _USUAL_SIZE) for v in (*node.inputs[:2], node.outputs[0]))) / 16
        )
    return _OVERHEAD + moved


def _elements(value: Value, size: int) -> float:
    count = 1.0
    for dim in value.fact.shape or ():
        found = algebra.evaluate(dim, dict.fromkeys(algebra.symbols_in(dim), size))
        count *= size if found is None else max(found, 1)
    return count


def seconds_to_emulate(region: Region, runtime: Runtime, sample: Sample | None) -> float:
    """About what one run takes. It is 0 but for a slow emulator."""
    each = runtime.target.seconds_per_element(runtime)
    if not each or sample is None:
        return 0.0
    computed = (name for node in region.nodes if node.op_type not in _FREE for name in node.output)
    facts = [fact for fact in map(region.fact, computed) if fact.marks & FED]
    # A recurrent node reads its weights again at each step.
    recurrent = (node for node in region.nodes if node.op_type.endswith(("RNN", "GRU", "LSTM")))
    steps = [
        (region.fact(node.input[0]).shape or (1,))[:1] + (region.fact(node.input[2]).shape or ()) for node in recurrent
    ]
    shapes = [*(fact.shape or () for fact in facts), *steps]
    return each * sum(math.prod(algebra.evaluate(dim, sample.sizes) or 1 for dim in shape) for shape in shapes)


def has_doubles(nodes: Iterable[Node]) -> bool:
    return any(value.fact.dtype == dtypes.DOUBLE for node in nodes for value in (*node.inputs, *node.outputs))


def has_searched_enough(candidate: Candidate, runtime: Runtime) -> bool:
    """Whether a slow converter has had its time on a dynamic model, which it most likely takes at fixed sizes.

    That is estimated and not measured, so a verdict is the same on every machine.
    """
    seconds = candidate.executor.nodes_loaded[runtime] * runtime.target.seconds_per_node
    is_dynamic = any(value.fact.static_shape is None for value in fed_values(candidate.outcome))
    return is_dynamic and seconds > _SECONDS_FOR_A_DYNAMIC_MODEL and candidate.options.time_limit is None

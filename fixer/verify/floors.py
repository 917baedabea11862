"""Finds, from the file alone, a small constant that float16 turns into 0 where it guards a logarithm or a quotient."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from ..graph import dtypes
from ..graph.facts import FED
from ..graph.view import Node, Value
from ..inference.operators import Trait, has_trait
from ..inference.upstream import upstream
from ..judge.claims import runs_in
from ..judge.evidence import Evidence, Seen
from ..running.candidate import Candidate, fed_values
from ..runtimes.runtime import Runtime

# Half of the smallest float16. Anything below it rounds to 0.
_VANISHES = 2.0**-25
_MOST_STEPS = 4


def lost_floors(candidate: Candidate, runtime: Runtime) -> Iterator[Evidence]:
    """Stated ranges were tried on the device, and then the runs decide. A quotient's floor is mostly an epsilon."""
    options, is_given = candidate.options, any(sample.given for sample in candidate.samples)
    is_stated = is_given or all(value.name in options.ranges for value in fed_values(candidate.outcome))
    said: set[Seen] = set()
    for node in candidate.model.nodes():
        floor = floor_of(node)
        if floor is None or floor >= _VANISHES:
            continue
        reader = _magnifier(node.outputs[0], _MOST_STEPS)
        if reader is None or is_guarded(reader):
            continue
        seen = Seen.FLOOR_VANISHES if reader.op == "Log" and not is_stated else Seen.REMARK
        if seen not in said:
            said.add(seen)
            message = (
                f"its floor of {floor:.3g} is 0 in float16, so in {runtime} {reader.op} {reader.label!r} may get 0"
            )
            advice = "export it with a floor of 1e-7 or more, or state with --range what the inputs hold"
            if seen is Seen.REMARK:
                advice = "the inputs that were tried stayed within the tolerance or the metric"
            yield Evidence(runs_in(runtime.name), seen, message, runtime.target.refusal, advice, node.place)


def floor_of(node: Node) -> float | None:
    """The one positive number that the node adds to its data, or holds it above."""
    if not node.is_op("Add", "Sum", "Max", "Clip") or not node.outputs[0].fact.marks & FED:
        return None
    if node.outputs[0].fact.dtype not in (dtypes.FLOAT, dtypes.DOUBLE):
        return None
    operands = node.inputs[1:2] if node.op == "Clip" else node.inputs
    floors = [value.constant for value in operands if value and value.constant is not None]
    floors += [np.asarray(node.attrs["min"])] if isinstance(node.attrs.get("min"), float) else []
    return next((float(each.max()) for each in floors if each.size and 0 < each.min() == each.max()), None)


def is_guarded(magnifier: Node) -> bool:
    """Whether a Where takes another number in the place of its result, perhaps after a shift."""
    readers = magnifier.outputs[0].readers
    if len(readers) == 1 and readers[0].is_op("Sub"):
        readers = readers[0].outputs[0].readers
    if not magnifier.is_op("Log", "Sqrt") or len(readers) != 1 or not readers[0].is_op("Where"):
        return False
    tests = upstream(readers[0].inputs[:1], lambda value: value is not magnifier.inputs[0], set(), _MOST_STEPS * 2)
    return any(magnifier.inputs[0] in node.inputs for node in tests)


def _magnifier(value: Value, steps: int) -> Node | None:
    for node in value.readers:
        if node.is_op("Log", "Reciprocal") or (node.is_op("Div") and node.inputs[1] is value):
            return node
        passes_zero = has_trait(node.op, Trait.MOVES_ELEMENTS) or node.is_op("Sqrt", "Mul", "Div", "Pow", "Min", "Abs")
        if passes_zero and steps and (found := _magnifier(node.outputs[0], steps - 1)):
            return found
    return None

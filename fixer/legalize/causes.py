"""Says where wrong values start, which may be far before the node at which they show."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..graph.facts import FED, Range
from ..graph.view import Node, Value
from ..judge import wording
from ..judge.compare import holds_a_mask
from ..judge.failures import Failure
from ..running import magnitudes
from ..running.candidate import Candidate
from ..running.executor import in_parts
from ..running.samples import Sample
from ..running.sides import Side
from ..running.simulation import LARGEST, Simulation
from ..runtimes.complaints import FailureKind
from ..runtimes.runtime import Runtime
from .narrowing import Culprit

_SMALLEST_NORMAL, _MASK = 2.0**-14, 1e9
_MAGNIFIERS = ("Log", "Sqrt", "Reciprocal", "Div", "Pow")


@dataclass(frozen=True)
class Cause:
    node: Node
    text: str


def of_wrong_values(candidate: Candidate, runtime: Runtime, failure: Failure, culprit: Culprit) -> Cause | None:
    sample = failure.sample
    if culprit.failure.kind is not FailureKind.WRONG_VALUES or sample is None:
        return None
    if not candidate.region.facts.keys() >= set(culprit.results):
        return None
    before = candidate.region.part(culprit.results)
    values = {value.name: value for value in candidate.model.main.definitions()}
    (spans,) = magnitudes.spans(candidate.executor, before, [sample.feeds])
    is_half = runtime.target.computes_in_float16
    if is_half and (cause := next(_out_of_range(culprit, spans, values), None)):
        return cause
    if culprit.is_drift:
        subject = Simulation.of(candidate) if is_half else runtime
        return _steepest_growth(Side(candidate.executor, subject, before, optimize=True), sample, spans, values)
    node = culprit.nodes[-1]
    if culprit.failure.mismatch is None or not culprit.failure.mismatch.is_about_values:
        return None
    held = [f"{value.name!r} {_held(spans[value.name])}" for value in node.inputs if value.name in spans]
    return Cause(node, f"there {' and '.join(held[:2])}") if held else None


def _held(span: Range) -> str:
    return f"is {span.low:.3g}" if span.low == span.high else f"runs from {span.low:.3g} to {span.high:.3g}"


def _out_of_range(culprit: Culprit, spans: Mapping[str, Range], values: Mapping[str, Value]) -> Iterator[Cause]:
    """Among the values that the failing part reads or computes."""
    for name in dict.fromkeys(value.name for node in culprit.nodes for value in (*node.inputs, *node.outputs)):
        if name not in spans:
            continue
        span, value = spans[name], values[name]
        node = value.producer or value.readers[0]
        is_magnified = any(reader.is_op(*_MAGNIFIERS) and value in reader.inputs[-1:] for reader in value.readers)
        least = span.low if is_magnified and span.low > 0 else span.magnitude
        if span.high > LARGEST or -_MASK < span.low < -LARGEST:
            yield Cause(node, f"the cause is that {name!r} {wording.of_overflow(span.magnitude)}")
        elif 0 < least < _SMALLEST_NORMAL:
            yield Cause(node, f"the cause is that {name!r} {wording.of_underflow(least)}")


def _steepest_growth(
    subject: Side, sample: Sample, spans: Mapping[str, Range], values: Mapping[str, Value]
) -> Cause | None:
    """The node whose result is further off than its operands by the most."""
    region, executor = subject.region, subject.executor
    computed = [name for name in spans if region.fact(name).marks & FED and name not in region.inputs]
    errors: dict[str, float] = {}
    for names in in_parts(region, computed, sample.sizes):
        (got,) = subject.values(names, [sample.feeds])
        errors |= _relative_errors(got or {}, executor.inner_values(region, names, sample.feeds) or {})
    growths = []
    for name, error in errors.items():
        node = values[name].producer
        assert node is not None
        growths.append((error, max(errors.get(value.name, 0.0) for value in node.inputs), name, node))
    if not growths:
        return None
    error, earlier, name, node = max(growths, key=lambda growth: growth[0] - growth[1])
    growth = f"from {wording.of_error(earlier)} to {wording.of_error(error)}"
    return Cause(node, f"rounding errors grow most at this node, {growth}, where {name!r} {_held(spans[name])}")


def _relative_errors(got: Mapping[str, Any], wanted: Mapping[str, Any]) -> dict[str, float]:
    errors = {}
    for name, array in wanted.items():
        norm = float(np.linalg.norm(array))
        if norm and not holds_a_mask(array) and name in got and got[name].shape == array.shape:
            errors[name] = float(np.nan_to_num(np.linalg.norm(got[name] - array) / norm, nan=1.0))
    return errors

"""What a result is held against. The policy is:

1. The runtime is the baseline target's. If it is absent, does not run the model, or is shown to miscompute one of its
   nodes, `onnx.reference` stands in. `legalize/probing.py` tests for the last once, before anything is compared.
2. The version is the original, at the sizes where the repairs keep its results. Otherwise it is the repaired model.
3. Where neither runs, another target is held against the result itself in the baseline's runtime.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from ..graph.facts import RANDOM
from ..graph.view import Value
from ..legalize import retyping
from ..results import Comparison
from ..runtimes.runtime import Runtime
from ..sizes import algebra
from . import compare, noise, tasks, ties
from .candidate import Candidate
from .compare import ANY, Difference, Mismatch, Tolerance
from .executor import Version
from .inputs import Sample
from .log import Compared
from .static import checker_error

_REFERENCE_BYTES = 1 << 28


@dataclass(frozen=True)
class Baseline:
    title: str
    version: Version
    runtime: Runtime
    sample: Sample
    outputs: Sequence[Any]


def baseline_for(candidate: Candidate, sample: Sample, *, may_be_result: bool = True) -> Baseline | None:
    index = candidate.samples.index(sample)
    for title, version, runtime in _choices(candidate, sample):
        if version is candidate.result and not may_be_result:
            continue
        if runtime is candidate.runtimes.reference and not may_run_in_reference(candidate, version):
            continue
        if (outputs := candidate.runs(runtime, version).outputs(index)) is not None:
            return Baseline(f"{title} in {runtime.name}", version, runtime, sample, outputs)
    return None


def may_run_in_reference(candidate: Candidate, version: Version) -> bool:
    """It runs many invalid models, and gives wrong values for them."""
    return candidate.executor.stored.size <= _REFERENCE_BYTES and not checker_error(version)


def _choices(candidate: Candidate, sample: Sample) -> Iterator[tuple[str, Version, Runtime]]:
    first, *others = candidate.baseline_runtimes
    keeps_results = all(condition.met_by(sample.sizes) for condition in candidate.outcome.same_results_if)
    repaired = "the original" if candidate.repaired is candidate.original else "the repaired model"
    if keeps_results and not candidate.outcome.is_requantized:
        yield "the original", candidate.original, first
    yield repaired, candidate.repaired, first
    yield "the result", candidate.result, candidate.runtimes.evaluators[0]
    if others and not candidate.runs(first, candidate.repaired).ran:
        yield repaired, candidate.repaired, others[0]


def compare_with(
    candidate: Candidate,
    baseline: Baseline,
    runtime: Runtime,
    outputs: Sequence[Any],
    tolerance: Tolerance,
    *,
    by_task: bool = False,
) -> Compared:
    """Hold what the result gave in a runtime against the baseline. `by_task` leaves out what its user ignores."""
    sample = baseline.sample
    got = [runtime.target.conformed(a, b, runtime) for a, b in zip(outputs, baseline.outputs)]
    if retyping.banned_types(candidate.options):
        tolerance = tolerance.in_any_type
    # The reference does not seed every random operator, and no two runtimes draw alike.
    draws_alike = runtime is baseline.runtime and runtime is not candidate.runtimes.reference
    rows = () if draws_alike else zip(candidate.outputs, got, baseline.outputs)
    random = [value for value, a, b in rows if value.fact.marks & RANDOM and _has_same_form(value, sample, a, b)]
    wanted = [ANY if value in random else output for value, output in zip(candidate.outputs, baseline.outputs)]
    subject, is_other_runtime = f"the result in {runtime}", runtime is not baseline.runtime
    if by_task:
        wanted = tasks.without_padding(candidate, sample.feeds, wanted)
    if by_task and candidate.options.metrics:
        found = tasks.left_to_the_metrics(candidate, compare.outputs(got, wanted, tolerance))
        return recorded(candidate, subject, baseline.title, sample, found, random)
    rerun = partial(candidate.run_feeds, baseline.runtime, baseline.version)
    found = compare.outputs(
        got,
        wanted,
        tolerance,
        noise=partial(noise.measured, rerun, sample.feeds, in_float16=runtime.target.computes_in_float16),
    )
    may_be_ties = is_other_runtime and compare.first_mismatch(found) is not None
    if may_be_ties and ties.explain(candidate.executor, candidate.region, runtime, sample.feeds, tolerance):
        found = [None if isinstance(each, Mismatch) else each for each in found]
        return dataclasses.replace(recorded(candidate, subject, baseline.title, sample, found), has_ties=True)
    return recorded(candidate, subject, baseline.title, sample, found, random)


def recorded(
    candidate: Candidate,
    subject: str,
    baseline: str,
    sample: Sample,
    found: Sequence[Difference],
    random: Sequence[Value] = (),
) -> Compared:
    wrong = compare.first_mismatch(found)
    sizes = {str(symbol): size for symbol, size in sample.sizes.items()}
    comparison = Comparison(subject, baseline, sizes, compare.largest(found), wrong is None)
    if wrong is None:
        return Compared(comparison, random_outputs=tuple(random))
    return Compared(comparison, candidate.outputs[wrong[0]], wrong[1], tuple(random))


def _has_same_form(value: Value, sample: Sample, got: Any, wanted: Any) -> bool:
    shape = value.fact.shape
    is_known = shape is not None and all(algebra.evaluate(dim, sample.sizes) is not None for dim in shape)
    return compare.has_same_form(got, wanted, is_known)

"""Tells whether a target runs the result rightly."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from ..graph.facts import RANDOM
from ..graph.view import Value
from ..results import Comparison
from ..runtimes.runtime import Feeds, Runs, Runtime
from ..runtimes.worker import RunError
from ..sizes import algebra
from . import compare, noise, tolerances
from .bench import Bench, Version
from .compare import Mismatch, Tolerance
from .inputs import Sample
from .static import checker_error


@dataclass(frozen=True)
class Trouble:
    verb: Literal["load", "run", "compute"]
    cause: str
    sample: Sample | None = None
    node: str = ""
    """The name in the runtime's message."""
    is_minor: bool = False
    """Worth mending, and no reason to refuse."""
    values: tuple[str, ...] = ()
    """The inner values that show it, where the outputs do not."""


@dataclass(frozen=True)
class Baseline:
    title: str
    version: Version
    runs: Runs
    index: int


def baseline_for(bench: Bench, index: int, *, of_result: bool = True) -> Baseline | None:
    """The earliest version that runs on a sample and must give what the result gives."""
    keeps_results = all(condition.met_by(bench.samples[index].sizes) for condition in bench.outcome.same_results_if)
    versions = {bench.original: "the original"} if keeps_results else {}
    versions.setdefault(bench.repaired, "the repaired model")
    first, *others = bench.runtimes.evaluators[bench.baseline_miscomputes :]
    candidates = [(version, first) for version in versions]
    candidates += [(bench.result, bench.runtimes.evaluators[0])] if of_result else []
    candidates += [(bench.repaired, runtime) for runtime in others if bench.runs(first, bench.repaired).ran == 0]
    for version, runtime in candidates:
        if version is bench.result and not of_result:
            continue
        # The reference runs many invalid models, and gives wrong values for them.
        if runtime is bench.runtimes.reference and (
            bench.stored.size > _REFERENCE_BYTES or checker_error(bench, version)
        ):
            continue
        if (runs := bench.runs(runtime, version)).outputs(index) is not None:
            return Baseline(f"{versions.get(version, 'the result')} in {runtime.name}", version, runs, index)
    return None


_REFERENCE_BYTES = 1 << 28
# What cancels to nearly 0 does so differently in other operators.
_LOWERED_FLOOR = 1e-4


def held(
    got: Sequence[Any],
    wanted: Sequence[Any],
    tolerance: Tolerance,
    rerun: Callable[[Sequence[Feeds]], Runs] | None,
    feeds: Feeds,
    *,
    exact_type: bool = True,
    floor: float = 0.0,
) -> list[float | Mismatch | None]:
    """Each output's largest difference, or how it differs by more than rounding explains. `...` is any output."""
    spread: list[Any] = []

    def outcome(place: int, a: Any, b: Any) -> float | Mismatch | None:
        if b is ...:
            return None
        try:
            allowed = spread[place] if place < len(spread) else None
            return compare.difference(a, b, tolerance, exact_type=exact_type, noise=allowed, floor=floor)
        except Mismatch as mismatch:
            return mismatch

    found = [outcome(*row) for row in zip(range(len(got)), got, wanted)]
    if rerun is not None and any(isinstance(each, Mismatch) and each.index is not None for each in found):
        own = rerun([feeds]).outputs(0) or []
        moved = noise.measured(rerun, feeds, own)
        spread = [m if m is not None and m.shape == getattr(b, "shape", None) else None for m, b in zip(moved, wanted)]
        found = [outcome(*row) for row in zip(range(len(got)), got, wanted)]
    return found


def mismatch_of(
    bench: Bench, names: tuple[str, str], sample: Sample, found: Sequence[float | Mismatch | None]
) -> tuple[Comparison, tuple[Value, str] | None]:
    """The comparison for the report, and the first output that differs with how it does."""
    differences = [each.difference if isinstance(each, Mismatch) else each for each in found]
    wrong = [(value, each) for value, each in zip(bench.outputs, found) if isinstance(each, Mismatch)]
    sizes = {str(symbol): size for symbol, size in sample.sizes.items()}
    largest = max((each for each in differences if each is not None), default=None)
    comparison = Comparison(*names, sizes, largest, not wrong)
    if not wrong:
        return comparison, None
    value, mismatch = wrong[0]
    return comparison, (value, f"{names[0]} does not match {names[1]} on {sample}: {value.name!r} {mismatch}")


def against_baseline(
    bench: Bench, runs: Runs, baseline: Baseline, tolerance: Tolerance
) -> tuple[Comparison, tuple[Value, str] | None]:
    runtime, sample, index = runs.runtime, bench.samples[baseline.index], baseline.index
    wanted = list(baseline.runs.outputs(index) or ())
    got = [runtime.target.conformed(a, b, runtime) for a, b in zip(runs.outputs(index) or (), wanted)]
    # The reference does not seed every random operator, and no two runtimes draw alike.
    if runtime is not baseline.runs.runtime or runtime is bench.runtimes.reference:
        for place, value in enumerate(bench.outputs):
            if value.fact.marks & RANDOM and _has_same_form(value, sample, got[place], wanted[place]):
                note = f"{value.name!r} is random, so only its shape and type were held against {baseline.title}"
                bench.log.notes.append(note)
                wanted[place] = ...

    def rerun(feeds: Sequence[Feeds]) -> Runs:
        return bench.run(baseline.runs.runtime, baseline.version, feeds)

    found = held(got, wanted, tolerance, rerun, sample.feeds, floor=_LOWERED_FLOOR * bench.has_lowered)
    return mismatch_of(bench, (f"the result in {runtime}", baseline.title), sample, found)


def _has_same_form(value: Value, sample: Sample, got: Any, wanted: Any) -> bool:
    shape = value.fact.shape
    is_known = shape is not None and all(algebra.evaluate(dim, sample.sizes) is not None for dim in shape)
    return compare.has_same_form(got, wanted, is_known)


def tolerance_in(bench: Bench, runtime: Runtime) -> Tolerance:
    if bench.options.tolerance is not None:
        return Tolerance(bench.options.tolerance)
    in_float32 = runtime.target.computes_in_float32(runtime) or bench.result is not bench.repaired
    return tolerances.between_runs(bench.outcome.model, same_kernels=False, in_float32=in_float32)


@dataclass
class Trial:
    """How the result did in a target."""

    runtime: Runtime
    troubles: list[Trouble]
    comparisons: list[Comparison]
    ran: int

    @property
    def worst(self) -> Trouble | None:
        return min(self.troubles, key=lambda trouble: trouble.is_minor, default=None)

    @property
    def fails(self) -> bool:
        return any(not trouble.is_minor for trouble in self.troubles)


def trial(bench: Bench, runtime: Runtime, *, load_only: bool) -> Trial:
    key = "trial", runtime, load_only, id(bench.samples)
    if key not in bench.result.answers:
        bench.progress(f"trying it in {runtime.name}")
        found = Trial(runtime, [], [], 0)
        if load_only or not runtime.target.runs:
            usual = [sample.feeds for sample in bench.samples if not sample.is_edge and not sample.is_stress]
            error = bench.run(runtime, bench.result, usual, optimize=True, load_only=True).load_error
            found.troubles += [_stopped(runtime, "load", error)] if error else []
        else:
            found.troubles += (_in_baseline if runtime is bench.runtimes.baseline else _in_other)(bench, found)
        bench.result.answers[key] = found
    result: Trial = bench.result.answers[key]
    return result


def _stopped(runtime: Runtime, verb: Literal["load", "run"], error: RunError, sample: Sample | None = None) -> Trouble:
    complaint = runtime.complaint(error)
    return Trouble(verb, complaint.cause, sample, complaint.node)


def _in_baseline(bench: Bench, found: Trial) -> Iterator[Trouble]:
    """It must run with its optimizer off, as it is compared, and on, as it is used."""
    runtime = found.runtime
    plain = bench.runs(runtime)
    optimized = plain if plain.load_error else bench.runs(runtime, optimize=True)
    if error := plain.load_error or optimized.load_error:
        yield _stopped(runtime, "load", error)
        return
    for index, sample in enumerate(bench.samples):
        if sample.is_stress or sample.is_empty:
            continue
        found.ran += plain.outputs(index) is not None
        if (error := plain.error(index)) and (sample.given or not plain.ran):
            yield _stopped(runtime, "run", error, sample)
        elif not error and (error := optimized.error(index)):
            trouble = _stopped(runtime, "run", error, sample)
            yield dataclasses.replace(trouble, cause=f"with its optimizer on: {trouble.cause}")


def _in_other(bench: Bench, found: Trial) -> Iterator[Trouble]:
    runtime = found.runtime
    baselines = {i: baseline_for(bench, i) for i, sample in enumerate(bench.samples) if not sample.is_empty}
    usable = [index for index, baseline in baselines.items() if baseline or not any(baselines.values())]
    tried = bench.run(runtime, bench.result, [bench.samples[index].feeds for index in usable], optimize=True)
    if tried.load_error and not tried.results:
        yield _stopped(runtime, "load", tried.load_error)
        return
    results = dict(zip(usable, tried.results))
    runs = Runs(runtime, None, [results.get(index, RunError("it was not run")) for index in range(len(bench.samples))])
    for index in results:
        sample, baseline = bench.samples[index], baselines[index]
        if error := runs.error(index):
            is_minor = (
                sample.is_stress or (sample.is_edge and bool(runs.ran)) or (baseline is None and not sample.given)
            )
            yield dataclasses.replace(_stopped(runtime, "run", error, sample), is_minor=is_minor)
            continue
        found.ran += not sample.is_stress
        if baseline is not None:
            comparison, wrong = against_baseline(bench, runs, baseline, tolerance_in(bench, runtime))
            found.comparisons += [] if sample.is_stress else [comparison]
            if wrong is not None:
                yield Trouble("compute", wrong[1], sample, is_minor=sample.is_stress)

"""What the changes cost: nodes, bytes and run time before and after, and what each part of `--rest` is left with."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Iterator, Sequence
from typing import Literal

from ..deadline import OutOfTime
from ..files import weights
from ..graph.region import nested_nodes
from ..inference import arithmetic
from ..results import Cost, Part
from ..running.candidate import Candidate
from ..running.executor import Version
from ..running.samples import Sample
from ..runtimes.runtime import Runtime

# About what the baseline's runtime takes to load a model with its optimizer on.
_LOADED_BYTES_A_SECOND, _LOADED_NODES_A_SECOND = 200e6, 5000
_SLOWER_LOADS_ELSEWHERE = 5
# A run that takes this much longer than it should is given up.
_SECONDS_OF_GRACE = 1.0


def measured(candidate: Candidate, spare_seconds: float) -> Cost | None:
    """None for a model that did not change. The two parts of `--rest` count together.

    The times come from the runs that verified the model. One that is missing is made up for within `spare_seconds`.
    """
    stored, after = candidate.executor.stored, candidate.result
    if after is candidate.original:
        return None
    parts = after.parts or (after,)
    size = sum(stored.size_of(part.proto) for part in parts)
    cost = Cost(_nodes(Version(stored, None)), sum(map(_nodes, parts)), stored.size, size, None, None)
    runtime = _runtime_to_time(candidate)
    sample = _sample_to_time(candidate, runtime)
    if sample is None:
        return cost
    _make_up_for_runs(candidate, runtime, sample, cost, spare_seconds)
    timed = (candidate.executor.seconds(runtime, version, optimize=True) for version in (candidate.original, after))
    seconds_before, seconds_after = (seconds.get(sample) for seconds in timed)
    if seconds_after is None:
        return cost
    return dataclasses.replace(
        cost, seconds_before=seconds_before, seconds_after=seconds_after, runtime=runtime.name, sizes=_sizes(sample)
    )


def _runtime_to_time(candidate: Candidate) -> Runtime:
    """The first other target that ran the result on this machine's own hardware, or else the baseline's runtime."""
    runtimes = candidate.runtimes
    for runtime in map(runtimes.of, candidate.options.runtime_targets):
        has_run = bool(candidate.executor.seconds(runtime, candidate.result, optimize=True))
        if has_run and runtime is not runtimes.baseline and not runtime.target.is_emulated(runtime):
            return runtime
    return runtimes.baseline


def _sample_to_time(candidate: Candidate, runtime: Runtime) -> Sample | None:
    """One that needs no further run, and the user's if possible. A later one finds the runtime warm."""
    executor = candidate.executor
    before, after = (executor.seconds(runtime, each, optimize=True) for each in (candidate.original, candidate.result))
    ran = dict.fromkeys([*executor.seconds(runtime, candidate.result), *after])
    return max(reversed(ran), key=lambda each: (each in after, each in before, each.given, each.is_usual), default=None)


def _make_up_for_runs(candidate: Candidate, runtime: Runtime, sample: Sample, cost: Cost, spare_seconds: float) -> None:
    """Only for a version that ran in the baseline's runtime, which also tells about how long it takes."""
    executor, baseline = candidate.executor, candidate.runtimes.baseline
    load = cost.bytes_after / _LOADED_BYTES_A_SECOND + cost.nodes_after / _LOADED_NODES_A_SECOND
    if runtime is not baseline:
        load *= _SLOWER_LOADS_ELSEWHERE
    with contextlib.suppress(OutOfTime), candidate.runtimes.deadline.after(spare_seconds + _SECONDS_OF_GRACE):
        for version in (candidate.result, candidate.original):
            plain = executor.seconds(baseline, version).get(sample)
            if plain is None or sample in executor.seconds(runtime, version, optimize=True):
                continue
            spare_seconds -= load + plain
            if spare_seconds < 0:
                return
            candidate.runs(runtime, version, [sample], optimize=True)


def of_parts(candidate: Candidate, paths: Sequence[str]) -> Iterator[Part]:
    """`paths` are those of the front and the rest."""
    if candidate.parts is None:
        return
    sample = next((each for each in candidate.samples if each.is_usual), None)
    counts = [_arithmetic(part) for part in candidate.parts]
    sizes = [sum(each.bytes for each in weights.by_type(part.result.skeleton).values()) for part in candidate.parts]
    operations = sum(count.operations for count in counts)
    roles: tuple[Literal["front", "rest"], ...] = ("front", "rest")
    for role, path, part, count, size in zip(roles, paths, candidate.parts, counts, sizes):
        yield Part(
            role,
            path,
            _nodes(part.result),
            count.operations,
            count.operations / operations if operations else None,
            size,
            size / sum(sizes) if sum(sizes) else None,
            _sizes(sample) if sample else {},
            count.is_guessed,
        )


def _arithmetic(part: Candidate) -> arithmetic.Arithmetic:
    """The rest has dimensions of its own, so the sizes are read from what each part was fed."""
    feeds = next((sample.feeds for sample in part.samples if sample.is_usual), {})
    sizes = {
        dim: size
        for port in part.model.main.inputs
        for dim, size in zip(port.value.fact.shape or (), getattr(feeds.get(port.value.name), "shape", ()))
        if not isinstance(dim, int)
    }
    known = next((sample.sizes for sample in part.samples if sample.is_usual), {})
    return arithmetic.count(part.model.main, {**known, **sizes})


def _sizes(sample: Sample) -> dict[str, int]:
    return {str(symbol): size for symbol, size in sample.sizes.items()}


def _nodes(version: Version) -> int:
    model = version.skeleton
    nodes = [*model.graph.node, *(node for function in model.functions for node in function.node)]
    return sum(node.op_type != "Constant" for node in nested_nodes(nodes))

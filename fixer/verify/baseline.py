"""What a result is held against. The policy is:

1. The runtime is the baseline target's. If it is absent, does not run the model, or is shown to miscompute one of its
   nodes, `onnx.reference` stands in. `legalize/probing.py` tests for the last once, before anything is compared.
2. The version is the original, at the sizes where the repairs keep its results. Otherwise it is the repaired model.
3. Where neither runs, another target is held against the result itself in the baseline's runtime.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from ..graph import dtypes
from ..graph.view import Node, Value
from ..inference import narrow_integers
from ..judge.tasks import Pair
from ..rewriter.banned_types import banned_types
from ..running.candidate import Candidate
from ..running.executor import Version
from ..running.samples import Sample
from ..running.sides import Side
from ..runtimes.runtime import Runtime
from ..runtimes.worker import RunError
from .static import checker_error

_REFERENCE_BYTES = 1 << 28
_BITS_THAT_ALL_TAKE, _PROMISED_IN_FEWER_BITS, _MOST_PROMISED_BITS = 7, 15, 31


class Baselines:
    """For each sample, what the model should give."""

    def __init__(self, candidate: Candidate, *, may_be_result: bool = True) -> None:
        self._candidate, self._may_be_result = candidate, may_be_result

    def pair(self, sample: Sample) -> Pair | None:
        """With nothing got yet."""
        candidate = self._candidate
        for title, version, runtime in _choices(candidate, sample):
            if version is candidate.result and not self._may_be_result:
                continue
            if runtime is candidate.runtimes.reference and not may_run_in_reference(candidate, version):
                continue
            if (outputs := _outputs(candidate, runtime, version, sample)) is not None:
                return Pair(
                    sample,
                    (),
                    outputs,
                    title=f"{title} in {runtime.name}",
                    baseline=side_of(candidate, runtime, version),
                )
        return None


def _outputs(candidate: Candidate, runtime: Runtime, version: Version, sample: Sample) -> list[Any] | None:
    """All samples are run at once, as each load takes time."""
    index = candidate.samples.index(sample)
    return candidate.runs(runtime, version).outputs(index)


def side_of(candidate: Candidate, runtime: Runtime, version: Version) -> Side:
    """The same one each time, as it remembers its runs in higher precision."""
    known = candidate.executor.memory(version)
    if runtime not in known:
        known[runtime] = Side.of(candidate, runtime, version)
    side: Side = known[runtime]
    return side


def with_result(pair: Pair, result: Sequence[Any] | RunError, runtime: Runtime) -> Pair:
    if isinstance(result, RunError):
        return dataclasses.replace(pair, error=result)
    return dataclasses.replace(pair, got=[runtime.target.conformed(a, b, runtime) for a, b in zip(result, pair.wanted)])


def promised_bits(candidate: Candidate, runtime: Runtime) -> Callable[[str], int]:
    """With an input below 2 to this power no integer overflows, in its type or in the fewer bits that it gets."""

    def bits_of(node: Node) -> int:
        is_narrow = any(value.fact.dtype == dtypes.INT32 for value in node.outputs)
        # Float32 drops the last bits of a larger one, and runtimes differ on the sine of such a position.
        is_rounded = node.is_op("Cast") and node.outputs[0].fact.dtype == dtypes.FLOAT
        if is_rounded and runtime is not candidate.runtimes.baseline:
            return min(runtime.integer_bits(node) or 24, 24)
        return min(runtime.integer_bits(node) or 62, narrow_integers.narrowed_bits(node) or (30 if is_narrow else 62))

    @functools.cache
    def found() -> tuple[dict[str, int], int]:
        # What the baseline's runtime makes of narrowed integers is known. Another may lose bits unseen.
        narrowed = banned_types(candidate.options).values()
        is_known = runtime is candidate.runtimes.baseline and dtypes.FLOAT not in narrowed
        has_fewer = not is_known and (
            bool(narrowed) or any(node.is_narrowed or runtime.integer_bits(node) for node in candidate.model.nodes())
        )
        bounds = narrow_integers.needs(candidate.model, bits_of, {})
        inputs = {source.name: bits for source, bits in bounds.bits.items() if _is_an_input(source)}
        # Which input a value inside follows from is not known.
        inner = [bits for source, bits in bounds.bits.items() if isinstance(source, Value) and not _is_an_input(source)]
        most = _PROMISED_IN_FEWER_BITS if has_fewer else _MOST_PROMISED_BITS
        return inputs, min([_BITS_THAT_ALL_TAKE if bounds.node else most, *inner])

    return lambda name: min(found()[0].get(name, _MOST_PROMISED_BITS), found()[1])


def _is_an_input(source: narrow_integers.Source) -> bool:
    return isinstance(source, Value) and source.is_input and source.scope is source.scope.model.main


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
    if candidate.parts is None:
        yield "the result", candidate.result, candidate.runtimes.evaluators[0]
    if others and not candidate.runs(first, candidate.repaired).ran:
        yield repaired, candidate.repaired, others[0]

"""Takes some rows out of a batch, to make a run shorter."""

from __future__ import annotations

from collections.abc import Sequence

from ..judge import tasks
from ..judge.inputs.given import sizes_of
from ..running.candidate import Candidate, fed_values
from ..running.samples import Sample, Values
from ..sizes import algebra


def _batches(candidate: Candidate) -> set[algebra.Dim]:
    shapes = (value.fact.shape for value in fed_values(candidate.outcome))
    return {shape[0] for shape in shapes if shape and shape[1:]}


def takes_any_batch(candidate: Candidate) -> bool:
    return all(map(algebra.is_input_symbol, _batches(candidate)))


def with_rows(candidate: Candidate, sample: Sample, rows: Sequence[int]) -> Sample | None:
    """None where the sample is one row, or the model does not take another batch."""
    if not takes_any_batch(candidate) or tasks.row_count(candidate, sample.feeds) <= 1:
        return None
    batches = _batches(candidate)
    cut = {value.name for value in fed_values(candidate.outcome) if value.fact.shape and value.fact.shape[0] in batches}
    fewer = {name: array[list(rows)] if name in cut else array for name, array in sample.feeds.items()}
    return Sample(fewer, sizes_of(candidate.outcome, fewer), Values.GIVEN)

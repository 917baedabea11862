"""Parts the user's samples into those that the search may see, and those that give the verdict."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...judge import tasks
from ...judge.inputs.given import sizes_of
from ...judge.tasks import Pair
from ...running.candidate import Candidate, fed_values
from ...running.samples import Sample, Values
from ...sizes import algebra

_PROBED_ROWS = 4
_PROBED_BYTES = 1 << 16


@dataclass(frozen=True)
class Parts:
    searched: list[Pair]
    held_out: list[Pair]
    probes: list[Pair]
    """The first few rows of `searched`."""
    searched_rows: int
    held_out_rows: int
    shortest: Sample
    """One row, where the model takes any batch."""
    batch: int
    """How many of those the user's first sample holds."""


def parted(candidate: Candidate, pairs: Sequence[Pair]) -> Parts:
    """By lot, as files are often sorted, or alternate between two kinds."""
    total = sum(tasks.row_count(candidate, pair.sample.feeds) for pair in pairs)
    turns = iter((np.random.default_rng(0).permutation(total) % 2 == 0).tolist())
    searched, held_out, probes, counts = [], [], [], [0, 0]
    for pair in pairs:
        seen = [next(turns) for _ in range(tasks.row_count(candidate, pair.sample.feeds))]
        rows = [[row for row, turn in enumerate(seen) if turn is side] for side in (True, False)]
        if rows[0]:
            searched.append(_only(candidate, pair, rows[0]))
        if rows[1]:
            held_out.append(Pair(pair.sample, pair.got, pair.wanted, rows[1]))
        row_bytes = (pair.sample.input_bytes + sum(getattr(each, "nbytes", 0) for each in pair.wanted)) // max(
            len(seen), 1
        )
        room = max(_PROBED_ROWS, _PROBED_BYTES // max(row_bytes, 1)) - counts[0]
        if rows[0] and room > 0:
            probes.append(_only(candidate, pair, rows[0][:room]))
        counts = [count + len(part) for count, part in zip(counts, rows)]
    first = _only(candidate, pairs[0], [0])
    batch = tasks.row_count(candidate, pairs[0].sample.feeds) if first.rows is None else 1
    return Parts(searched, held_out, probes, counts[0], counts[1], first.sample, batch)


def _only(candidate: Candidate, pair: Pair, rows: Sequence[int]) -> Pair:
    """A batch of these rows, where the model takes any batch. Otherwise the others are run and not counted."""
    feeds, count = pair.sample.feeds, tasks.row_count(candidate, pair.sample.feeds)
    batches = {
        value.fact.shape[0] for value in fed_values(candidate.outcome) if value.fact.shape and value.fact.shape[1:]
    }
    has_free_batch = all(map(algebra.is_input_symbol, batches)) and count > 1
    if not has_free_batch or not all(
        np.shape(each)[:1] in ((count,), ()) for each in pair.wanted if not isinstance(each, list)
    ):
        return Pair(pair.sample, (), pair.wanted, rows)
    cut = {value.name for value in fed_values(candidate.outcome) if value.fact.shape and value.fact.shape[0] in batches}
    fewer = {name: array[list(rows)] if name in cut else array for name, array in feeds.items()}
    return Pair(Sample(fewer, sizes_of(candidate.outcome, fewer), Values.GIVEN), (), list(_rows_of(pair.wanted, rows)))


def _rows_of(outputs: Sequence[Any], rows: Sequence[int]) -> Iterator[Any]:
    return (each[list(rows)] if isinstance(each, np.ndarray) and each.ndim else each for each in outputs)

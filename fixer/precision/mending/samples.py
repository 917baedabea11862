"""Parts the user's samples into those that the search may see, and those that give the verdict."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...judge import tasks
from ...judge.tasks import Pair
from ...running.candidate import Candidate
from ...running.samples import Sample
from .. import batches

_PROBED_ROWS = 4
_PROBED_BYTES = 1 << 16
_PROBED_SECONDS = 0.1


@dataclass(frozen=True)
class Parts:
    searched: list[Pair]
    held_out: list[Pair]
    searched_rows: int
    held_out_rows: int
    shortest: Sample
    """One row, where both models take any batch."""
    batch: int
    """How many of those the user's first sample holds."""


def parted(candidate: Candidate, reference: Candidate, pairs: Sequence[Pair]) -> Parts:
    """By lot, as files are often sorted, or alternate between two kinds."""
    total = sum(tasks.row_count(candidate, pair.sample.feeds) for pair in pairs)
    turns = iter((np.random.default_rng(0).permutation(total) % 2 == 0).tolist())
    searched, held_out, counts = [], [], [0, 0]
    for pair in pairs:
        seen = [next(turns) for _ in range(tasks.row_count(candidate, pair.sample.feeds))]
        rows = [[row for row, turn in enumerate(seen) if turn is side] for side in (True, False)]
        if rows[0]:
            searched.append(_only(candidate, pair, rows[0]))
        if rows[1]:
            held_out.append(Pair(pair.sample, pair.got, pair.wanted, rows[1]))
        counts = [count + len(part) for count, part in zip(counts, rows)]
    first = pairs[0].sample
    one_row = batches.with_rows(candidate, first, [0]) if batches.takes_any_batch(reference) else None
    batch = tasks.row_count(candidate, first.feeds) if one_row else 1
    return Parts(searched, held_out, counts[0], counts[1], one_row or first, batch)


def probes(candidate: Candidate, pairs: Sequence[Pair], seconds_of_a_row: float) -> list[Pair]:
    """The first few rows: as many as are small and quick to run."""
    found, taken = [], 0
    for pair in pairs:
        count = tasks.row_count(candidate, pair.sample.feeds)
        row_bytes = (pair.sample.input_bytes + sum(getattr(each, "nbytes", 0) for each in pair.wanted)) / max(count, 1)
        room = int(min(_PROBED_BYTES / max(row_bytes, 1), _PROBED_SECONDS / max(seconds_of_a_row, 1e-9)))
        if rows := list(range(count) if pair.rows is None else pair.rows)[: max(max(room, _PROBED_ROWS) - taken, 0)]:
            found.append(_only(candidate, pair, rows))
            taken += len(rows)
    return found


def _only(candidate: Candidate, pair: Pair, rows: Sequence[int]) -> Pair:
    """A batch of these rows, where the model takes any batch. Otherwise the others are run and not counted."""
    count, fewer = tasks.row_count(candidate, pair.sample.feeds), batches.with_rows(candidate, pair.sample, rows)
    has_rows = all(np.shape(each)[:1] in ((count,), ()) for each in pair.wanted if not isinstance(each, list))
    if fewer is None or not has_rows:
        return Pair(pair.sample, (), pair.wanted, rows)
    return Pair(fewer, (), list(_rows_of(pair.wanted, rows)))


def _rows_of(outputs: Sequence[Any], rows: Sequence[int]) -> Iterator[Any]:
    return (each[list(rows)] if isinstance(each, np.ndarray) and each.ndim else each for each in outputs)

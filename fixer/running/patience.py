"""Leaves out the samples that a model takes too long on."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from ..runtimes.runtime import Runs
from ..runtimes.worker import RunLimit
from .samples import Sample


def within_the_limit(samples: Sequence[Sample], run: Callable[[Sequence[Sample]], Runs]) -> list[Sample]:
    """`run` ends at the first sample that is over its limit. If it does not load, none is known to be."""
    kept, pending = list[Sample](), list(samples)
    while pending and (results := run(pending).results):
        kept += [sample for sample, result in zip(pending, results) if not isinstance(result, RunLimit)]
        pending = pending[len(results) :]
    return kept + pending

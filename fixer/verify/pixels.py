"""Tells whether a model wants its images between 0 and 1. On others its values may outgrow a float16 device."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from . import inputs
from .candidate import Candidate
from .inputs import Sample

_WATCHED_LAYERS = 6
_MUCH_LARGER = 16
CAVEAT = (
    "only images between 0 and 1 were tried: on standardized ones the model's values are far larger, "
    "and float16 may give wrong results; if yours are standardized, pass some with --inputs"
)


def suited(candidate: Candidate, made: Sequence[Sample]) -> list[Sample] | None:
    """The like of these samples with such images, if the last layers give far smaller values on those."""
    outcome, runtimes = candidate.outcome, candidate.runtimes
    is_half = any(runtimes.of(name).target.computes_in_float16 for name in candidate.options.runtime_targets)
    has_image = any((value.fact.rank or 0) >= inputs.IMAGE_RANK for value in inputs.fed_values(outcome))
    layers = [node.outputs[0].name for node in outcome.model.main if node.is_op("Conv")][-_WATCHED_LAYERS:]
    if not (made and is_half and has_image and layers):
        return None
    others = [inputs.generate(outcome, s.sizes, seed, "pixels", is_edge=s.is_edge) for seed, s in enumerate(made)]
    found = candidate.executor.evaluate(candidate.region.part(layers), [made[0].feeds, others[0].feeds])
    peaks = [max(float(np.abs(array).max(initial=0)) for array in arrays) for arrays in found if arrays]
    return others if len(peaks) == len(found) and peaks[0] > _MUCH_LARGER * peaks[1] else None

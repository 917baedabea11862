"""An output that shows nothing, as a detector's on noise, is compared by the scores that it is made from."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..graph import dtypes
from ..graph.facts import FED, RANDOM
from ..graph.region import Region, reads
from ..sizes import algebra
from .choices import choices_in
from .lineage import Lineages
from .tolerance import Tolerance

# An error of the tolerance's own share shows only in probabilities this much above what is allowed anyway.
_NOTICEABLE = 10


def is_quiet(outputs: Sequence[Any], tolerance: Tolerance) -> bool:
    """`outputs` are those of one output on several inputs."""
    if not outputs or not all(isinstance(each, np.ndarray) and each.dtype.kind in "biuf" for each in outputs):
        return False
    floor = _NOTICEABLE * tolerance.absolute if tolerance.is_probability else 0
    return not any((np.abs(each.astype(np.float32)) > floor).any() for each in outputs)


def scores_behind(region: Region, outputs: Sequence[str], lineages: Lineages) -> list[str]:
    """The last numbers before the probabilities and the choices that these outputs come from."""
    region = region.part(outputs)
    scores = {name for choice in choices_in(region) for name in choice.scores}
    scores |= {node.input[0] for node in region.nodes if node.op_type in ("Sigmoid", "Softmax")}
    wanted, found = set(outputs), []
    for node in reversed(region.nodes):
        for name in reads(node) if wanted.intersection(node.output) else ():
            fact, lineage = region.fact(name), lineages.get(name)
            is_sized = algebra.shape_on_inputs(fact.shape)
            is_number = fact.dtype in dtypes.FLOATS and fact.marks & (FED | RANDOM) == FED and fact.value is None
            if name in scores and is_sized and is_number and lineage and not lineage.is_probability:
                found.append(name)
            else:
                wanted.add(name)
    return [name for name in dict.fromkeys(found) if name not in region.inputs]

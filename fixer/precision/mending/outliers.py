"""A few large channels of a value leave the others few of its 8 bits.

Dividing each channel by a factor, and multiplying the weight's row by it, gives the same product with the same kernel.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from onnx import NodeProto

from ...graph.dtypes import Array
from ...running.samples import Sample
from .draft import DEQUANTIZE, DYNAMIC, MixDraft
from .originals import Originals
from .sites import Cure, Mix, Site
from .weights import Weight

# How much of the difference between the channels goes over to the weight.
_POWERS = (0.25, 0.4, 0.55, 0.7, 0.85)
_WORTH_A_MUL = 0.7
# A channel that was quiet on the samples may not be so on others.
_QUIETEST = 1.0


@dataclass(frozen=True)
class _Channels:
    """For each index of a value's last axis."""

    largest: Array
    mean_square: Array

    @classmethod
    def of(cls, array: Array) -> _Channels:
        rows = array.reshape(-1, *array.shape[-1:]).astype(np.float32)
        return cls(np.abs(rows).max(0, initial=0), np.square(rows).sum(0) / max(len(rows), 1))


class Outliers(Site):
    cures = (Cure.EQUALIZED,)

    def __init__(self, quantizer: NodeProto, weights: Sequence[Weight], factors: Array) -> None:
        self._integers, self.weights, self.factors = quantizer.output[0], weights, factors
        self.subject = f"a few channels of its input {quantizer.input[0]!r} are far larger than the others"
        self.node, self.operator = weights[0].node, weights[0].operator

    def action(self, cure: Cure) -> str:
        return "scale the channels to a like size, and the rows of the weight the other way"

    def helps(self, mix: Mix) -> bool:
        """Not where all its products are computed in float."""
        return any(mix.get(weight, Cure.PER_CHANNEL) is Cure.PER_CHANNEL for weight in self.weights)

    def apply(self, draft: MixDraft, cure: Cure) -> None:
        """The weights must get `factors` too."""
        node = draft.producer(self._integers)
        assert node is not None
        source = node.input[0]
        inverse = draft.constant(f"{source}/factors", 1 / self.factors)
        draft.rewire(node, 0, draft.add("Mul", [source, inverse], draft.fresh(f"{source}/equalized")))


def find(draft: MixDraft, sites: Sequence[Site], originals: Originals, samples: Sequence[Sample]) -> Iterator[Outliers]:
    matrices = [site for site in sites if isinstance(site, Weight) and site.is_matrix_of_bytes]
    by_result = {site.results[0]: site for site in matrices if len(site.results) == 1}
    found = []
    for node in draft.of_type(DYNAMIC):
        twin, names = originals.twin(node.input[0]), _weights_behind(draft, node)
        if twin is not None and names and all(name in by_result for name in names):
            found.append((node, twin, [by_result[name] for name in names]))
    observed = originals.observed([twin for _, twin, _ in found], samples, _Channels.of)
    for node, twin, weights in found:
        matrix, seen = np.concatenate([weight.floats() for weight in weights], 1), observed.get(twin, [])
        if seen and all(each.largest.shape == matrix.shape[:1] for each in seen):
            channels = _Channels(np.max([e.largest for e in seen], 0), np.mean([e.mean_square for e in seen], 0))
            if (factors := _best_factors(channels, matrix.astype(np.float32))) is not None:
                yield Outliers(node, weights, factors)


def _weights_behind(draft: MixDraft, quantizer: NodeProto) -> list[str]:
    """None, unless only MatMuls read what it gives, each with a weight that nothing else reads."""
    ends = [reader for name in quantizer.output for reader in draft.readers(name)]
    if any(end.op_type != DEQUANTIZE or list(end.input) != list(quantizer.output) for end in ends):
        return []
    results = list(dict.fromkeys(end.output[0] for end in ends))
    products = [reader for name in results for reader in draft.readers(name)]
    if draft.exports.intersection([*quantizer.output, *results]) or any(node.op_type != "MatMul" for node in products):
        return []
    return (
        [node.input[1] for node in products] if all(draft.only_reader(n.input[1], "MatMul") for n in products) else []
    )


def _best_factors(channels: _Channels, matrix: Array) -> Array | None:
    sizes, magnitudes, lengths = channels.largest, np.abs(matrix), np.square(matrix).sum(1)
    if not np.isfinite(channels.mean_square).all() or not np.median(sizes) > 0:
        return None
    sizes = np.maximum(sizes / np.median(sizes), _QUIETEST)

    def squared_error(factors: Array) -> float:
        """Of the product, where rounding adds noise of one step to the value and to the weight."""
        step, steps = (channels.largest / factors).max(), (magnitudes * factors[:, None]).max(0)
        return float(step**2 * (factors**2 @ lengths) + (steps**2).sum() * (channels.mean_square / factors**2).sum())

    best = min(((sizes**power).astype(np.float32) for power in _POWERS), key=squared_error)
    return best if squared_error(best) < _WORTH_A_MUL * squared_error(np.ones_like(sizes)) else None

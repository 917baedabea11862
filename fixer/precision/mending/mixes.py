"""Finds the sites of a model, and writes the model with a cure at some of them."""

from __future__ import annotations

from collections.abc import Sequence

import onnx

from ...running.candidate import Candidate
from ...running.samples import Sample
from ..reference import Reference
from . import activations, blocks, kernels, weights
from .draft import MixDraft
from .halves import HalfNode, Halves
from .originals import Originals
from .sites import Mix, Site


class Mixer:
    def __init__(self, candidate: Candidate, reference: Reference, samples: Sequence[Sample]) -> None:
        """New ranges come from `samples`."""
        self._model, self._read = candidate.result.skeleton, candidate.executor.array
        originals, draft = Originals(candidate.executor, reference), MixDraft(self._model, self._read)
        kernels.expand(draft)
        self._biases = weights.Biases(draft, originals)
        self._halves = Halves(candidate.model, originals)
        self.sites: list[Site] = [
            *weights.find(draft, originals),
            *blocks.find(draft, originals),
            *activations.find(draft, originals, samples),
            *self._halves.sites(),
        ]
        operators = {node.name: node.op_type for node in self._model.graph.node if node.name}
        for site in self.sites:
            site.operator = operators.get(site.node, site.operator)

    def written(self, mix: Mix, *, with_kernels: bool = True) -> onnx.ModelProto:
        """Without integer kernels, each site that has no cure adds its own error, whatever is done at the others."""
        halves = [site for site in self.sites if site in mix and isinstance(site, HalfNode)]
        draft = MixDraft(self._halves.in_float32(self._model, halves) if halves else self._model, self._read)
        expanded = kernels.expand(draft)
        for site in self.sites:
            if site in mix and not isinstance(site, HalfNode):
                site.apply(draft, mix[site])
        self._biases.follow(draft)
        for kernel in expanded if with_kernels else ():
            kernel.contract(draft)
        return draft.finished()

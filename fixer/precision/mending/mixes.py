"""Finds the sites of a model, and writes the model with a cure at some of them."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property

import onnx
from onnx import NodeProto

from ...graph import dtypes
from ...judge import tasks
from ...running.candidate import Candidate
from ...running.samples import Sample
from ..reference import Reference
from . import activations, blocks, casts, computed, flows, forms, joins, outliers, products, qlinear, scopes, weights
from .biases import Biases
from .draft import DEQUANTIZE, MixDraft
from .forms import FoldedWeights, Form
from .halves import HalfNode, Halves
from .kernels import Kernel
from .originals import Originals
from .quantizers import bits_of, stored_type
from .sites import Cure, Mix, Site


def _expand(draft: MixDraft) -> list[Kernel]:
    found = []
    for node in draft.nodes:
        kernels = (family.expand(draft, node) for family in (qlinear, products, joins, casts))
        if kernel := next(filter(None, kernels), None):
            found.append(kernel)
    return found


class Mixer:
    def __init__(self, candidate: Candidate, reference: Reference, samples: Sequence[Sample]) -> None:
        """New ranges come from `samples`."""
        self._skeleton, self._read = candidate.result.skeleton, candidate.executor.array
        self._inlines = scopes.has_quantized_functions(self._skeleton)
        self._model = scopes.in_one_namespace(self._skeleton, inline=self._inlines)
        values = (value for scope in candidate.model.scopes() for value in scope.definitions())
        self._types: dict[str, int] = {}
        for value in values:
            # Two subgraphs may use one name for two types.
            is_known = self._types.setdefault(value.name, value.fact.dtype) == value.fact.dtype
            self._types[value.name] = value.fact.dtype if is_known else 0
        self._types = {name: dtype for name, dtype in self._types.items() if dtype}
        # Another target has other kernels, and may need every value quantized.
        self._is_for_the_cpu = set(candidate.options.runtime_targets) <= {candidate.runtimes.baseline.name}
        bounded = tasks.bounds_by_output(candidate)
        self._unbounded = [v.name for v in candidate.outputs if v not in bounded and v.fact.dtype in dtypes.FLOATS]

        originals, draft = Originals(candidate.executor, reference), MixDraft(self._model, self._read, self._types)
        arrays = computed.evaluated(candidate.executor, draft, computed.quantized_operands(draft))
        self._computed = {name: originals.kept(array) for name, array in arrays.items()}
        for name, tensor in self._computed.items():
            tensor.name = name
        self.plain = self._draft(self._model)
        """The model as it is, with each integer operator written as a float one between quantizers."""
        taken = {name for kernel in _expand(self.plain) for node in kernel.nodes for name in node.output}
        self.plain.prune()
        self._originals, self._samples = originals, samples
        self._biases = Biases(self.plain, originals)
        self._halves = Halves(candidate.model, originals)
        self.sites: list[Site] = [
            *weights.find(self.plain, originals, self._biases.results),
            *blocks.find(self.plain, originals),
        ]
        # On a CPU floats beat 16-bit values in every way, but a model without quantized weights would be all floats.
        may_widen = not self._is_for_the_cpu or not any(site.is_weight for site in self.sites)
        self.sites += [
            *activations.find(self.plain, originals, samples, may_widen=may_widen),
            *self._halves.sites(taken),
        ]
        self.forms: list[Form] = []
        if self._is_for_the_cpu:
            self.forms = [forms.UnsignedValues(), forms.IntegerBlocks(), FoldedWeights()]
        self._operators = {node.name: node.op_type for node in draft.nodes if node.name}
        for site in self.sites:
            site.operator = self._operators.get(site.node, site.operator)

    @cached_property
    def with_outliers(self) -> list[Site]:
        """Beside `sites`, as they lose no precision themselves."""
        found: list[Site] = list(outliers.find(self.plain, self.sites, self._originals, self._samples))
        for site in found:
            site.operator = self._operators.get(site.node, site.operator)
        return found

    def _draft(self, model: onnx.ModelProto) -> MixDraft:
        draft = MixDraft(model, self._read, self._types)
        draft.constants.update(self._computed)
        return draft

    def written(self, mix: Mix) -> tuple[onnx.ModelProto, Mix]:
        """Also the mix without the forms that found nothing to change. The others now name their first node."""
        mix = {site: cure for site, cure in mix.items() if not isinstance(site, outliers.Outliers) or site.helps(mix)}
        draft, changed = self._with_forms(mix)
        for form, nodes in changed.items():
            form.stands_for(nodes[0])
            form.operator = self._operators.get(form.node, form.operator)
        used = {site: cure for site, cure in mix.items() if site in changed or not isinstance(site, Form)}
        return draft.finished(), used

    def without_kernels(self, mix: Mix) -> onnx.ModelProto:
        """Each site that has no cure adds its own error here, whatever is done at the others."""
        return self._cured(mix)[0].finished()

    def _cured(self, mix: Mix) -> tuple[MixDraft, list[Kernel]]:
        model = self._model
        if halves := [site for site in self.sites if site in mix and isinstance(site, HalfNode)]:
            model = scopes.in_one_namespace(self._halves.in_float32(self._skeleton, halves), inline=self._inlines)
        draft = self._draft(model)
        kernels = _expand(draft)
        draft.prune()
        factors = {}
        for equalized in (site for site in mix if isinstance(site, outliers.Outliers)):
            equalized.apply(draft, Cure.EQUALIZED)
            factors.update(dict.fromkeys(equalized.weights, equalized.factors))
        for site in self.sites:
            if isinstance(site, weights.Weight) and site in factors:
                site.apply(draft, mix.get(site, Cure.PER_CHANNEL), factors[site])
            elif site in mix and not isinstance(site, HalfNode):
                site.apply(draft, mix[site])
        self._biases.follow(draft)
        return draft, kernels

    def _with_forms(self, mix: Mix, *, may_fold: bool = True) -> tuple[MixDraft, dict[Form, list[NodeProto]]]:
        draft, kernels = self._cured(mix)
        for kernel in kernels:
            kernel.contract(draft)
        draft.prune()
        if not self._is_for_the_cpu:
            return draft, {}
        quantized = [name for name in self._unbounded if _is_quantized(draft, name)]
        for end in draft.of_type(DEQUANTIZE):
            is_ours = end.input[1] not in self.plain.constants and flows.origin(draft, end.input[0]) is None
            if may_fold and is_ours and bits_of(stored_type(draft, end)) == 16:
                # No kernel takes such a weight.
                casts.fold(draft, end)
        chosen = [form for form in mix if isinstance(form, Form) and (may_fold or not isinstance(form, FoldedWeights))]
        changed = {form: nodes for form in chosen if (nodes := form.rewrite(draft))}
        cured = (name for site in self.sites if site.is_weight for name in site.results)
        forms.keep_in_float(draft, {reader.output[0] for name in cured for reader in self.plain.readers(name)})
        if may_fold and not all(_is_quantized(draft, name) for name in quantized):
            # An output without a bound is held to the tolerance of floats, unless a quantized operator comes before it.
            return self._with_forms(mix, may_fold=False)
        return draft, changed


def _is_quantized(draft: MixDraft, output: str) -> bool:
    return any(scopes.is_quantized(node.op_type) for node in draft.in_order([output]))

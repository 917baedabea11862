"""Values that are quantized in each run, with a stored range or with one that the run finds."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from onnx import NodeProto

from ...graph.dtypes import Array
from ...graph.view import Node, Value
from ...running.samples import Sample
from .draft import DEQUANTIZE, QUANTIZE, MixDraft, operand
from .kernels import DYNAMIC, has_8_bits
from .originals import Observed, Originals
from .sites import Cure, Site, flow, made_real

# A new range is worth a trial where it leaves at most this share of the squared error.
_WORTH_A_TRIAL = 0.7
_CLIPPED_SHARES = np.geomspace(1, 1 / 16, 17)
# Other inputs go further than those that were seen, and 16 bits can spare two for that.
_UNSEEN, _HEADROOM = 1.1, 4
_MASK = 1e9


@dataclass(frozen=True)
class _Grid:
    """The numbers that a quantizer can give."""

    scale: float
    zero: int
    kind: np.dtype[np.integer]

    @classmethod
    def between(cls, low: float, high: float, kind: np.dtype[np.integer]) -> _Grid:
        limits, low, high = np.iinfo(kind), min(low, 0), max(high, 0)
        scale = max((high - low) / (int(limits.max) - int(limits.min)), 1e-30)
        return cls(scale, int(limits.min) + round(-low / scale), kind)

    @property
    def ends(self) -> tuple[float, float]:
        limits = np.iinfo(self.kind)
        return (int(limits.min) - self.zero) * self.scale, (int(limits.max) - self.zero) * self.scale

    def squared_error(self, seen: Observed) -> float:
        rounded = np.clip(np.rint(seen.elements / self.scale) * self.scale, *self.ends)
        return float(np.square(rounded - seen.elements) @ seen.counts)


def find(draft: MixDraft, originals: Originals, samples: Sequence[Sample]) -> Iterator[Site]:
    """Quantizers that share their scale, as on both sides of a MaxPool, are one site."""
    groups: dict[tuple[str, ...], list[NodeProto]] = {}
    for node in draft.nodes:
        if node.op_type == DYNAMIC and _dequantizers(draft, node):
            yield _Dynamic(draft, node)
        elif node.op_type == QUANTIZE and _is_static(draft, node):
            groups.setdefault(tuple(node.input[1:]), []).append(node)
    sites = [_Static(draft, nodes, originals) for nodes in groups.values()]
    observed = originals.observed([twin for site in sites for twin in site.twins if twin], samples)
    for site in sites:
        site.calibrate([each for twin in site.twins if twin for each in observed.get(twin, ())])
        yield site


def _is_static(draft: MixDraft, node: NodeProto) -> bool:
    steps = node.input[1], operand(node, 2)
    is_stored = all(name in draft.constants and draft.array(name).size == 1 for name in steps)
    return is_stored and has_8_bits(draft, node) and flow(draft, node.output[0]) is not None


def _twin(draft: MixDraft, quantizer: NodeProto, originals: Originals) -> Value | None:
    """An integer operator keeps its name for the result of a Relu or a Clip that was dropped behind it."""
    twin, found = originals.twin(quantizer.input[0], quantizer.output[0]), flow(draft, quantizer.output[0])
    if twin is None or found is None or len(twin.readers) != 1 or not twin.readers[0].is_op("Relu", "Clip"):
        return twin
    ours = {reader.op_type for end in found[1] for reader in draft.readers(end.output[0])}
    return twin if twin.readers[0].op in ours else twin.readers[0].outputs[0]


def _dequantizers(draft: MixDraft, node: NodeProto) -> list[NodeProto]:
    return [reader for reader in draft.readers(node.output[0]) if reader.op_type == DEQUANTIZE]


class _Dynamic(Site):
    cures = (Cure.IN_FLOAT,)

    def __init__(self, draft: MixDraft, node: NodeProto) -> None:
        self._integers, self.subject = node.output[0], f"its input {node.input[0]!r} is cut to 8 bits in each run"
        self.stands_for(draft.readers(_dequantizers(draft, node)[0].output[0])[0])

    def action(self, cure: Cure) -> str:
        return "compute on the floats; the weight stays quantized"

    def apply(self, draft: MixDraft, cure: Cure) -> None:
        node = draft.producer(self._integers)
        assert node is not None
        for end in _dequantizers(draft, node):
            draft.bypass(end.output[0], node.input[0])


class _Static(Site):
    def __init__(self, draft: MixDraft, nodes: Sequence[NodeProto], originals: Originals) -> None:
        scale, zero = (draft.array(name) for name in nodes[0].input[1:])
        self._grids: dict[Cure | None, _Grid] = {None: _Grid(float(scale.item()), int(zero.item()), zero.dtype)}
        self._real_type, self._integers = scale.dtype, [node.output[0] for node in nodes]
        self.twins = [_twin(draft, node, originals) for node in nodes]
        self._limits = [self._dropped_limits(draft.producer(n.input[0]), twin) for n, twin in zip(nodes, self.twins)]
        self.cures = (Cure.MORE_BITS, Cure.IN_FLOAT)
        self.subject = f"{(self.twins[0] or nodes[0]).name!r} has 8 bits for {_shown(self._grids[None])}"
        self.stands_for(draft.producer(nodes[0].input[0]) or nodes[0])

    def _dropped_limits(self, producer: NodeProto | None, twin: Value | None) -> tuple[float, float]:
        """The quantizer drops a Relu or a Clip, and lets the range clip. Another range must clip there too."""
        low, high = self._grids[None].ends
        source = twin and twin.producer
        if twin is None:
            return (low, high) if low == 0 else (-np.inf, np.inf)
        if source is None or (producer is not None and producer.op_type == source.op):
            return -np.inf, np.inf
        if source.is_op("Clip"):
            return _bound(source, "min", -np.inf, low), _bound(source, "max", np.inf, high)
        return (0, np.inf) if source.is_op("Relu") else (-np.inf, np.inf)

    def calibrate(self, observed: Sequence[Observed]) -> None:
        """Without observations, only the steps get finer."""
        old = self._grids[None]
        low, high = old.ends
        elements = _UNSEEN * np.concatenate([np.zeros(1), *(each.elements for each in observed)])
        seen = Observed(elements, np.concatenate([np.zeros(1), *(each.counts for each in observed)]))
        if observed and None not in self.twins:
            low, high = float(elements.min()), float(elements.max())
            grids = (self._within_limits(low * share, high * share, old.kind) for share in _CLIPPED_SHARES)
            best = min(grids, key=lambda grid: grid.squared_error(seen))
            if best.squared_error(seen) < _WORTH_A_TRIAL * old.squared_error(seen) and low > -_MASK:
                self._grids[Cure.NEW_RANGE], self.cures = best, (Cure.NEW_RANGE, *self.cures)
        wide = np.dtype(old.kind.name.replace("8", "16"))
        self._grids[Cure.MORE_BITS] = self._within_limits(low * _HEADROOM, high * _HEADROOM, wide)
        if min(low, old.ends[0]) < -_MASK or self._real_type != np.float32:
            # No number of bits holds both a mask and what it is added to.
            self.cures = tuple(cure for cure in self.cures if cure is not Cure.MORE_BITS)

    def _within_limits(self, low: float, high: float, kind: np.dtype[np.integer]) -> _Grid:
        """A range that ends at the limits does the clipping itself."""
        floor, ceiling = max(each[0] for each in self._limits), min(each[1] for each in self._limits)
        return _Grid.between(max(low, floor), min(high, ceiling), kind)

    def action(self, cure: Cure) -> str:
        if cure is Cure.IN_FLOAT:
            return "leave it in float"
        return f"give it {'16 bits for' if cure is Cure.MORE_BITS else 'the range'} {_shown(self._grids[cure])}"

    def apply(self, draft: MixDraft, cure: Cure) -> None:
        steps = [] if cure is Cure.IN_FLOAT else self._steps(draft, self._grids[cure])
        for integers, limits in zip(self._integers, self._limits):
            node, found = draft.producer(integers), flow(draft, integers)
            assert node is not None and found is not None
            if cure is Cure.NEW_RANGE:
                for each in (node, *found[1]):
                    draft.add(each.op_type, [each.input[0], *steps], each.output[0], name=each.name, domain=each.domain)
                continue
            made_real(draft, integers)
            if cure is Cure.MORE_BITS:
                # Few operators move 16-bit integers, so they are dequantized at once.
                domain = draft.domain_for(16)
                wide = draft.add(
                    QUANTIZE, [node.input[0], *steps], draft.fresh(f"{integers}/16 bits"), name=node.name, domain=domain
                )
                draft.add(DEQUANTIZE, [wide, *steps], integers, domain=domain)
            else:
                self._clip(draft, node.input[0], integers, *limits)

    def _steps(self, draft: MixDraft, grid: _Grid) -> list[str]:
        arrays: dict[str, Array] = {
            "scale": np.array(grid.scale, self._real_type),
            "zero point": np.array(grid.zero, grid.kind),
        }
        return [draft.constant(f"{self._integers[0]}/{kind}", array) for kind, array in arrays.items()]

    def _clip(self, draft: MixDraft, source: str, result: str, low: float, high: float) -> None:
        if (low, high) == (-np.inf, np.inf):
            draft.bypass(result, source)
        elif (low, high) == (0, np.inf):
            draft.add("Relu", [source], result)
        else:
            limits = (draft.constant(f"{result}/limit", np.array(each, self._real_type)) for each in (low, high))
            draft.add("Clip", [source, *limits], result)


def _shown(grid: _Grid) -> str:
    return "{:.3g} to {:.3g}".format(*grid.ends)


def _bound(clip: Node, name: str, unbounded: float, unknown: float) -> float:
    value = clip.input(name)
    stated = value.constant if value else clip.attr(name, unbounded)
    return unknown if stated is None else float(np.min(stated))

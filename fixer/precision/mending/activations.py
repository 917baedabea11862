"""Values that are quantized in each run, with a stored range or with one that the run finds."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from onnx import NodeProto

from ...graph import dtypes
from ...graph.dtypes import Array
from ...graph.view import Node, Value
from ...running.samples import Sample
from . import flows
from .draft import DEQUANTIZE, DYNAMIC, QUANTIZE, MixDraft
from .originals import Observed, Originals
from .quantizers import (
    bits_of,
    has_one_scale,
    have_equal_steps,
    have_same_steps,
    is_stored,
    real_type,
    steps_of,
    stored_steps,
    stored_type,
)
from .sites import Cure, Site

# A new range is worth a trial where it leaves at most this share of the squared error.
_WORTH_A_TRIAL = 0.7
_CLIPPED_SHARES = np.geomspace(1, 1 / 16, 17)
# Other inputs go further than those that were seen, and 16 bits can spare two for that.
_UNSEEN, _HEADROOM = 1.1, 4
_MASK = 1e9
_UNLIMITED = (-np.inf, np.inf)
_GRIDDED = tuple(dtypes.BY_NAME[name] for name in ("int8", "uint8", "int16", "uint16"))
_OPSET_OF_CLIP_WITH_INPUTS = 11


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


def find(draft: MixDraft, originals: Originals, samples: Sequence[Sample], *, may_widen: bool) -> Iterator[Site]:
    """Quantizers that share their scale, as on both sides of a MaxPool, are one site.

    `may_widen` offers 16 bits beside floats.
    """
    groups: dict[tuple[str, str, int | None], list[NodeProto]] = {}
    for node in draft.nodes:
        if (
            node.op_type not in (QUANTIZE, DYNAMIC)
            or node.output[0] in draft.constants
            or not _ends(draft, node, originals)
        ):
            continue
        kind = stored_type(draft, node)
        if node.op_type == QUANTIZE and is_stored(draft, node) and has_one_scale(draft, node) and kind in _GRIDDED:
            groups.setdefault((*steps_of(node), kind), []).append(node)
        else:
            yield _Quantized(draft, [node], originals)
    sites = [_Static(draft, nodes, originals) for nodes in groups.values()]
    observed = originals.observed([twin for site in sites for twin in site.twins if twin], samples, Observed.of)
    for site in sites:
        site.calibrate([each for twin in site.twins if twin for each in observed.get(twin, ())], may_widen=may_widen)
        yield site


def _ends(draft: MixDraft, quantizer: NodeProto, originals: Originals) -> list[NodeProto]:
    """One with other steps does not undo the quantizer, unless its name says that it should."""
    twin, found = originals.twin(quantizer.input[0]), []
    for end in flows.flow(draft, quantizer.output[0]).ends:
        # On their way the integers may have been transposed, and the axis of the scales with them.
        are_alike = have_same_steps if end.input[0] == quantizer.output[0] else have_equal_steps
        if are_alike(draft, quantizer, end) or (twin is not None and originals.twin(end.output[0]) is twin):
            found.append(end)
    return found


def _twin(draft: MixDraft, quantizer: NodeProto, originals: Originals) -> Value | None:
    """An integer operator keeps its name for the result of a Relu or a Clip that was dropped behind it."""
    ends = _ends(draft, quantizer, originals)
    results = [end.output[0] for end in ends if end.input[0] == quantizer.output[0]]
    twin = originals.twin(quantizer.input[0], quantizer.output[0], *results)
    if twin is None or len(twin.readers) != 1 or not twin.readers[0].is_op("Relu", "Clip"):
        return twin
    ours = {reader.op_type for end in ends for reader in draft.readers(end.output[0])}
    return twin if twin.readers[0].op in ours else twin.readers[0].outputs[0]


@dataclass(frozen=True)
class _Member:
    """One quantizer of a site."""

    integers: str
    ends: list[str]
    limits: tuple[float, float]
    """Those of a Relu or a Clip that was dropped before it."""
    read_type: int
    real_type: int
    """What its ends give."""


class _Quantized(Site):
    """Whatever its type and its scales, a value can be left in float."""

    cures: tuple[Cure, ...] = (Cure.IN_FLOAT,)

    def __init__(self, draft: MixDraft, nodes: Sequence[NodeProto], originals: Originals) -> None:
        first = nodes[0]
        self.twins = [_twin(draft, node, originals) for node in nodes]
        self._members = []
        for node, twin in zip(nodes, self.twins):
            found = _ends(draft, node, originals)
            kind = real_type(draft, found[0])
            ends = [end.output[0] for end in found if real_type(draft, end) == kind]
            limits = _dropped_limits(draft.producer(node.input[0]), twin, self._range(draft, node))
            self._members.append(_Member(node.output[0], ends, limits, real_type(draft, node), kind))
        self.sources = [node.input[0] for node in nodes]
        self.results = [end for member in self._members for end in member.ends]
        self._is_dynamic = first.op_type == DYNAMIC
        bits = bits_of(stored_type(draft, first)) or 8
        if self._is_dynamic:
            self.subject = f"its input {first.input[0]!r} is cut to 8 bits in each run"
            self.stands_for(next(iter(draft.readers(self.results[0])), first))
        else:
            self.subject = f"{(self.twins[0].name if self.twins[0] else first.input[0])!r} has {bits} bits"
            self.stands_for(draft.producer(first.input[0]) or first)

    def _range(self, draft: MixDraft, node: NodeProto) -> tuple[float, float]:
        return _UNLIMITED

    def action(self, cure: Cure) -> str:
        return "compute on the floats; the weight stays quantized" if self._is_dynamic else "leave it in float"

    def apply(self, draft: MixDraft, cure: Cure) -> None:
        for member in self._members:
            node = draft.producer(member.integers)
            assert node is not None
            name, found = flows.owned(draft, member.integers, member.ends)
            flows.made_real(draft, name, found, member.real_type)
            source = node.input[0]
            if member.read_type != member.real_type:
                source = draft.add("Cast", [source], draft.fresh(f"{name}/cast"), to=member.real_type)
            _clip(draft, source, name, member)


def _dropped_limits(producer: NodeProto | None, twin: Value | None, ends: tuple[float, float]) -> tuple[float, float]:
    """The quantizer drops a Relu or a Clip, and lets the range clip. Another range must clip there too."""
    low, high = ends
    source = twin and twin.producer
    if twin is None:
        return (low, high) if low == 0 else _UNLIMITED
    if source is None or (producer is not None and producer.op_type == source.op):
        return _UNLIMITED
    if source.is_op("Clip"):
        return _bound(source, "min", -np.inf, low), _bound(source, "max", np.inf, high)
    return (0, np.inf) if source.is_op("Relu") else _UNLIMITED


def _clip(draft: MixDraft, source: str, result: str, member: _Member) -> None:
    if member.limits == _UNLIMITED:
        draft.bypass(result, source)
    elif member.limits == (0, np.inf):
        draft.add("Relu", [source], result)
    elif draft.opset < _OPSET_OF_CLIP_WITH_INPUTS:
        draft.add("Clip", [source], result, min=float(member.limits[0]), max=float(member.limits[1]))
    else:
        arrays = (np.array(each, dtypes.to_numpy(member.real_type)) for each in member.limits)
        draft.add("Clip", [source, *(draft.constant(f"{result}/limit", array) for array in arrays)], result)


def _grid_of(draft: MixDraft, node: NodeProto) -> _Grid:
    (scale, zero), kind = stored_steps(draft, node), stored_type(draft, node)
    assert kind is not None
    return _Grid(float(scale.item()), int(zero.item()), dtypes.to_numpy(kind))


class _Static(_Quantized):
    """Integers with one stored range, which may be changed."""

    def __init__(self, draft: MixDraft, nodes: Sequence[NodeProto], originals: Originals) -> None:
        super().__init__(draft, nodes, originals)
        self._grids: dict[Cure | None, _Grid] = {None: _grid_of(draft, nodes[0])}
        self._scale_type = int(draft.constants[nodes[0].input[1]].data_type)
        self.subject += f" for {_shown(self._grids[None])}"

    def _range(self, draft: MixDraft, node: NodeProto) -> tuple[float, float]:
        return _grid_of(draft, node).ends

    def calibrate(self, observed: Sequence[Observed], *, may_widen: bool) -> None:
        """Without observations, only the steps get finer."""
        old = self._grids[None]
        low, high = old.ends
        types = {kind for member in self._members for kind in (member.read_type, member.real_type)}
        if types != {self._scale_type} or not old.scale > 0:
            return
        elements = _UNSEEN * np.concatenate([np.zeros(1), *(each.elements for each in observed)])
        seen = Observed(elements, np.concatenate([np.zeros(1), *(each.counts for each in observed)]))
        if observed and None not in self.twins:
            low, high = float(elements.min()), float(elements.max())
            grids = (self._within_limits(low * share, high * share, old.kind) for share in _CLIPPED_SHARES)
            best = min(grids, key=lambda grid: grid.squared_error(seen))
            if best.squared_error(seen) < _WORTH_A_TRIAL * old.squared_error(seen) and low > -_MASK:
                self._grids[Cure.NEW_RANGE], self.cures = best, (Cure.NEW_RANGE, *self.cures)
        # No number of bits holds both a mask and what it is added to.
        if may_widen and old.kind.itemsize == 1 and min(low, old.ends[0]) >= -_MASK and types == {dtypes.FLOAT}:
            wide = np.dtype(old.kind.name.replace("8", "16"))
            self._grids[Cure.MORE_BITS] = self._within_limits(low * _HEADROOM, high * _HEADROOM, wide)
            self.cures = tuple(sorted([*self.cures, Cure.MORE_BITS]))

    def _within_limits(self, low: float, high: float, kind: np.dtype[np.integer]) -> _Grid:
        """A range that ends at the limits does the clipping itself."""
        floor, ceiling = max(each.limits[0] for each in self._members), min(each.limits[1] for each in self._members)
        return _Grid.between(max(low, floor), min(high, ceiling), kind)

    def action(self, cure: Cure) -> str:
        if cure is Cure.IN_FLOAT:
            return super().action(cure)
        return f"give it {'16 bits for' if cure is Cure.MORE_BITS else 'the range'} {_shown(self._grids[cure])}"

    def apply(self, draft: MixDraft, cure: Cure) -> None:
        if cure is Cure.IN_FLOAT:
            super().apply(draft, cure)
            return
        steps = self._steps(draft, self._grids[cure])
        for member in self._members:
            node = draft.producer(member.integers)
            assert node is not None
            name, found = flows.owned(draft, member.integers, member.ends)
            if cure is Cure.NEW_RANGE:
                draft.add(QUANTIZE, [node.input[0], *steps], name, name=node.name, domain=node.domain)
                for end in found.ends:
                    draft.add(DEQUANTIZE, [end.input[0], *steps], end.output[0], name=end.name, domain=node.domain)
                continue
            # Few operators move 16-bit integers, so they are dequantized at once.
            flows.made_real(draft, name, found, member.real_type)
            wide, domain = draft.fresh(f"{name}/16 bits"), draft.domain_for(16)
            draft.add(QUANTIZE, [node.input[0], *steps], wide, name=node.name, domain=domain)
            draft.add(DEQUANTIZE, [wide, *steps], name, domain=domain)

    def _steps(self, draft: MixDraft, grid: _Grid) -> list[str]:
        arrays: dict[str, Array] = {
            "scale": np.array(grid.scale, dtypes.to_numpy(self._scale_type)),
            "zero point": np.array(grid.zero, grid.kind),
        }
        return [draft.constant(f"{self._members[0].integers}/{kind}", array) for kind, array in arrays.items()]


def _shown(grid: _Grid) -> str:
    return "{:.3g} to {:.3g}".format(*grid.ends)


def _bound(clip: Node, name: str, unbounded: float, unknown: float) -> float:
    value = clip.input(name)
    stated = value.constant if value else clip.attr(name, unbounded)
    return unknown if stated is None else float(np.min(stated))

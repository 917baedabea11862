"""How closely one output must agree. That follows from what lies upstream of it, and from nothing else in the model."""

from __future__ import annotations

import dataclasses
import enum
import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

from ..graph import dtypes
from ..graph.region import Region
from ..inference.operators import Trait, any_has_trait
from ..running.samples import Sample, Values
from .lineage import Lineage

_ROUNDING = {dtypes.BFLOAT16: 5e-2, dtypes.FLOAT16: 1e-2, dtypes.FLOAT: 1e-4, dtypes.DOUBLE: 1e-9}
_HALVES = {dtypes.FLOAT16, dtypes.BFLOAT16}
# Too few elements to tell a share by.
_FEW_ELEMENTS = 64
# A probability is as exact as an element of this share of the usual size, which is 1.
_SMALL_PROBABILITY = 1e-2
_STEP_OF_A_PROBABILITY = 2.0**-7


class Distance(enum.Enum):
    """How far apart the two sides of a comparison were made."""

    SAME_KERNELS = enum.auto()
    OTHER_KERNELS = enum.auto()
    """Those round otherwise, and may then quantize otherwise."""
    OPTIMIZED = enum.auto()
    """An optimizer may also quantize the values that meet a quantized weight."""
    HALF_DEVICE = enum.auto()
    SOURCE = enum.auto()
    """One side was exported or converted from the other."""


@dataclass(frozen=True)
class Tolerance:
    """An element may be off by `relative` times the sum of its own magnitude and the output's usual one."""

    relative: float
    overall: float = math.inf
    """Where single elements stray far: the most that the errors may be on average."""
    may_cancel: bool = False
    """The operands were about 1, so an output that is much smaller is only as exact as they are."""
    a_step_away: float = 0.0
    """The share of an integer output that may be off by 1, as a quantizer may round a half either way."""
    exact_type: bool = True
    absolute: float = 0.0
    """What an approximation or a probability may be off by besides."""
    is_coarse: bool = False
    """Something upstream has fewer bits than float32, and so a narrower range."""
    is_quantized: bool = False
    is_probability: bool = False
    is_level: bool = False
    by_columns: bool = False
    """Columns of unlike scale are judged apart."""
    parts: tuple[tuple[int, Tolerance], ...] = ()
    parts_axis: int = 0

    @classmethod
    def of(cls, types: Collection[int], *, same_runtime: bool) -> Tolerance:
        """The coarsest float type decides."""
        coarsest = max(_ROUNDING.get(dtype, 0.0) for dtype in (*types, dtypes.DOUBLE))
        return cls(coarsest if same_runtime else min(max(10 * coarsest, 1e-5), 5e-2))

    @property
    def in_any_type(self) -> Tolerance:
        return dataclasses.replace(self, exact_type=False)


_BY_BITS = {8: Tolerance(0.75, overall=0.1), 4: Tolerance(2.0, overall=0.3)}
_REQUANTIZED = Tolerance(0.15, overall=0.02)
_WITHOUT_ROUNDED_STATES = Tolerance(0.5, overall=0.04)
_ON_HALF_DEVICES = Tolerance(0.25, overall=0.03)
# Below that of a device, which also rounds the sums inside its kernels.
_CONVERTED = {dtypes.FLOAT16: Tolerance(0.2, overall=0.02), dtypes.BFLOAT16: Tolerance(0.4, overall=0.04)}
_APPROXIMATED = Tolerance(0.05, overall=0.01)


@dataclass(frozen=True)
class Standard:
    """What all outputs of one comparison share."""

    distance: Distance
    in_float32: bool = False
    """One side computes doubles in float32."""
    exact_type: bool = True
    stated: float | None = None
    """By `--tolerance`."""
    converted_to: int = 0
    """The half type of a converted model whose only errors are those of its roundings."""

    def tolerance(self, lineage: Lineage) -> Tolerance:
        is_requantized = lineage.is_requantized or (bool(lineage.bits) and self.distance is Distance.OPTIMIZED)
        is_quantized = bool(lineage.bits) if self.distance is Distance.SOURCE else is_requantized
        is_quantized &= self.distance is not Distance.SAME_KERNELS
        types = lineage.computed_in | (lineage.stored_in if self.distance is Distance.SOURCE else set())
        usual = self._usual(lineage, types or lineage.stored_in, is_quantized=is_quantized)
        is_half = self.distance is Distance.HALF_DEVICE or not _HALVES.isdisjoint(types)
        tolerance = usual if self.stated is None else Tolerance(self.stated)
        has_few_bits = is_quantized or (bool(self.converted_to) and self.stated is None)
        floor = max(tolerance.relative * _SMALL_PROBABILITY, _STEP_OF_A_PROBABILITY if has_few_bits else 0)
        return dataclasses.replace(
            tolerance,
            exact_type=self.exact_type,
            absolute=min(floor, _STEP_OF_A_PROBABILITY) if lineage.is_probability else 0.0,
            is_coarse=is_half or is_quantized or lineage.is_approximate,
            is_quantized=is_quantized,
            is_probability=lineage.is_probability,
            is_level=lineage.is_level and is_quantized,
            by_columns=True,
            parts=tuple((size, self.tolerance(part)) for size, part in lineage.parts),
            parts_axis=lineage.parts_axis,
        )

    def _usual(self, lineage: Lineage, types: Collection[int], *, is_quantized: bool) -> Tolerance:
        on_device = self.distance is Distance.HALF_DEVICE
        if is_quantized and self.distance is Distance.SOURCE:
            return _BY_BITS[lineage.bits]
        if is_quantized:
            return _BY_BITS[8] if on_device or lineage.is_approximate else _REQUANTIZED
        if self.converted_to and not lineage.is_approximate:
            return _CONVERTED[self.converted_to]
        if on_device:
            return _ON_HALF_DEVICES
        if lineage.is_approximate:
            return _APPROXIMATED
        types = {*types, dtypes.FLOAT} if self.in_float32 else types
        return Tolerance.of(types, same_runtime=self.distance is Distance.SAME_KERNELS)


def for_region(region: Region, types: Collection[int], sample: Sample, wanted: Sequence[Any]) -> Tolerance:
    """For a few nodes that compute in `types`, on generated inputs."""
    if any_has_trait(region.operators, Trait.QUANTIZES_STATE):
        return _WITHOUT_ROUNDED_STATES
    tolerance = dataclasses.replace(Tolerance.of(types, same_runtime=True), may_cancel=True)
    if not any_has_trait(region.operators, Trait.QUANTIZES):
        return tolerance
    is_small = all(getattr(output, "size", 0) < _FEW_ELEMENTS for output in wanted)
    return dataclasses.replace(tolerance, a_step_away=1.0 if is_small or sample.values is Values.TIES else 0.05)

"""How closely two runs must agree."""

from __future__ import annotations

import dataclasses
from collections.abc import Collection, Sequence
from typing import Any

from ..graph import dtypes
from ..graph.region import Region
from ..graph.view import Model, Node
from ..inference.operators import Trait, any_has_trait, has_trait
from ..options import Options
from ..rewriter.mend import Outcome
from ..runtimes.runtime import Runtime
from .compare import Tolerance
from .region_inputs import Case, Values

_BY_BITS = {8: Tolerance(0.75, overall=0.1), 4: Tolerance(2.0, overall=0.3)}
_REQUANTIZED = Tolerance(0.15, overall=0.02)
_WITHOUT_ROUNDED_STATES = Tolerance(0.5, overall=0.04)
# Too few elements to tell a share by.
_FEW_ELEMENTS = 64
_ON_HALF_DEVICES = Tolerance(0.25, overall=0.03)
_APPROXIMATED = Tolerance(0.05, overall=0.01)


def quantized_bits(node: Node) -> int | None:
    """8 or 4 for a node that works on quantized values."""
    if has_trait(node.op, Trait.PACKS_WEIGHTS):
        return 8 if node.attr("bits") == 8 else 4
    if not has_trait(node.op, Trait.QUANTIZES | Trait.READS_QUANTIZED):
        return None
    names = [dtypes.name(value.fact.dtype) for value in (*node.inputs, *node.outputs)]
    return 4 if any(name.endswith(("int4", "int2", "e2m1")) for name in names) else 8


def float_types(model: Model) -> set[int]:
    return {value.fact.dtype for node in model.nodes() for value in (*node.inputs, *node.outputs)} & dtypes.FLOATS


def between_runs(model: Model, *, same_kernels: bool, in_float32: bool = False) -> Tolerance:
    """For two runs that should compute the same. Other kernels round otherwise, and may then quantize otherwise.

    `calls` also has the operators that lowerings have replaced.
    """
    if not same_kernels and any_has_trait((op for _, op, _ in model.calls), Trait.QUANTIZES):
        return _REQUANTIZED
    return Tolerance.of(float_types(model) | ({dtypes.FLOAT} if in_float32 else set()), same_runtime=same_kernels)


def loosest(usual: Tolerance, runtime: Runtime, outcome: Outcome) -> Tolerance:
    """For a whole model, where the runtime computes in float16 or a lowering approximates."""
    others = [_ON_HALF_DEVICES] * runtime.target.computes_in_float16 + [_APPROXIMATED] * outcome.is_approximate
    widest = max([usual, *others], key=lambda tolerance: tolerance.relative)
    return widest if usual is not _REQUANTIZED or not others else _BY_BITS[8]


def against_source(model: Model) -> Tolerance:
    """For a model and the one that it was exported or converted from. The coarsest type decides."""
    bits = min(filter(None, map(quantized_bits, model.nodes())), default=None)
    return _BY_BITS[bits] if bits else Tolerance.of(float_types(model), same_runtime=False)


def chosen(options: Options, usual: Tolerance) -> Tolerance:
    return usual if options.tolerance is None else Tolerance(options.tolerance)


def for_region(region: Region, types: Collection[int], case: Case, wanted: Sequence[Any]) -> Tolerance:
    """For a few nodes that compute in `types`, on generated inputs."""
    if any_has_trait(region.operators, Trait.QUANTIZES_STATE):
        return _WITHOUT_ROUNDED_STATES
    tolerance = dataclasses.replace(Tolerance.of(types, same_runtime=True), may_cancel=True)
    if not any_has_trait(region.operators, Trait.QUANTIZES):
        return tolerance
    is_small = all(getattr(output, "size", 0) < _FEW_ELEMENTS for output in wanted)
    return dataclasses.replace(tolerance, a_step_away=1.0 if is_small or case.values is Values.TIES else 0.05)

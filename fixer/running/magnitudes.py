"""How large the inner values of a model get on some inputs."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Sequence

from onnx.helper import make_node

from ..graph import dtypes
from ..graph.facts import Range
from ..graph.region import Region
from ..runtimes.runtime import Feeds
from .executor import Executor

_ENDS = ("ReduceMin", "ReduceMax")


def float_values(region: Region) -> list[str]:
    """The float32 tensors that the region is fed or computes, in order."""
    computed = (name for node in region.nodes if node.op_type != "Constant" for name in node.output)
    facts = ((name, region.fact(name)) for name in (*region.inputs, *computed))
    return [name for name, fact in facts if fact.kind == "tensor" and fact.dtype == dtypes.FLOAT and fact.size != 0]


def spans(executor: Executor, region: Region, feeds: Sequence[Feeds]) -> list[dict[str, Range]]:
    """For each of `feeds`, the lowest and the highest element of each float32 value that is finite there."""
    names = float_values(region)
    ends = [make_node(op, [name], [f"{name}/{op}"], keepdims=0) for name in names for op in _ENDS]
    # Each end follows its value at once, so that the runtime can free the value.
    made = {name: place for place, node in enumerate(region.nodes) for name in node.output}
    placed = [*enumerate(region.nodes), *((made.get(end.input[0], -1), end) for end in ends)]
    nodes = [node for _, node in sorted(placed, key=lambda pair: pair[0])]
    measured = dataclasses.replace(region, nodes=nodes, outputs=[end.output[0] for end in ends])
    found = []
    for numbers in executor.evaluate(measured, feeds if names else ()):
        pairs = zip(names, (numbers or [])[::2], (numbers or [])[1::2])
        found.append({name: Range(float(low), float(high)) for name, low, high in pairs if _is_finite(low, high)})
    return found or [{} for _ in feeds]


def _is_finite(*numbers: float) -> bool:
    return all(map(math.isfinite, numbers))

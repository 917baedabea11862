"""What the changes cost: nodes, bytes and run time, before and after."""

from __future__ import annotations

from ..graph.region import nested_nodes
from ..results import Cost
from .candidate import Candidate
from .executor import Version


def measured(candidate: Candidate) -> Cost | None:
    """None for a model that did not change."""
    before, after = candidate.original, candidate.result
    if after is before:
        return None
    executor, runtime = candidate.executor, candidate.runtimes.baseline
    timed = [executor.seconds(runtime, version) for version in (before, after)]
    samples = [sample for sample in timed[1] if sample.is_usual]
    shared = [sample for sample in samples if sample in timed[0]]
    seconds = [sum(each[sample] for sample in shared) / len(shared) if shared else None for each in timed]
    if samples and not shared:
        seconds[1] = sum(timed[1][sample] for sample in samples) / len(samples)
    sizes = executor.stored.size, executor.stored.size_of(after.proto)
    return Cost(_nodes(Version(executor.stored, None)), _nodes(after), *sizes, seconds[0], seconds[1])


def _nodes(version: Version) -> int:
    model = version.skeleton
    nodes = [*model.graph.node, *(node for function in model.functions for node in function.node)]
    return sum(node.op_type != "Constant" for node in nested_nodes(nodes))

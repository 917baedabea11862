"""What the changes cost: nodes, bytes and run time, before and after."""

from __future__ import annotations

from ..graph.region import nested_nodes
from ..results import Cost
from ..running.candidate import Candidate
from ..running.executor import Version


def measured(candidate: Candidate) -> Cost | None:
    """None for a model that did not change. The two parts of `--rest` count together."""
    before, after = candidate.original, candidate.result
    parts = after.parts or (after,)
    if after is before:
        return None
    executor, runtime = candidate.executor, candidate.runtimes.baseline
    timed = [executor.seconds(runtime, version) for version in (before, after)]
    samples = [sample for sample in timed[1] if sample.is_usual]
    shared = [sample for sample in samples if sample in timed[0]]
    seconds = [sum(each[sample] for sample in shared) / len(shared) if shared else None for each in timed]
    if samples and not shared:
        seconds[1] = sum(timed[1][sample] for sample in samples) / len(samples)
    sizes = executor.stored.size, sum(executor.stored.size_of(part.proto) for part in parts)
    return Cost(_nodes(Version(executor.stored, None)), sum(map(_nodes, parts)), *sizes, seconds[0], seconds[1])


def _nodes(version: Version) -> int:
    model = version.skeleton
    nodes = [*model.graph.node, *(node for function in model.functions for node in function.node)]
    return sum(node.op_type != "Constant" for node in nested_nodes(nodes))

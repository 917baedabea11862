"""A model as it runs on one input: with the branches that it takes in the place of its Ifs."""

from __future__ import annotations

import dataclasses

import onnx

from ..graph.region import Region
from ..graph.view import Value
from ..runtimes.runtime import Feeds
from .candidate import Candidate


def as_taken(candidate: Candidate, feeds: Feeds) -> tuple[Region, dict[str, Value]]:
    """The region, and its values by name. A merged decoder is nothing but one If."""
    region = candidate.region
    values = {value.name: value for value in candidate.model.main.definitions()}
    index = 0
    while index < len(region.nodes):
        proto, index = region.nodes[index], index + 1
        node = values[proto.output[0]].producer if proto.op_type == "If" and proto.output[0] in values else None
        if node is None or (found := candidate.executor.inner_values(region, proto.input, feeds)) is None:
            continue
        title = "then_branch" if found[proto.input[0]].all() else "else_branch"
        body = next(attribute.g for attribute in proto.attribute if attribute.name == title)
        inner = {value.name: value for value in node.attrs[title].definitions()}
        if not values.keys().isdisjoint(inner.keys() - set(proto.output)):
            continue
        pairs = [(info.name, name) for info, name in zip(body.output, proto.output) if info.name != name]
        passed = [onnx.helper.make_node("Identity", [source], [name]) for source, name in pairs]
        values |= inner
        region = dataclasses.replace(
            region,
            nodes=[*region.nodes[: index - 1], *body.node, *passed, *region.nodes[index:]],
            constants={**region.constants, **{tensor.name: tensor for tensor in body.initializer}},
            facts={**region.facts, **{name: value.fact for name, value in inner.items()}},
        )
        index -= 1
    return region, values

"""One side of a comparison, which can be run again to see inner values or in another form."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from ..graph.region import Region
from ..inference.operators import Trait, any_has_trait
from ..runtimes.runtime import Feeds, Runtime
from .candidate import Candidate
from .executor import Executor, Version, handed_on
from .seeding import seeded

Arrays = dict[str, Any]


@dataclass(frozen=True, eq=False)
class Side:
    executor: Executor
    runtime: Runtime
    region: Region
    optimize: bool = False
    rest: Region | None = None
    """What runs after `region`, on the CPU."""
    own_feeds: Callable[[Feeds], Feeds] = dict
    """For a model whose inputs have other names or types."""
    output_names: Sequence[str] | None = None
    """Its name for each of the compared outputs, or "" where it lacks one."""
    memory: dict[Any, Any] = field(default_factory=dict)
    """What was found out about it, by sample."""
    is_converted: bool = False

    @classmethod
    def of(cls, candidate: Candidate, runtime: Runtime, version: Version, *, optimize: bool = False) -> Side:
        is_converted = bool(candidate.precision) and version is candidate.result
        if candidate.parts is not None and version is candidate.result:
            front, rest = candidate.parts
            return cls(candidate.executor, runtime, front.region, optimize, rest.region, is_converted=is_converted)
        return cls(candidate.executor, runtime, candidate.region_of(version), optimize, is_converted=is_converted)

    @property
    def is_in_half(self) -> bool:
        return self.is_converted or self.runtime.target.computes_in_float16

    @property
    def outputs(self) -> Sequence[str]:
        return (self.rest or self.region).outputs if self.output_names is None else self.output_names

    @cached_property
    def names(self) -> Collection[str]:
        """Of all that it computes."""
        nodes = (*self.region.nodes, *(self.rest.nodes if self.rest else ()))
        return {name for node in nodes for name in node.output}

    def with_region(self, region: Region) -> Side:
        return dataclasses.replace(self, region=region, memory={})

    def with_rest_joined(self) -> Side:
        """The two parts as one region. What the rest computes again from constants is there once."""
        assert self.rest is not None
        made = {name for node in self.region.nodes for name in node.output}
        joined = dataclasses.replace(
            self.region,
            nodes=[*self.region.nodes, *(node for node in self.rest.nodes if made.isdisjoint(node.output))],
            outputs=self.rest.outputs,
            constants={**self.rest.constants, **self.region.constants},
            facts={**self.rest.facts, **self.region.facts},
        )
        return dataclasses.replace(self, region=joined, rest=None, memory={})

    def values(self, names: Sequence[str], feeds: Sequence[Feeds], **request: Any) -> list[Arrays | None]:
        """For each of `feeds`, these values. None where it does not run."""
        if self.rest is None:
            return self._run(self.runtime, self.region.part(filter(None, names)), feeds, **request)
        made = {name for node in self.region.nodes for name in node.output}
        rest = self.rest.part(name for name in names if name not in made or name in self.rest.outputs)
        front = self.region.part([*self.region.outputs, *(name for name in names if name in made)])
        found = []
        for each, crossed in zip(feeds, self._run(self.runtime, front, feeds, **request)):
            crossed = crossed and handed_on(front.model(declare_outputs=True), list(crossed.values()))
            (later,) = self._run(self.executor.runtimes.evaluators[0], rest, [{**each, **(crossed or {})}])
            found.append(None if crossed is None or later is None else crossed | later)
        return found

    def _run(self, runtime: Runtime, region: Region, feeds: Sequence[Feeds], **request: Any) -> list[Arrays | None]:
        if not region.outputs:
            return [{} for _ in feeds]
        # Only an evaluator finds the types of outputs by itself.
        model = region.model(declare_outputs=runtime not in self.executor.runtimes.evaluators)
        if any_has_trait(region.operators, Trait.RANDOM):
            model, request = seeded(model), {**request, "reload": True}
        fed = [{**each, **self.own_feeds(each)} for each in feeds]
        runs = self.executor.run_model(runtime, model, fed, optimize=self.optimize, **request)
        outputs = map(runs.outputs, range(len(feeds)))
        return [None if each is None else dict(zip(region.outputs, each)) for each in outputs]

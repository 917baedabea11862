"""What a rule may ask about the model and the run."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any

from ..building.builder import Builder
from ..errors import Inapplicable
from ..freeing.planner import Freeing, plan
from ..graph import convert
from ..graph.edit import Edit
from ..graph.facts import Fact, Shape
from ..graph.view import Fault, Model, Node, Value
from ..inference.declarations import Declarations
from ..inference.symbols import Symbols
from ..inference.trial import Evidence, fault_at, trial
from ..inference.walker import Inference
from ..options import Options
from ..runtimes import targets
from ..runtimes.installed import Runtimes
from ..runtimes.runtime import Runtime
from ..sizes.algebra import Expr
from ..sizes.conditions import Condition, strongest
from ..sizes.solving import Solution, solve

_NUMBERS = itertools.count()


class Context:
    """Lives for one sweep."""

    def __init__(self, inference: Inference, options: Options, runtimes: Runtimes) -> None:
        self.number = next(_NUMBERS)
        self._inference = inference
        self._runtimes = runtimes
        self._options = options
        self._obstacles: dict[tuple[int, str], str | None] = {}
        self._abilities: dict[str, Any] = {}
        self.model: Model = inference.model
        self.symbols: Symbols = inference.symbols
        self.targets = options.targets
        self.has_float16_target = any(targets.named(name).computes_in_float16 for name in options.runtime_targets)
        self.unsafe = options.unsafe
        self.without = options.without
        self.freed_names = {dim for dims in options.shapes.values() for dim in dims if isinstance(dim, str)}
        """The dimensions that the user asks to be free."""
        self.annotate = options.annotate
        self.conditions: dict[Condition, Node] = {}
        """What the nodes so far need of the sizes, and the first node that needs each."""

    def trial(self, facts: Mapping[Value, Fact], reader: Node | None = None, *, faults: int = 120) -> Evidence:
        """What would speak against the values having these facts, for one reader or for all, up to so many faults."""
        return trial(self._inference, facts, reader, faults)

    def infer(self, node: Node) -> None:
        """Give a new node's outputs their facts."""
        self._inference.infer(node)

    def can_write(self, node: Node, write: Callable[[Builder], object]) -> bool:
        """Whether `write` builds its nodes before this one without giving up. Nothing is changed."""
        edit = Edit(self.model, "", node, lambda _: None)
        edit.infer, checkpoint = self.infer, edit.checkpoint(node)
        try:
            write(Builder(edit, node))
        except Inapplicable:
            return False
        finally:
            edit.rollback(checkpoint)
        return True

    def freeing(self, traced: Mapping[Expr, int], shapes: Mapping[Value, Shape] | None = None) -> Freeing:
        """How the model works at every size of dimensions that were traced at these. Raises Stuck."""
        inputs = (port.value for port in self.model.main.inputs if port.value.weight is None)
        own = {value: value.fact.shape for value in inputs if value.fact.shape}
        return plan(self._inference, own | dict(shapes or {}), traced)

    def fault_at(self, node: Node, opset: int) -> Fault | None:
        """The node's fault if it were written in another opset."""
        return fault_at(self._inference, node, opset)

    @cached_property
    def solution(self) -> Solution:
        """What the conditions of a whole sweep leave free, and the other sizes in those terms."""
        return solve(strongest([c for c in self.conditions if c.on_inputs]), list(self.symbols.inputs))

    @cached_property
    def claims(self) -> Declarations:
        return Declarations(self.model, self.symbols, list(self.conditions))

    def abilities(self, target: str) -> Any:
        """What a target tells its own rules about its installed runtime. None where it is absent or no target."""
        if target not in self._abilities:
            runtime = self._runtimes.of(target) if target in self._options.rule_targets else None
            self._abilities[target] = runtime.target.abilities(runtime) if runtime and runtime.is_installed else None
        return self._abilities[target]

    @cached_property
    def _strict_runtimes(self) -> list[Runtime]:
        """A model that the baseline's runtime does not load cannot be compared, so its limits count from the start."""
        baseline = self._runtimes.baseline
        return [baseline] if baseline.is_installed and self._options.rule_targets - {targets.SPEC} else []

    def newest_opset(self, domain: str = "", at_most: int = 1 << 31) -> int:
        """The newest opset that a repair may call for."""
        return min([at_most, *(runtime.newest_opset(domain, at_most) for runtime in self._strict_runtimes)])

    def newest_ir_version(self, at_most: int) -> int:
        return min([at_most, *(runtime.newest_ir_version(at_most) for runtime in self._strict_runtimes)])

    def opset_obstacle(self, opset: int, domain: str = "") -> str | None:
        """Why the model cannot be converted to this opset, if it cannot."""
        if (opset, domain) not in self._obstacles:
            newest = min(self.newest_opset(domain, opset), self.model.opset_limits.get(domain, opset))
            too_new = f"the model must stay at opset {newest} or below" if opset > newest else None
            self._obstacles[opset, domain] = too_new or convert.obstacle(self.model, domain, opset)
        return self._obstacles[opset, domain]

"""Finds legal nodes for one illegal node, by trying lowerings and the lowerings of what they write."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import onnx

from .. import limits
from ..building import older
from ..building.builder import Builder
from ..errors import Inapplicable
from ..graph import dtypes
from ..graph.edit import Checkpoint, Edit
from ..graph.view import Node, Value
from ..judge import wording
from ..judge.failures import Failure
from ..rewriter.context import Context
from ..rewriter.repairs import guarded
from ..runtimes.complaints import FailureKind
from . import costs
from .demands import Demand
from .lowering import Lowering

_OPTIONAL = onnx.defs.OpSchema.FormalParameterOption.Optional
_CHEAP_FACTOR = 24
_NODES_TO_WRITE_TWICE = 2000
Objection = tuple[Demand, Failure]
Path = tuple[tuple[Lowering, str], ...]
"""The lowerings that led to a node, each with the operator that it replaced."""


@dataclass(frozen=True)
class Plan:
    """The nodes of a lowering that succeeded, kept out of the graph until the repair is applied."""

    lowerings: list[Lowering]
    nodes: list[tuple[Node, list[Value]]]
    """Each with its inputs."""
    results: list[Value]
    adds_doubles: bool
    outgrowing: Value | None
    """A tensor that grows faster with the sizes than any of the node's own."""

    def apply(self, node: Node, edit: Edit) -> None:
        edit.before(node)
        for made, inputs in self.nodes:
            made.inputs.extend(inputs)
            edit.adopt(made)
        edit.replace(node, *self.results)


@dataclass(frozen=True)
class Toolbox:
    """What all searches in one model share."""

    lowerings: Sequence[Lowering]
    demands: Sequence[Demand]
    objection: Callable[[Node], Objection | None]
    """The first demand that a node does not meet."""
    spent: Mapping[Node, frozenset[str]]
    """For a node that a lowering wrote, the lowerings that led to it. They would only write it again."""
    banned_types: frozenset[int] = frozenset()


@dataclass(frozen=True)
class _Attempt:
    lowering: Lowering
    arguments: tuple[Any, ...]
    lowers_further: bool
    """Whether its nodes may be lowered in turn."""


@dataclass(frozen=True)
class _Written:
    """Legal nodes that stand in the graph, before the node that they will replace."""

    lowerings: list[Lowering]
    results: list[Value]
    checkpoint: Checkpoint


@dataclass
class Obstacles:
    """Why a search found nothing."""

    reasons: dict[str, None] = field(default_factory=dict)
    demands: dict[Demand, None] = field(default_factory=dict)
    """Those that objected to what a lowering wrote."""
    needed_opset: int = 0
    needs_doubles: bool = False
    has_unsafe_lowering: bool = False
    failed_jointly: bool = False
    """The nodes of a lowering were legal one by one, and not together."""


@dataclass(frozen=True)
class Allowance:
    """What a search may resort to. Each is allowed only where nothing was found without it."""

    doubles: bool = False
    """In a node that has none."""
    unsafe: bool = False
    failing_together: bool = False
    """Nodes that are legal one by one."""


class _Costly(Exception):
    """The nodes of an attempt cost so much that the others come first."""

    def __init__(self, work: float) -> None:
        self.work = work


class Search:
    def __init__(
        self,
        toolbox: Toolbox,
        context: Context,
        node: Node,
        failure: Failure,
        allowance: Allowance,
        *,
        retypes_first: bool,
        passes_over: int = 0,
    ) -> None:
        """`passes_over` is how many plans are dropped before one is taken."""
        self._passes_over = passes_over
        self._toolbox, self._node, self._failure = toolbox, node, failure
        self._allowance, self._retypes_first = allowance, retypes_first
        self._may_have_doubles = allowance.doubles or costs.has_doubles([node]) or node.function is not None
        self._edit = Edit(context.model, "", node, lambda _: None)
        self._edit.infer = context.infer
        self._budget = limits.LOWERINGS_PER_NODE
        self.obstacles = Obstacles()

    def plan(self) -> Plan | None:
        """The graph is as it was afterwards."""
        written = self._replacement(self._node, self._failure.kind, ())
        if written is None:
            return None
        new, old = written.checkpoint.new_nodes(), [self._node]
        cost, adds_doubles = costs.estimate(new), costs.has_doubles(new) and not costs.has_doubles(old)
        outgrowing = cost.largest if cost.outgrows(costs.estimate(old)) else None
        nodes = [(made, list(made.inputs)) for made in new]
        for made, _ in nodes:
            made.made_by = written.lowerings[0].name
            made.inputs.clear()
            made.scope.unlink(made)
        return Plan(written.lowerings, nodes, written.results, adds_doubles, outgrowing)

    def _attempts(self, node: Node, kind: FailureKind, path: Path) -> Iterator[_Attempt]:
        suited = [each for each in self._toolbox.lowerings if kind in each.kinds and self._may_use(each, node, path)]
        # Another type alone is the smallest change, so it comes first.
        first = [(lowering, False) for lowering in suited if lowering.retypes and self._retypes_first]
        for lowering, lowers_further in (*first, *((lowering, True) for lowering in suited)):
            for arguments in [(variant,) for variant in lowering.variants] or [()]:
                yield _Attempt(lowering, arguments, lowers_further)

    def _may_use(self, lowering: Lowering, node: Node, path: Path) -> bool:
        is_circle = (lowering, node.op) in path and not lowering.recurses
        if not lowering.suits(node) or is_circle or lowering.name in self._toolbox.spent.get(node, ()):
            return False
        self.obstacles.has_unsafe_lowering |= bool(lowering.unsafe)
        return self._allowance.unsafe or not lowering.unsafe

    def _replacement(self, node: Node, kind: FailureKind, path: Path) -> _Written | None:
        """Put legal nodes before the node. A cheap lowering is taken at once, and otherwise the cheapest."""
        postponed: list[tuple[float, _Attempt]] = []
        own = costs.estimate([node])
        for attempt in self._attempts(node, kind, path) if len(path) < limits.LOWERING_DEPTH else ():
            try:
                if written := self._tried(attempt, node, path, own):
                    return written
            except _Costly as costly:
                postponed.append((costly.work, attempt))
        postponed.sort(key=lambda pair: pair[0])
        return next(filter(None, (self._tried(attempt, node, path, None) for _, attempt in postponed)), None)

    def _tried(self, attempt: _Attempt, node: Node, path: Path, own: costs.Estimate | None) -> _Written | None:
        """Raises _Costly where its nodes cost far more than `own`."""
        if self._budget <= 0:
            return None
        lowering, checkpoint = attempt.lowering, self._edit.checkpoint(node)
        try:
            results = guarded(lowering, node, self._write, attempt, node)
            self._screen(checkpoint, own, retypes=lowering.retypes)
            self._budget -= len(path) < 2
            used = self._legalize(checkpoint, results, (*path, (lowering, node.op)), attempt.lowers_further)
            if not path and self._passes_over:
                self._passes_over -= 1
                raise Inapplicable
        except Inapplicable as reason:
            if str(reason) and not path and not lowering.retypes:
                self.obstacles.reasons[str(reason)] = None
            self._edit.rollback(checkpoint)
            return None
        except _Costly:
            self._edit.rollback(checkpoint)
            raise
        return _Written([lowering, *used], results, checkpoint)

    def _screen(self, checkpoint: Checkpoint, own: costs.Estimate | None, *, retypes: bool) -> None:
        """What the new nodes show without asking any runtime."""
        nodes = checkpoint.new_nodes()
        if not self._may_have_doubles and costs.has_doubles(nodes):
            self.obstacles.needs_doubles = dtypes.DOUBLE not in self._toolbox.banned_types
            raise Inapplicable
        kept = (made for made in nodes if made.function_key == checkpoint.node.function_key and made.op != "Cast")
        if any(made.inputs[0].fact.dtype in self._toolbox.banned_types for made in kept if retypes):
            raise Inapplicable
        if own is not None and len(nodes) < _NODES_TO_WRITE_TWICE:
            cost = costs.estimate(nodes)
            if cost.outgrows(own) or cost.work > _CHEAP_FACTOR * own.work:
                raise _Costly(cost.work * cost.growth)

    def _write(self, attempt: _Attempt, node: Node) -> list[Value]:
        self._edit.rule = attempt.lowering.name
        found = type(attempt.lowering).write(Builder(self._edit, node), node, *attempt.arguments)
        results = [found] if isinstance(found, Value) else list(found)
        results += [None] * (len(node.outputs) - len(results))
        for output, result in zip(node.outputs, results):
            if not result and self._edit.is_read(output):
                raise Inapplicable(f"nothing else gives its output {output.name!r}")
        is_dead = not any(map(self._edit.is_read, node.outputs))
        return [
            result if result and (is_dead or self._edit.is_read(output)) else Value("", node.scope)
            for output, result in zip(node.outputs, results)
        ]

    def _legalize(
        self, checkpoint: Checkpoint, results: list[Value], path: Path, lowers_further: bool
    ) -> list[Lowering]:
        """Make the nodes since the checkpoint legal, or raise Inapplicable. Returns the lowerings that this took."""
        given, used = [value for value in results if value], list[Lowering]()
        with self._edit.reserving(given):
            self._edit.prune(checkpoint)
            self._prepare(checkpoint.new_nodes(), given)
            for made in checkpoint.new_nodes():
                used += self._legalize_node(made, checkpoint.node, path, lowers_further)
            self._edit.prune(checkpoint)
            for made in checkpoint.new_nodes():
                self._edit.infer(made)
            if len(path) == 1 and not self._allowance.failing_together:
                self._require_legal_together(checkpoint, given, path)
        return used

    def _prepare(self, nodes: Sequence[Node], results: Sequence[Value]) -> None:
        for made in nodes:
            self._drop_unread_outputs(made)
        inner = [each for made in nodes for body in made.bodies for scope in body.nested() for each in scope]
        is_runnable = not any(made.read_as or made.fault for made in (*nodes, *inner))
        for demand in self._toolbox.demands if len(nodes) > 1 and is_runnable else ():
            demand.look_ahead(nodes, results)

    def _drop_unread_outputs(self, made: Node) -> None:
        """A runtime may get an optional output wrong that nobody asks for."""
        schema = made.schema
        while schema and len(made.outputs) > 1 and not self._edit.is_read(made.outputs[-1]):
            if schema.raw.outputs[-1].option != _OPTIONAL or len(made.outputs) - 1 not in schema.output_counts:
                return
            made.outputs.pop()

    def _legalize_node(self, made: Node, replaced: Node, path: Path, lowers_further: bool) -> list[Lowering]:
        self._edit.infer(made)
        objection = self._toolbox.objection(made)
        used = self._restate_bodies(made, path) if objection is None else []
        if objection is None and made.bodies:
            # A runtime can be asked about it only now that its bodies are in the model's opset.
            objection = self._toolbox.objection(made)
        if objection is None:
            return used
        if written := self._replacement(made, objection[1].kind, path) if lowers_further else None:
            self._edit.before(made).replace(made, *written.results)
            return used + written.lowerings
        demand, failure = objection
        if lowers_further:
            self.obstacles.demands[demand] = None
        self.obstacles.needed_opset = max(self.obstacles.needed_opset, made.read_as)
        reason = f"{path[-1][0].name} needs {made.op}, and {wording.of_failure(failure)}"
        raise Inapplicable("" if made.op == replaced.op else reason)

    def _require_legal_together(self, checkpoint: Checkpoint, results: Sequence[Value], path: Path) -> None:
        nodes = checkpoint.new_nodes()
        if len(nodes) < 2 or any(made.bodies for made in nodes):
            return
        for demand in self._toolbox.demands:
            if failure := demand.joint_objection(nodes, results):
                self.obstacles.demands[demand] = None
                self.obstacles.failed_jointly |= all(made.op != checkpoint.node.op for made in nodes)
                raise Inapplicable(f"after {path[-1][0].name}, {wording.of_failure(failure)}")

    def _restate_bodies(self, node: Node, path: Path) -> list[Lowering]:
        """Write the nodes in a new node's bodies in the model's opset, so that the rewrite can run."""
        used = []
        for inner in [each for body in node.bodies for each in body]:
            if inner.read_as:
                older.restate_if_possible(self._edit, inner)
            if not inner.read_as:
                used += self._restate_bodies(inner, path)
                continue
            written = self._replacement(inner, FailureKind.UNKNOWN, path)
            if written is None:
                raise Inapplicable(f"{path[-1][0].name} needs {inner.op}, which this opset cannot say")
            used += written.lowerings
            self._edit.before(inner).replace(inner, *written.results)
        return used

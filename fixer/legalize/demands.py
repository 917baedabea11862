"""A demand says which nodes are illegal, and why."""

from __future__ import annotations

import difflib
import enum
from collections.abc import Collection, Iterator, Sequence

import onnx

from ..building import older
from ..errors import Inapplicable, UsageError
from ..graph import convert, schemas
from ..graph.view import Model, Node, Value
from ..inference.narrow_integers import serving_as_sizes
from ..judge.failures import Failure
from ..options import Options
from ..rewriter import registry
from ..rewriter.banned_types import banned_types, type_named
from ..rewriter.rule import BaseRule
from ..runtimes.complaints import FailureKind
from ..runtimes.runtime import Runtime


class Insistence(enum.Enum):
    """What follows where no lowering meets an objection."""

    REFUSES = enum.auto()
    NOTES = enum.auto()
    LEAVES_TO_THE_RUN = enum.auto()
    """The run of the whole model in the target has the last word."""


class Demand:
    name = ""
    """The rule name under which a node that stays illegal is refused."""
    runtime_name = ""
    """The target that makes the demand, if one does."""
    advice = ""
    insistence = Insistence.REFUSES
    computes_in_float32 = False

    def objection(self, node: Node) -> Failure | None:
        raise NotImplementedError

    def joint_objection(self, nodes: Sequence[Node], results: Sequence[Value]) -> Failure | None:
        """To nodes that are each legal alone."""
        return None

    def look_ahead(self, nodes: Sequence[Node], results: Sequence[Value]) -> None:
        """It will be asked about each of these nodes, and may find out about all at once."""

    def failure(self, kind: FailureKind, cause: str, node: Node) -> Failure:
        return Failure(kind, self.runtime_name or self.name, cause, node=node)


class Valid(Demand):
    name = "broken-node"

    def objection(self, node: Node) -> Failure | None:
        return self.failure(FailureKind.UNKNOWN, node.fault.message, node) if node.fault else None


class AtOpset(Demand, BaseRule):
    """The model is written at another opset than it has, as `--opset` or a target demands.

    A node keeps its operator wherever the older or newer opset can say it. Any other is lowered, or refused.

        before: y = ReduceMean(x, {1}), at opset 18
        after:  y = ReduceMean<axes = [1]>(x), at opset 11

    Safety: safe. Below opset 14 a Reshape cannot be given a size of 0, so one that may get it has an Expand before it.
    """

    name = "opset"  # type: ignore[misc]
    is_lowering = True
    advice = "choose a later opset, or export the node in another way"

    def objection(self, node: Node) -> Failure | None:
        opset = node.scope.root.opsets.get(node.domain, 0)
        try:
            if node.read_as > opset:
                older.form_at(node, opset)
            obstacle = convert.node_obstacle(node, opset) if node.read_as else None
        except Inapplicable as reason:
            obstacle = str(reason)
        if obstacle is None:
            return None
        is_absent = schemas.find(node.op, node.domain, opset) is None
        return self.failure(FailureKind.OPERATOR if is_absent else FailureKind.UNKNOWN, obstacle, node)


class Without(Demand):
    name = "without"
    advice = "export it with other operators, or allow this one"

    def __init__(self, options: Options, model: Model) -> None:
        self._banned = frozenset("" if name == "ai.onnx" else name for name in options.without)
        self._only = None if options.only_operators is None else {"Constant", *options.only_operators}
        own = {name for domain, op, _ in model.calls for name in (domain, op)}
        self._types = banned_types(options)
        operators = [name for name in options.without if type_named(name) is None]
        for name in (*operators, *(options.only_operators or ())):
            _require_known(name, own)

    def objection(self, node: Node) -> Failure | None:
        names = {node.op, node.domain, f"{node.domain or 'ai.onnx'}.{node.op}"}
        if banned := names & self._banned:
            return self.failure(FailureKind.OPERATOR, f"the model must do without {min(banned) or 'ai.onnx'}", node)
        if self._types and any(value.fact.dtype in self._types for value in _data_of_its_function(node)):
            return self.failure(FailureKind.OPERATOR, "its function has a type that the model must do without", node)
        if self._only is not None and self._only.isdisjoint(names):
            return self.failure(FailureKind.OPERATOR, f"{node.op} is not among the operators that are allowed", node)
        return None


def _data_of_its_function(node: Node) -> Iterator[Value]:
    if (function := node.function) is not None:
        sizes = serving_as_sizes(function)
        yield from (value for scope in function.nested() for value in scope.definitions() if value not in sizes)
        yield from (value for scope in function.nested() for call in scope for value in _data_of_its_function(call))


def _require_known(name: str, own: Collection[str]) -> None:
    """A misspelled name would ban nothing. A dotted one may be any vendor's domain."""
    standard = {schema.name for schema in onnx.defs.get_all_schemas()}
    if name in own or name in standard or name in (*schemas.STANDARD_DOMAINS, "ai.onnx", schemas.MICROSOFT):
        return
    lowered = {op for lowering in registry.lowerings().values() for op in getattr(lowering, "operators", ())}
    known = {each.lower(): each for each in (*standard, *lowered, *own, *schemas.STANDARD_DOMAINS, schemas.MICROSOFT)}
    close = difflib.get_close_matches(name.lower(), known, n=1, cutoff=0.85 if "." in name else 0.6)
    if name not in lowered and name.rpartition(".")[2] not in standard | lowered and (close or "." not in name):
        raise UsageError(
            f"unknown operator or domain {name!r}" + "".join(f"; did you mean {known[c]!r}?" for c in close)
        )


def exceeds(node: Node, max_rank: int | None) -> bool:
    return max_rank is not None and any((value.fact.rank or 0) > max_rank for value in (*node.inputs, *node.outputs))


class WithinRank(Demand):
    """For a node that the rule `max-rank` does not take as it is. What a lowering writes for it, the rule may."""

    insistence = Insistence.LEAVES_TO_THE_RUN

    def objection(self, node: Node) -> Failure | None:
        limit = node.scope.model.max_rank
        is_new = node.made_by and node.origin and node.origin[1] != node.op
        if not exceeds(node, limit) or is_new or node.is_op("Reshape", "Unsqueeze", "Squeeze", "Identity", "Constant"):
            return None
        return self.failure(FailureKind.OPERATOR, f"it has a tensor of more than {limit} axes", node)


class Declared(Demand):
    """What a target says of itself, without running anything."""

    advice = "export it in another way, or pass --target spec if another runtime will run it"

    def __init__(self, runtime: Runtime, insistence: Insistence) -> None:
        self._runtime, self.insistence = runtime, insistence
        self.name, self.runtime_name = runtime.target.refusal, runtime.name

    def objection(self, node: Node) -> Failure | None:
        cause = self._runtime.target.objection(node, self._runtime)
        return self.failure(FailureKind.UNKNOWN, cause, node) if cause else None


class Blamed(Demand):
    """Nodes that a target takes alone, and that narrowing found it to fail on in this model."""

    insistence = Insistence.LEAVES_TO_THE_RUN

    def __init__(self, runtime: Runtime) -> None:
        self.name, self.runtime_name = runtime.target.refusal, runtime.name
        self.computes_in_float32 = runtime.target.computes_in_float32(runtime)
        self.nodes: dict[Node, Failure] = {}
        self.in_vain: dict[Node, int] = {}
        """How many of a node's lowerings left the failure as it was."""

    def objection(self, node: Node) -> Failure | None:
        return self.nodes.get(node)

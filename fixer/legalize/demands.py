"""A demand says which nodes are illegal, and why."""

from __future__ import annotations

import difflib
from collections.abc import Collection, Sequence

import onnx

from ..errors import UsageError
from ..graph import schemas
from ..graph.view import Model, Node, Value
from ..options import Options
from ..runtimes.runtime import Runtime


class Miscomputed(str):
    """An objection to a node's values. A wider type would mostly just move the fault further out."""


class Demand:
    name = ""
    """The rule name under which a node that stays illegal is refused."""
    owner = ""
    """The target that makes the demand, if one does."""
    advice = ""
    is_firm = True
    """Whether an objection refuses the model. If not, a run of the whole model has the last word."""
    is_wished = False
    """Whether an objection that remains is only a note."""
    computes_in_float32 = False

    def objection(self, node: Node) -> str | None:
        raise NotImplementedError

    def joint_objection(self, nodes: Sequence[Node], results: Sequence[Value]) -> str | None:
        """To nodes that are each legal alone."""
        return None


class Without(Demand):
    name = "without"
    advice = "export it with other operators, or allow this one"

    def __init__(self, options: Options, model: Model) -> None:
        self._banned = frozenset("" if name == "ai.onnx" else name for name in options.without)
        self._only = None if options.only_operators is None else {"Constant", *options.only_operators}
        own = {name for domain, op, _ in model.calls for name in (domain, op)}
        for name in (*options.without, *(options.only_operators or ())):
            _require_known(name, own)

    def objection(self, node: Node) -> str | None:
        names = {node.op, node.domain, f"{node.domain}.{node.op}"}
        if banned := names & self._banned:
            return f"the model must do without {min(banned) or 'ai.onnx'}"
        if self._only is not None and self._only.isdisjoint(names):
            return f"{node.op} is not among the operators that are allowed"
        return None


def _require_known(name: str, own: Collection[str]) -> None:
    """A misspelled name would ban nothing. A dotted one may be any vendor's domain."""
    from ..rewriter import registry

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


class Declared(Demand):
    """What a target says of itself, without running anything."""

    def __init__(self, runtime: Runtime, *, is_firm: bool, is_wished: bool = False) -> None:
        self._runtime, self.is_firm, self.is_wished = runtime, is_firm, is_wished
        self.name, self.owner = runtime.target.refusal, runtime.name
        self.advice = "export it in another way, or pass --target spec if another runtime will run it"

    def objection(self, node: Node) -> str | None:
        return self._runtime.target.objection(node, self._runtime)


class Blamed(Demand):
    """Nodes that a target takes alone, and that narrowing found it to fail on in this model."""

    is_firm = False

    def __init__(self, runtime: Runtime) -> None:
        self.name, self.owner = runtime.target.refusal, runtime.name
        self.computes_in_float32 = runtime.target.computes_in_float32(runtime)
        self.nodes: dict[Node, str] = {}

    def objection(self, node: Node) -> str | None:
        return self.nodes.get(node)

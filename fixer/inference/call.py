"""What an operator's handler sees of one node, and the table of handlers."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NoReturn, Protocol

import onnx

from ..graph.dtypes import Array
from ..graph.facts import Fact, Shape, shape_text
from ..graph.view import Fault, FaultKind, Node, Scope, Value
from ..sizes import algebra
from ..sizes.algebra import Dim, Expr
from ..sizes.conditions import Condition, Relation, decide
from .symbols import Symbols


class Walk(Protocol):
    """What a handler may ask of the inference that calls it."""

    symbols: Symbols
    frames: tuple[Node, ...]

    def record(self, target: Any, field: str, content: Any) -> None: ...
    def run(self, scope: Scope, inputs: Sequence[Fact] = ()) -> list[Fact]: ...
    def declared(self, value: Value) -> Fact: ...
    def tensor_fact(self, tensor: onnx.TensorProto | onnx.SparseTensorProto) -> Fact: ...


Handler = Callable[["Call"], Fact | Sequence[Fact]]
HANDLERS: dict[tuple[str, str], Handler] = {}


def infers(ops: str, domain: str = "") -> Callable[[Handler], Handler]:
    def register(handler: Handler) -> Handler:
        HANDLERS.update({(domain, op): handler for op in ops.split()})
        return handler

    return register


class Broken(Exception):
    """The node breaks its operator's contract."""

    def __init__(self, fault: Fault) -> None:
        self.fault = fault


class Undecided(Exception):
    """The handler knows too little. ONNX's own inference is asked instead."""


class Call:
    """A handler returns facts without a type wherever the schema settles it."""

    __slots__ = ("conditions", "facts", "inference", "marks", "node", "symbols_made")

    def __init__(self, inference: Walk, node: Node) -> None:
        self.inference = inference
        self.node = node
        self.facts = [value.fact if value.name and not value.is_absent else None for value in node.inputs]
        self.conditions: list[Condition] = []
        self.symbols_made = 0
        self.marks = 0

    def attr(self, name: str, default: Any = None) -> Any:
        return self.node.attr(name, default)

    def given(self, which: int | str) -> Fact | None:
        if isinstance(which, int):
            return self.facts[which] if which < len(self.facts) else None
        value = self.node.input(which)
        return None if value is None else value.fact

    def fact(self, which: int | str) -> Fact:
        fact = self.given(which)
        if fact is None:
            raise Undecided
        return fact

    def shape(self, which: int | str) -> Shape:
        shape = self.fact(which).shape
        if shape is None:
            raise Undecided
        return shape

    def ranked(self, index: int, lowest: int, highest: int | None = None) -> Shape:
        """The shape of an input whose rank must lie in a range."""
        shape = self.shape(index)
        if len(shape) < lowest or (highest is not None and len(shape) > highest):
            wanted = (
                f"{lowest} or more" if highest is None else lowest if lowest == highest else f"{lowest} to {highest}"
            )
            self.fail("rank", f"{self.describe(index)} has rank {len(shape)}, and must have rank {wanted}", index)
        return shape

    def describe(self, index: int) -> str:
        schema, value = self.node.schema, self.node.inputs[index]
        role = schema.input(index).name if schema and schema.inputs else "input"
        return f"{role} {value.name!r} ({value.fact})"

    def has(self, name: str) -> bool:
        return self.given(name) is not None or self.attr(name) is not None

    def elements(self, name: int | str) -> list[Any] | None:
        """An operand's elements, be it an input or an attribute. None stands for what is unknown."""
        fact = self.given(name)
        if fact is None:
            found = self.attr(name) if isinstance(name, str) else None
            return None if found is None else list(found) if isinstance(found, tuple) else [found]
        if fact.value is not None:
            return list(fact.value.ravel().tolist())
        return [None] * fact.size if fact.size is not None and fact.size <= 128 else None

    def integers(self, name: int | str) -> list[int] | None:
        found = self.elements(name)
        return found if found is not None and all(isinstance(item, int) for item in found) else None

    def scalar(self, name: int | str) -> Any:
        found = self.elements(name)
        return found[0] if found and len(found) == 1 else None

    def size(self, name: int | str) -> Dim:
        return self.or_fresh(self.scalar(name))

    def or_fresh(self, dim: Dim | None) -> Dim:
        return self.fresh() if dim is None else int(dim) if isinstance(dim, float) else dim

    def fresh(self, at_most: Dim | None = None) -> Expr:
        """A size that only a run tells."""
        self.symbols_made += 1
        symbol = self.inference.symbols.inner((self.inference.frames, self.node, self.symbols_made))
        if at_most is not None:
            self.inference.symbols.bounds[symbol] = at_most
        return symbol

    def unknown(self, rank: int) -> Fact:
        return shaped(self.fresh() for _ in range(rank))

    def fail(self, kind: FaultKind, message: str, operand: int | None = None) -> NoReturn:
        raise Broken(Fault(kind, message, operand))

    def axis(self, axis: int, rank: int, operand: int = 0) -> int:
        if not -rank <= axis < rank:
            self.fail("axis", f"axis {axis} is out of range for {self.describe(operand)}", operand)
        return axis % rank

    def axes(self, axes: Iterable[int], rank: int) -> list[int]:
        return [self.axis(axis, rank) for axis in axes]

    def need(self, left: Dim, relation: Relation, right: Dim, what: str) -> None:
        """Fail where the relation cannot hold, and keep it as a condition where that is open."""
        outcome = decide(relation, left, right)
        if outcome is False:
            verb = {">=": "is less than", "==": "is not", "%": "is no multiple of", "~": "does not broadcast with"}
            shapes = " and ".join(shape_text(f.shape) for f in self.facts[:3] if f and f.shape)
            self.fail("shape", f"{what}: {left} {verb[relation]} {right} (the inputs are {shapes or 'scalars'})")
        if isinstance(outcome, Condition):
            self.conditions.append(outcome)

    def same(self, left: Dim, right: Dim, what: str) -> Dim:
        """The plainer of two sizes that must be equal."""
        if left == right:
            return left
        self.need(left, "==", right, what)
        return min(left, right, key=_obscurity)

    def broadcast(self, left: Shape, right: Shape) -> Shape:
        if left == right or not right:
            return left
        rank = max(len(left), len(right))
        result = []
        for a, b in zip((1,) * (rank - len(left)) + left, (1,) * (rank - len(right)) + right):
            if a == b or b == 1 or a == 1:
                result.append(b if a == 1 else a)
            else:
                self.need(a, "~", b, "the shapes must broadcast")
                result.append(algebra.broadcast(a, b))
        return tuple(result)

    def stretch(self, index: int, target: Shape) -> None:
        """The input must broadcast to `target` without enlarging it."""
        shape = fact.shape if (fact := self.given(index)) else None
        if shape is not None:
            self.ranked(index, 0, len(target))
            for size, wanted in zip(reversed(shape), reversed(target)):
                if isinstance(size, int) and size != 1:
                    self.need(wanted, "==", size, f"{self.describe(index)} must broadcast to {shape_text(target)}")


def _obscurity(dim: Dim) -> tuple[bool, int]:
    if isinstance(dim, int):
        return False, 0
    return not algebra.on_inputs(dim), algebra.complexity(dim)


def shaped(shape: Iterable[Dim] | None, value: Array | None = None, dtype: int = 0) -> Fact:
    return Fact(dtype, None if shape is None else tuple(shape), value)


def replaced(shape: Shape, axis: int, *dims: Dim) -> Shape:
    return (*shape[:axis], *dims, *shape[axis + 1 :])

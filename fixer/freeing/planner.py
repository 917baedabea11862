"""Follows traced sizes through the graph, and plans the patches that make it work at every size."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import onnx

from ..graph.commit import commit
from ..graph.edit import Edit
from ..graph.facts import Fact, Shape
from ..graph.view import Model, Node, Value
from ..inference.trial import undone
from ..inference.walker import Inference
from ..sizes import algebra
from ..sizes.algebra import Dim, Expr
from ..sizes.conditions import Condition
from . import patches
from .factors import Factor, Factors, quotient
from .patches import Patch, Site
from .sizes_at_run_time import SizeWriter

# From here on there is a Range, and a Slice takes computed bounds.
_OPSET_FOR_NODES = 11
_STEPS_PER_NODE = 30
_ALONG_AN_AXIS = ("Softmax", "LogSoftmax", "Hardmax", "LpNormalization", "TopK")
_FROM_AN_AXIS = ("LayerNormalization", "RMSNormalization")
_BATCH_FIRST = ("Conv", "Pool", "Normalization", "LRN")
_LENGTH = re.compile(r"seq|len|time|frame|token|step|height|width|sample|^[tlshw]$", re.IGNORECASE)


class Stuck(Exception):
    """The node works at the traced size only."""

    def __init__(self, node: Node, reason: str) -> None:
        super().__init__(reason)
        self.node = node


@dataclass
class Freeing:
    traced: Mapping[Expr, int]
    batch: Expr | None
    input_axes: Mapping[str, int]
    """Where each input has the batch."""
    patches: Mapping[Node, Patch]
    factors: Mapping[Value, Factors]
    mixer: Node | None
    """The first node that seems to mix the rows of the batch."""
    before: onnx.ModelProto | None = None
    pinned: dict[Expr, int] = field(default_factory=dict)
    """Sizes that are freed only to be pinned at another number."""

    @property
    def changed(self) -> list[Node]:
        return [node for node, patch in self.patches.items() if patch.writes]

    @property
    def at_traced_sizes(self) -> tuple[Condition, ...]:
        return tuple(Condition("==", self.pinned.get(symbol, symbol), size) for symbol, size in self.traced.items())

    def needs_newer_opset(self, model: Model) -> int | None:
        adds_nodes = any(self.patches[node].adds_nodes for node in self.changed)
        return _OPSET_FOR_NODES if adds_nodes and model.main.opsets.get("", 0) < _OPSET_FOR_NODES else None

    def apply(self, edit: Edit) -> None:
        self.before, writer = commit(edit.model), SizeWriter(edit)
        for patch in self.patches.values():
            for write in patch.writes:
                write(writer)
        edit.model.freeings.append(self)
        edit.changes_facts = True


def batch_among(symbols: Sequence[Expr], shapes: Mapping[Value, Shape]) -> Expr | None:
    """Its name tells, or else its place."""
    named = (symbol for symbol in symbols if re.search(r"batch|^(n|b|bs)$", str(symbol), re.IGNORECASE))
    leading = (s for s in symbols if not _LENGTH.search(str(s)) and any(shape[:1] == (s,) for shape in shapes.values()))
    return next(itertools.chain(named, leading), None)


def plan(inference: Inference, shapes: Mapping[Value, Shape], traced: Mapping[Expr, int]) -> Freeing:
    """`shapes` are those that the inputs shall have. Raises Stuck, and changes nothing."""
    with undone(inference):
        planner = _Planner(inference, shapes, traced)
        try:
            return planner.search(allows_mixing=False)
        except Stuck:
            # What seems to mix rows may still be right, so the runs decide.
            return planner.search(allows_mixing=True)


class _Planner:
    def __init__(self, inference: Inference, shapes: Mapping[Value, Shape], traced: Mapping[Expr, int]) -> None:
        self._inference, self._shapes, self._sizes = inference, shapes, traced
        self._batch = batch_among(list(traced), shapes)
        self._nodes = list(inference.model.main)
        for value, shape in shapes.items():
            inference.record(value, "fact", value.fact.with_shape(traced.get(dim, dim) for dim in shape))
        for node in self._nodes:
            inference.infer(node)
            if node.fault:
                raise Stuck(node, f"it does not work at the traced size either: {node.fault.message}")
        self._traced = {value: value.fact for value in inference.model.main.definitions()}
        self._found: dict[Value, Factors] = {}
        for value, shape in shapes.items():
            inference.record(value, "fact", value.fact.with_shape(shape))
            self._found[value] = tuple(
                Factor(axis, 1, dim, traced[dim]) for axis, dim in enumerate(shape) if dim in traced
            )

    def search(self, *, allows_mixing: bool) -> Freeing:
        """Where a node is stuck, the latest node before it that had another way takes that."""
        taken: list[tuple[Patch, bool]] = []
        skips: dict[int, int] = {}
        stuck: Stuck | None = None
        budget = _STEPS_PER_NODE * len(self._nodes) + 1000
        while len(taken) < len(self._nodes):
            index, budget = len(taken), budget - 1
            node = self._nodes[index]
            if found := next(itertools.islice(self._ways(node, allows_mixing), skips.get(index, 0), None), None):
                taken.append(found)
                continue
            if index not in skips and (stuck is None or index > self._nodes.index(stuck.node)):
                stuck, sources = Stuck(node, self._reason(node)), _sources(node)
            assert stuck is not None
            open_ways = (i for i in reversed(range(index)) if taken[i][0].is_guess and self._nodes[i] in sources)
            if budget < 0 or (back := next(open_ways, None)) is None:
                raise stuck
            skips = {i: count for i, count in skips.items() if i < back} | {back: skips.get(back, 0) + 1}
            del taken[back:]
        axes = {v.name: shape.index(self._batch) for v, shape in self._shapes.items() if self._batch in shape}
        mixer = next((node for node, (_, mixes) in zip(self._nodes, taken) if mixes), None)
        chosen = {node: patch for node, (patch, _) in zip(self._nodes, taken)}
        return Freeing(self._sizes, self._batch, axes, chosen, dict(self._found), mixer)

    def _ways(self, node: Node, allows_mixing: bool) -> Iterator[tuple[Patch, bool]]:
        """Each patch with which the node works, and whether it mixes rows. The facts are those of the last one."""
        site = Site(node, self._traced, self._found, list(self._shapes), self._batch)
        works = self._works(node, Patch())
        is_reshape = node.is_op("Reshape", "Flatten") and self._found.get(node.inputs[0])
        options: Iterator[Patch | None]
        if is_reshape and self._traced[node.outputs[0]].shape is not None:
            native = node.outputs[0].fact.shape if works else None
            is_computed = node.inputs[-1].fact.numbers is None and len(node.inputs) > 1
            options = itertools.chain(patches.reshapes(site, native), [Patch()] * (works and is_computed))
        elif works and not self._mixes(node) and not self._is_cut_short(node):
            yield Patch(), False
            return
        else:
            options = itertools.chain(
                patches.of_parameters(site), patches.of_index_tables(site), patches.of_constants(site)
            )
        for patch in filter(None, options):
            if self._works(node, patch) and not self._mixes(node):
                yield patch, False
        if works and not is_reshape and self._works(node, Patch()) and (allows_mixing or not self._mixes(node)):
            yield Patch(), self._mixes(node)

    def _works(self, node: Node, patch: Patch) -> bool:
        record, own = self._inference.record, {value: value.fact for value in patch.operands}
        for value, fact in patch.operands.items():
            record(value, "fact", fact)
        self._inference.infer(node)
        for value, fact in own.items():
            record(value, "fact", fact)
        if patch.shape is not None and (patch.writes or node.outputs[0].fact.shape != patch.shape):
            source = node.inputs[0].fact
            record(node.outputs[0], "fact", Fact(source.dtype, patch.shape, marks=source.marks))
        for value in node.outputs:
            self._found[value] = self._factors(node, value) if patch.factors is None else patch.factors
        return patch.shape is not None or (node.fault is None and not any(map(self._binds, node.conditions)))

    def _binds(self, condition: Condition) -> bool:
        """Whether it rules out sizes that the freed model must take."""
        if not condition.symbols or not condition.symbols <= self._sizes.keys():
            return False
        if condition.symbols == {self._batch}:
            return not all(condition.met_by({self._batch: size}) for size in (1, 2, 3, 7, 1000))
        multiples = ({symbol: size * times for symbol, size in self._sizes.items()} for times in (2, 3))
        return condition.relation in ("==", "~") and not all(map(condition.met_by, multiples))

    def _factors(self, node: Node, output: Value) -> Factors:
        freed, traced = output.fact.shape or (), self._traced.get(output, output.fact).shape or ()
        found: list[Factor] = []
        for axis, (dim, old) in enumerate(zip(freed, traced) if len(freed) == len(traced) else ()):
            if isinstance(dim, int) or algebra.symbols_in(dim).isdisjoint(self._sizes):
                continue
            read = [(v, f) for v in node.inputs for f in self._found.get(v, ())]
            source = next(((v, f.axis) for v, f in read if (v.fact.shape or ())[f.axis] == dim), None)
            if source is not None:
                found += [
                    Factor(axis, f.outer, f.size, f.traced) for f in self._found[source[0]] if f.axis == source[1]
                ]
            else:
                found.append(self._new_factor(axis, dim, old, read))
        return tuple(found)

    def _new_factor(self, axis: int, dim: Dim, old: Dim, read: Sequence[tuple[Value, Factor]]) -> Factor:
        """Joining or cutting along an axis changes how many copies it has, and not what each holds."""
        copies = None if self._batch is None else quotient(dim, self._batch)
        if copies is None or self._batch in algebra.symbols_in(copies):
            return Factor(axis, 1, dim, old)
        outer = None
        for value, factor in read:
            if factor.size == self._batch and outer is None:
                inner = quotient((value.fact.shape or ())[factor.axis], algebra.mul(factor.outer, factor.size))
                outer = inner and quotient(copies, inner)
        return Factor(axis, outer or 1, self._batch, self._sizes[self._batch])

    def _is_cut_short(self, node: Node) -> bool:
        """Whether a Slice that took a whole traced axis takes only a part of the freed one."""
        if not node.is_op("Slice") or not self._found.get(node.inputs[0]):
            return False
        data, output = node.inputs[0], node.outputs[0]
        shapes = self._traced[data].shape, self._traced[output].shape, data.fact.shape, output.fact.shape
        return any(a == b and c != d for a, b, c, d in zip(*(shape or () for shape in shapes)))

    def _rows(self, value: Value) -> list[Factor]:
        return [f for f in self._found.get(value, ()) if self._batch in algebra.symbols_in(f.size)]

    def _mixes(self, node: Node) -> bool:
        if self._batch is None or node.is_op("Shape", "Size", "CastLike") or not any(map(self._rows, node.inputs)):
            return False
        for value in node.outputs:
            is_known = value.fact.shape is not None and all(map(algebra.on_inputs, value.fact.shape))
            if (
                value
                and is_known
                and value.outputs + [node] * value.exports
                and [f.size for f in self._rows(value)] != [self._batch]
            ):
                return True
            if value and value.fact.shape is None and self._traced[value].shape is not None:
                return True
        rank = node.inputs[0].fact.rank or 1
        for axis in (factor.axis for factor in self._rows(node.inputs[0])):
            if node.is_op(*_ALONG_AN_AXIS, *_FROM_AN_AXIS):
                first = node.attr("axis") % rank
                return bool(axis == first or (axis > first and node.op in _FROM_AN_AXIS))
            if node.is_op("RNN", "GRU", "LSTM"):
                return bool(axis == node.attr("layout", 0))
            if node.is_op("CumSum"):
                return axis in [each % rank for each in node.integers("axis") or ()]
            if node.schema and any(part in node.op for part in _BATCH_FIRST):
                return axis != 0
        return False

    def _reason(self, node: Node) -> str:
        self._works(node, Patch())
        if node.fault:
            return node.fault.message
        if needs := [condition.brief for condition in node.conditions if self._binds(condition)]:
            return f"it needs {needs[0]}, and nothing says what it means at other sizes"
        return "it mixes the rows of the batch"


def _sources(node: Node) -> set[Node]:
    found, pending = set[Node](), [node]
    while pending:
        fresh = {value.producer for value in pending.pop().inputs if value.producer} - found
        found |= fresh
        pending += fresh
    return found

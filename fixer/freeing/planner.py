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
from ..inference.operators import Trait, has_trait
from ..inference.trial import undone
from ..inference.walker import Inference
from ..sizes import algebra
from ..sizes.algebra import Dim, Expr
from ..sizes.conditions import Condition
from . import patches
from .factors import Factor, Factors, quotient
from .mixing import Mixing, may_slide, slides
from .patches import Patch, Site
from .row_layout import Rows
from .row_patches import of_counts, of_rows
from .row_scales import of_scales
from .sizes_at_run_time import FormulaWriter

# From here on there is a Range, and a Slice takes computed bounds.
_OPSET_FOR_NODES = 11
_STEPS_PER_NODE = 30
_LENGTH = re.compile(r"seq|len|time|frame|token|step|height|width|sample|^[tlshw]$", re.IGNORECASE)
_SEQUENCE = re.compile(r"seq|len|time|frame|token|step|^t$", re.IGNORECASE)


class Stuck(Exception):
    """The node works at the traced size only."""

    def __init__(self, node: Node, reason: str, *, mixes: bool = False) -> None:
        super().__init__(reason)
        self.node, self.mixes = node, mixes


@dataclass
class Freeing:
    traced: Mapping[Expr, int]
    batch: Expr | None
    input_axes: Mapping[str, int]
    """Where each input has the batch."""
    patches: Mapping[Node, Patch]
    factors: Mapping[Value, Factors]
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
        self.before, writer = commit(edit.model), FormulaWriter(edit)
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
    """`shapes` are those that the inputs shall have. Raises Stuck, and changes nothing.

    A leading dimension is a batch, whatever its name, unless the graph treats it as a length.
    """
    leading = (symbol for symbol in traced if any(shape[:1] == (symbol,) for shape in shapes.values()))
    named = batch_among(list(traced), shapes)
    batch = next(leading, None) if named is None else named
    try:
        with undone(inference):
            return _Planner(inference, shapes, traced, batch).search()
    except Stuck as stuck:
        # Several positions that a model mixes are a length. One that it mixes with nothing may be either.
        is_length = slides(stuck.node) or (may_slide(stuck.node) and bool(_SEQUENCE.search(str(batch))))
        if batch is None or batch == named or (traced[batch] == 1 and stuck.mixes and not is_length):
            raise
    with undone(inference):
        return _Planner(inference, shapes, traced, None).search()


class _Planner:
    def __init__(
        self, inference: Inference, shapes: Mapping[Value, Shape], traced: Mapping[Expr, int], batch: Expr | None
    ) -> None:
        self._inference, self._shapes, self._sizes, self._batch = inference, shapes, traced, batch
        self._mixing = None if batch is None else Mixing(inference, batch, self._rows)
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

    def search(self) -> Freeing:
        """Where a node is stuck, the latest node before it that had another way takes that."""
        taken: list[Patch] = []
        skips: dict[int, int] = {}
        stuck: Stuck | None = None
        furthest = -1
        budget = _STEPS_PER_NODE * len(self._nodes) + 1000
        while len(taken) < len(self._nodes):
            index, budget = len(taken), budget - 1
            node = self._nodes[index]
            if found := next(itertools.islice(self._ways(node), skips.get(index, 0), None), None):
                taken.append(found)
                continue
            if index not in skips and index > furthest:
                furthest = index
                stuck, sources = self._stuck_at(node), _sources(node)
            assert stuck is not None
            open_ways = (i for i in reversed(range(index)) if taken[i].is_guess and self._nodes[i] in sources)
            if budget < 0 or (back := next(open_ways, None)) is None:
                raise stuck
            skips = {i: count for i, count in skips.items() if i < back} | {back: skips.get(back, 0) + 1}
            del taken[back:]
        axes = {v.name: shape.index(self._batch) for v, shape in self._shapes.items() if self._batch in shape}
        return Freeing(self._sizes, self._batch, axes, dict(zip(self._nodes, taken)), dict(self._found))

    def _ways(self, node: Node) -> Iterator[Patch]:
        """Each patch with which the node works and mixes no rows. The facts are those of the last one."""
        site = Site(node, self._traced, self._found, list(self._shapes), self._batch)
        works = self._works(node, Patch())
        is_reshape = node.is_op("Reshape", "Flatten") and self._found.get(node.inputs[0])
        options: Iterator[Patch | None]
        if is_reshape and self._traced[node.outputs[0]].shape is not None:
            native = node.outputs[0].fact.shape if works else None
            is_computed = node.inputs[-1].fact.numbers is None and len(node.inputs) > 1
            options = itertools.chain(patches.reshapes(site, native), [Patch()] * (works and is_computed))
        elif works and not self._mixer(node) and not self._is_cut_short(node):
            yield Patch()
            return
        else:
            families = of_rows, of_scales, patches.of_parameters, patches.of_index_tables, patches.of_constants
            counts = of_counts(site, self._mixing.counts_all_rows(node) if self._mixing else [])
            options = itertools.chain(*(family(site) for family in families), [counts])
        for patch in filter(None, options):
            if self._works(node, patch) and not self._mixer(node, patch):
                yield patch
        if works and not is_reshape and self._works(node, Patch()) and not self._mixer(node):
            yield Patch()

    def _works(self, node: Node, patch: Patch) -> bool:
        record, own = self._inference.record, {value: value.fact for value in patch.operands}
        for value, fact in patch.operands.items():
            record(value, "fact", fact)
        self._inference.infer(node)
        for value, fact in own.items():
            record(value, "fact", fact)
        if patch.shape is not None and (patch.writes or node.outputs[0].fact.shape != patch.shape):
            dtype, marks = self._traced[node.outputs[0]].dtype, node.inputs[0].fact.marks
            record(node.outputs[0], "fact", Fact(dtype, patch.shape, marks=marks))
        for value, shape in zip(node.outputs[1:], patch.later_shapes):
            record(value, "fact", value.fact.with_shape(shape))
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
        if self._is_spread(output):
            traced = (1,) * (len(freed) - len(traced)) + traced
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

    def _rows(self, value: Value) -> list[Rows] | None:
        if value not in self._traced:
            return None
        found = (f for f in self._found.get(value, ()) if self._batch in algebra.symbols_in(f.size))
        return [Rows(f.axis, f.size, f.outer) for f in found]

    def _is_spread(self, value: Value) -> bool:
        """Whether it has more axes than it had, as a reduction of each row keeps those that it dropped."""
        freed, traced = value.fact.rank, self._traced.get(value, value.fact).rank
        return freed is not None and traced is not None and freed > traced

    def _mixer(self, node: Node, patch: Patch | None = None) -> Node | None:
        if self._mixing is None:
            return None
        patch, results = patch or Patch(), [value for value in node.outputs if value]
        unpatched = (value for value in node.inputs if value not in patch.operands)
        # Only a node that broadcasts can take a value with more axes.
        misreads = any(map(self._is_spread, unpatched)) and not has_trait(node.op, Trait.ELEMENTWISE)
        loses_rank = any(value.fact.shape is None and self._traced[value].shape is not None for value in results)
        if misreads or any(value.exports and self._is_spread(value) for value in results):
            return node
        if loses_rank and any(map(self._rows, node.inputs)):
            return node
        return self._mixing.mixer(node, patch.operands, is_rewritten=patch.shape is not None and bool(patch.writes))

    def _stuck_at(self, node: Node) -> Stuck:
        self._works(node, Patch())
        if node.fault:
            return Stuck(node, node.fault.message)
        if needs := [condition.brief for condition in node.conditions if self._binds(condition)]:
            return Stuck(node, f"it needs {needs[0]}, and its meaning at other sizes is unknown")
        return Stuck(
            self._mixer(node) or node,
            "it mixes the rows of the batch, or is not known to treat them independently",
            mixes=True,
        )


def _sources(node: Node) -> set[Node]:
    found, pending = set[Node](), [node]
    while pending:
        fresh = {value.producer for value in pending.pop().inputs if value.producer} - found
        found |= fresh
        pending += fresh
    return found

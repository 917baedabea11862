"""Cuts the regions before and after a change out of the model, so that the change can be checked alone."""

from __future__ import annotations

import dataclasses
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from ..graph import dtypes, schemas
from ..graph.facts import FED, RANDOM
from ..graph.region import Extractor, Region, symbols_of
from ..graph.snapshots import Snapshot, Wire, snapshot, wire_into
from ..graph.view import FaultKind, Model, Node, Value
from ..inference.operators import Trait, has_trait
from ..inference.upstream import is_fill, is_rounding, upstream
from ..results import Finding
from ..sizes.conditions import Condition
from .rule import Meaning, Repair

_ABOUT_AXES = {"rank", "axis", "shape", "operand"}
_CONTEXT_NODES = 64
_READERS = 24


@dataclass(eq=False)
class Draft:
    """One part of a change, while the nodes around it are still as they were."""

    finding: Finding
    repair: Repair
    before: list[Snapshot]
    after: list[Snapshot]
    matched: Node | None = None
    faults: frozenset[FaultKind] = frozenset()
    swapped: Sequence[tuple[Value, Value]] = ()
    unread: frozenset[Node] = frozenset()
    is_for_a_demand: bool = False
    """A lowering or a workaround, which may compute by another formula."""
    is_lowering: bool = False

    def followed_by(self, later: Draft) -> Draft:
        """A node with two faults runs only after the second repair, so both are checked as one."""
        made, changed = {node.node for node in self.after}, {node.node for node in later.before}
        repair = dataclasses.replace(
            self.repair,
            unsafe=self.repair.unsafe or later.repair.unsafe,
            meaning=self.repair.meaning or (later.repair.meaning if later.matched is self.matched else None),
        )
        return dataclasses.replace(
            self,
            repair=repair,
            before=self.before + [node for node in later.before if node.node not in made],
            after=[node for node in self.after if node.node not in changed] + later.after,
            faults=self.faults | later.faults,
            unread=self.unread | later.unread,
        )


@dataclass(eq=False)
class Rewrite:
    finding: Finding
    repair: Repair
    before: Region
    after: Region
    faults: frozenset[FaultKind]
    subject: int | None
    """The place in `before` of the node that the repair is about."""
    authors_types: Mapping[str, frozenset[int]]
    """For each output, the types that the model's author chose for it."""
    conditions: Sequence[Condition]
    is_for_a_demand: bool
    is_lowering: bool
    labels: Mapping[str, str]
    """The model's own names for the values of the regions."""
    later_nodes: Sequence[Node] = field(repr=False, default=())
    count: int = 1
    is_repeat: bool = False
    """An earlier one differs from it only in its weights and sizes, so a few inputs are enough."""

    @property
    def is_about_axes(self) -> bool:
        return bool(self.faults & _ABOUT_AXES) or self.repair.meaning is Meaning.SAME_ELEMENTS

    def signature(self, **ignored: Any) -> Hashable:
        """Equal for rewrites that are alike. The keywords are those of a region's signature."""
        meaning = self.repair.meaning
        stated = meaning if meaning is None or isinstance(meaning, Meaning) else self.finding.action
        sides = (side.signature(**ignored) for side in (self.before, self.after))
        return self.finding.rule, stated, self.faults, tuple(self.authors_types.values()), *sides

    @property
    def only_restates(self) -> bool:
        """Whether it keeps every operator, as a step between opsets does. Such a one does not depend on sizes."""
        before, after = (
            [node.op_type for node in side.nodes if node.op_type != "Constant"] for side in (self.before, self.after)
        )
        return self.is_lowering and before == after and self.before.opsets != self.after.opsets


def cut(draft: Draft, model: Model, conditions: Iterable[Condition]) -> Rewrite | None:
    """None where only a name, an order or a declaration changed."""
    context = _context(draft)
    results = _results(draft, context)
    if not results:
        return None
    opsets = next((node.opsets for node in draft.before if node.node not in draft.unread), {})
    returned = {old.value for old, _ in results}
    old_nodes, new_nodes = (
        [node for node in side if _makes(node, returned) or not _is_fed_as_constant(node, draft, opsets)]
        for side in (draft.before, draft.after)
    )
    extractor = Extractor(model)
    before = extractor.extract([*context, *old_nodes], [old for old, _ in results], opsets=opsets or None)
    after = extractor.extract([*context, *new_nodes], [new for _, new in results])
    before, after = before.part(before.outputs), after.part(after.outputs)
    if not draft.faults and draft.repair.meaning is None and before.signature() == after.signature():
        return None

    subject = next((node for node in old_nodes if node.node is draft.matched), next(iter(old_nodes), None))
    wires = _wires([*context, *draft.before, *draft.after])
    retyped = returned if "type" in draft.faults else ()
    return Rewrite(
        draft.finding,
        draft.repair,
        before,
        after,
        draft.faults,
        _place_of(subject, before, extractor),
        {extractor.name(old.value): _authors_types(old.value, subject) for old, _ in results if old.value in retyped},
        _conditions_on(wires, conditions, [*context, *old_nodes]),
        draft.is_for_a_demand,
        draft.is_lowering,
        {extractor.name(wire.value): wire.name for wire in reversed(wires)},
        [node.node for node in draft.after],
    )


def _wires(nodes: Iterable[Snapshot]) -> list[Wire]:
    return [wire for node in nodes for wire in (*node.reads, *node.outputs)]


def _results(draft: Draft, context: Sequence[Snapshot]) -> list[tuple[Wire, Wire]]:
    """The values that the rest of the model reads, before the change and after it."""
    inside = {node.node for node in (*draft.before, *draft.after, *context)}
    remade = {wire.value: wire for node in draft.after for wire in node.outputs}
    pairs = [(wire, remade[wire.value]) for node in draft.before for wire in node.outputs if wire.value in remade]
    pairs = [pair for pair in pairs if _is_result(pair[0].value, inside)]
    pairs += [(wire_into(old), wire_into(new)) for old, new in draft.swapped]
    # A node that feeds only the region may still feed, through it, a node of the context that others read.
    following = (wire for node in context if _follows(node, remade) for wire in node.outputs)
    return pairs + [(wire, wire) for wire in following if _is_result(wire.value, inside)]


def _place_of(node: Snapshot | None, region: Region, extractor: Extractor) -> int | None:
    names = {extractor.name(wire.value) for wire in node.outputs} if node else set()
    return next((place for place, proto in enumerate(region.nodes) if not names.isdisjoint(proto.output)), None)


def _conditions_on(wires: Sequence[Wire], earlier: Iterable[Condition], nodes: Sequence[Snapshot]) -> list[Condition]:
    """What the model so far, and the nodes themselves, need of the sizes of these values."""
    symbols = {symbol for wire in wires for symbol in symbols_of(wire.fact)}
    needs = [*earlier, *(condition for node in nodes for condition in node.conditions)]
    return list(dict.fromkeys(condition for condition in needs if condition.symbols <= symbols))


def _is_result(value: Value, inside: set[Node]) -> bool:
    return bool(value.exports or not value.outputs) or any(
        not any(reader.scope.root is node.scope.root and node.scope.holder(reader) is node for node in inside)
        for reader in value.outputs
        if reader not in inside
    )


def _makes(node: Snapshot, values: Iterable[Value]) -> bool:
    return any(wire.value in values for wire in node.outputs)


def _follows(node: Snapshot, values: Iterable[Value]) -> bool:
    return any(wire.value in values for wire in node.reads)


def _is_fed_as_constant(node: Snapshot, draft: Draft, opsets: Mapping[str, int]) -> bool:
    """Whether the regions hold the node's values as initializers, in the place of the node.

    That goes for a Constant, and for a dead node with known values that is written in another opset than the region.
    """
    if node.op == "Constant":
        return node.proto.attribute[0].name == "value" if node.node.attrs else False
    return node.node in draft.unread and node.opsets != opsets and all(w.fact.value is not None for w in node.outputs)


def _context(draft: Draft) -> list[Snapshot]:
    """The untouched nodes that tie the region's inputs to each other, or that narrow them."""
    changed = [*draft.before, *draft.after]
    inside = {node.node for node in changed}
    made = {wire.value for node in changed for wire in node.outputs}
    inputs = list(
        dict.fromkeys(w.value for node in changed for w in node.reads if w.value not in made and not w.tensor)
    )
    ties = _ties(draft, inputs, made, inside)
    start = [*inputs, *(value for node in ties for value in node.inputs)]
    narrowing = upstream(start, _is_narrower_than_its_type, inside.union(ties), 8 * _CONTEXT_NODES)
    opsets = {node.opsets.get("", 0) for node in changed}
    return [snapshot(node) for node in (*ties, *narrowing) if all(_reads_alike(node, opset) for opset in opsets)]


def _ties(draft: Draft, inputs: Sequence[Value], made: set[Value], inside: set[Node]) -> list[Node]:
    """The nodes by which one input follows from others. Without them, the check would draw each apart."""
    read_before, read_after = ({w.value for node in side for w in node.reads} for side in (draft.before, draft.after))
    one_sided = {value for value in inputs if (value in read_before) != (value in read_after)}
    is_spread = sum(node.op != "Constant" and node.node not in draft.unread for node in draft.before) > 1
    found = upstream([value for value in inputs if value in one_sided], _follows_from_weights, inside, _CONTEXT_NODES)
    for value in inputs if one_sided or is_spread else ():
        others = set(inputs) if value in one_sided else one_sided
        found += _paths(value, made | (others - {value}), inside)
    return list(dict.fromkeys(found))


def _is_computed(value: Value) -> bool:
    return value.producer is not None and not value.producer.fault and value.fact.value is None


def _follows_from_weights(value: Value) -> bool:
    return _is_computed(value) and not value.fact.marks & (FED | RANDOM) and value.stored_tensor is None


def _is_narrower_than_its_type(value: Value) -> bool:
    """Its producer joins the region, and so proves the domain that a rule relies on."""
    node = value.producer
    if node is None or not _is_computed(value):
        return False
    if is_rounding(node) or (node.is_op("Slice") and is_fill(node)):
        return True
    if node.is_op("Where"):
        return all(operand.fact.numbers is not None for operand in node.inputs[1:])
    if node.is_op("Add"):
        return any(operand.producer and is_rounding(operand.producer) for operand in node.inputs)
    if node.is_op("ConstantOfShape", "Expand"):
        return all(operand.fact.value is not None for operand in node.inputs)
    return has_trait(node.op, Trait.NARROWS) or value.fact.element is not None


def _reads_alike(node: Node, opset: int) -> bool:
    """A node of the context stands on both sides, which may be of other opsets."""
    own, other = node.schema, schemas.find(node.op, node.domain, opset)
    return bool(node.domain) or own is other or bool(own and other and not schemas.differ(own, other))


def _paths(start: Value, ends: set[Value], inside: set[Node]) -> Iterator[Node]:
    """The nodes on the ways from any of `ends` to `start`, as far as they are near."""
    reached = upstream([start], lambda value: value not in ends and _is_computed(value), inside, _CONTEXT_NODES)
    tied = set(ends)
    while fresh := [node for node in reached if not tied.isdisjoint(node.inputs)]:
        reached = [node for node in reached if node not in fresh]
        tied.update(value for node in fresh for value in node.outputs)
        yield from fresh


def _authors_types(value: Value, node: Snapshot | None) -> frozenset[int]:
    """The declared type. Without one, the types that the operands and the nearest readers have."""
    if declared := {stated.type.tensor_type.elem_type for stated in value.claims if value.exports} - {0}:
        return frozenset(declared)
    found = {_promoted_type(node)} if node else set()
    values = [value]
    for known in values:
        found.update(stated.type.tensor_type.elem_type for stated in known.claims)
        for reader in known.readers if len(values) < _READERS else ():
            found.update(o.fact.dtype for o in reader.inputs if o not in values and o.fact.dtype in dtypes.FLOATS)
            values += [] if reader.is_op("Cast", "Shape") else reader.outputs
    return frozenset(found - {0})


def _promoted_type(node: Snapshot) -> int:
    """The common type of the operands that the result must share its type with, or 0."""
    schema = schemas.find(node.op, node.proto.domain, node.opsets.get("", 0))
    if schema is None:
        return 0
    formals = (schema.input(index) for index, name in enumerate(node.proto.input) if name)
    types = [w.fact.dtype for w, formal in zip(node.inputs, formals) if formal.variable == schema.output(0).variable]
    return (dtypes.promote(*types) or 0) if types else 0

"""Cuts the regions before and after a change out of the model, so that the change can be checked alone."""

from __future__ import annotations

import dataclasses
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from ..graph import dtypes, schemas
from ..graph.region import Extractor, Region, symbols_of
from ..graph.snapshots import Snapshot, snapshot, wire_into
from ..graph.view import FaultKind, Model, Node, Value
from ..results import Finding
from ..sizes.conditions import Condition
from .rule import Meaning, Repair

# What these give is narrower than its type. They join the region, and so prove the domain that a rule relies on.
_NARROWING = ("Cast", "CastLike", "Floor", "Ceil", "Round", "Range", "Clip")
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
    may_refuse_empty: bool = False
    """Whether failing aloud on an empty tensor is a note, and no fault."""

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
    may_refuse_empty: bool
    labels: Mapping[str, str]
    """The model's own names for the values of the regions."""
    later_nodes: Sequence[Node] = field(repr=False, default=())
    count: int = 1

    @property
    def signature(self) -> Hashable:
        meaning = self.repair.meaning
        stated = meaning if meaning is None or isinstance(meaning, Meaning) else self.finding.action
        shared = self.before.constants.keys() & self.after.constants.keys()
        # Weights that both sides merely pass on do not tell like rewrites apart.
        is_passed_on = len(shared) == len(self.before.constants) and all(
            self.before.constants[name] is self.after.constants[name] for name in shared
        )
        sides = (
            side.signature(**({"contents_up_to": 64} if is_passed_on else {})) for side in (self.before, self.after)
        )
        return self.finding.rule, stated, self.faults, tuple(self.authors_types.values()), *sides


def cut(draft: Draft, model: Model, conditions: Iterable[Condition]) -> Rewrite | None:
    """None where only a name, an order or a declaration changed."""
    inside = {node.node for node in (*draft.before, *draft.after)}
    context = _context(draft, inside)
    inside |= {node.node for node in context}
    remade = {wire.value: wire for node in draft.after for wire in node.outputs}
    pairs = [
        (wire, remade[wire.value])
        for node in draft.before
        for wire in node.outputs
        if wire.value in remade and _is_result(wire.value, inside)
    ]
    pairs += [(wire_into(old), wire_into(new)) for old, new in draft.swapped]
    # A node that feeds only the region may still feed, through it, a node of the context that others read.
    pairs += [
        (w, w) for node in context for w in node.outputs if _follows(node, remade) and _is_result(w.value, inside)
    ]
    if not pairs:
        return None
    results = {wire.value for wire, _ in pairs}
    opsets = next((node.opsets for node in draft.before if node.node not in draft.unread), {})

    def computed(side: Sequence[Snapshot]) -> list[Snapshot]:
        return [node for node in side if not _stands_for_its_values(node, draft, opsets) or _makes(node, results)]

    extractor, kept = Extractor(model), computed(draft.before)
    before = extractor.extract([*context, *kept], [old for old, _ in pairs], opsets=opsets or None)
    after = extractor.extract([*context, *computed(draft.after)], [new for _, new in pairs])
    before, after = before.part(before.outputs), after.part(after.outputs)
    if not draft.faults and draft.repair.meaning is None and before.signature() == after.signature():
        return None
    main = next((node for node in kept if node.node is draft.matched), None) or next(iter(kept), None)
    names = [extractor.name(wire.value) for wire in main.outputs] if main else []
    subject = next((i for i, node in enumerate(before.nodes) if not set(names).isdisjoint(node.output)), None)
    wires = [wire for node in (*context, *draft.before, *draft.after) for wire in (*node.reads, *node.outputs)]
    symbols = {symbol for wire in wires for symbol in symbols_of(wire.fact)}
    needs = [*conditions, *(condition for node in (*context, *kept) for condition in node.conditions)]
    return Rewrite(
        draft.finding,
        draft.repair,
        before,
        after,
        draft.faults,
        subject,
        {extractor.name(w.value): _authors_types(w.value, main) for w, _ in pairs if "type" in draft.faults},
        list(dict.fromkeys(condition for condition in needs if condition.symbols <= symbols)),
        draft.may_refuse_empty,
        {extractor.name(wire.value): wire.name for wire in reversed(wires)},
        [node.node for node in draft.after],
    )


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


def _stands_for_its_values(node: Snapshot, draft: Draft, opsets: Mapping[str, int]) -> bool:
    """A stored constant is one on both sides. So is what the facts tell, if its node is of another opset."""
    if node.op == "Constant":
        return node.proto.attribute[0].name == "value" if node.node.attrs else False
    return node.node in draft.unread and node.opsets != opsets and all(w.fact.value is not None for w in node.outputs)


def _context(draft: Draft, inside: set[Node]) -> list[Snapshot]:
    """The untouched nodes that tie the region's inputs to each other, or that narrow them."""
    sides = [{wire.value: wire for node in side for wire in node.reads} for side in (draft.before, draft.after)]
    made = {wire.value for node in (*draft.before, *draft.after) for wire in node.outputs}
    boundary = {value: None for side in sides for value, wire in side.items() if value not in made and not wire.tensor}
    found: dict[Node, None] = {}
    one_sided = [value for value in boundary if (value in sides[0]) != (value in sides[1])]
    is_spread = sum(node.op != "Constant" and node.node not in draft.unread for node in draft.before) > 1
    for value in boundary if one_sided or is_spread else ():
        ends = made | {other for other in boundary if other is not value and (other in one_sided or value in one_sided)}
        found.update(dict.fromkeys(_paths(value, ends, inside)))
    pending = [*boundary, *(value for node in found for value in node.inputs)]
    while pending and len(found) < 8 * _CONTEXT_NODES:
        value = pending.pop()
        node = value.producer
        if node is None or node in inside or node in found or node.fault or value.fact.value is not None:
            continue
        chooses = node.is_op("Where") and all(operand.fact.numbers is not None for operand in node.inputs[1:])
        chooses |= node.is_op("Add") and any(v.producer and v.producer.is_op("Round") for v in node.inputs)
        fills = node.is_op("ConstantOfShape", "Expand") and all(each.fact.value is not None for each in node.inputs)
        if node.is_op(*_NARROWING) or chooses or fills or value.fact.kind in ("sequence", "optional", "map"):
            found[node] = None
            pending += node.inputs
    opsets = {node.opsets.get("", 0) for node in (*draft.before, *draft.after)}
    return [snapshot(node) for node in found if all(_reads_alike(node, opset) for opset in opsets)]


def _reads_alike(node: Node, opset: int) -> bool:
    """A node of the context stands on both sides, which may be of other opsets."""
    own, other = node.schema, schemas.find(node.op, node.domain, opset)
    return bool(node.domain) or own is other or bool(own and other and not schemas.differ(own, other))


def _paths(start: Value, ends: set[Value], inside: set[Node]) -> Iterator[Node]:
    """The nodes on the ways from any of `ends` to `start`, as far as they are near."""
    reached: list[Node] = []
    frontier = [start]
    for value in frontier:
        node = value.producer
        is_open = node is not None and node not in inside and node not in reached and value.fact.value is None
        if node is not None and is_open and not node.fault and len(reached) < _CONTEXT_NODES:
            reached.append(node)
            frontier += [operand for operand in node.inputs if operand not in ends]
    tied = set(ends)
    while fresh := [node for node in reached if not tied.isdisjoint(node.inputs)]:
        reached = [node for node in reached if node not in fresh]
        tied.update(value for node in fresh for value in node.outputs)
        yield from fresh


def _authors_types(value: Value, node: Snapshot | None) -> frozenset[int]:
    """The declared type. Without one, the types that the operands and the nearest readers have."""
    if declared := {stated.type.tensor_type.elem_type for stated in value.claims if value.exports} - {0}:
        return frozenset(declared)
    operands: list[int] = []
    if node is not None and (schema := schemas.find(node.op, node.proto.domain, node.opsets.get("", 0))):
        tied = (
            schema.input(i).variable == schema.output(0).variable for i, name in enumerate(node.proto.input) if name
        )
        operands = [wire.fact.dtype for wire, is_tied in zip(node.inputs, tied) if is_tied]
    found = {dtypes.promote(*operands) or 0} if operands else set()
    values = [value]
    for known in values:
        found.update(stated.type.tensor_type.elem_type for stated in known.claims)
        for reader in known.readers if len(values) < _READERS else ():
            found.update(o.fact.dtype for o in reader.inputs if o not in values and o.fact.dtype in dtypes.FLOATS)
            values += [] if reader.is_op("Cast", "Shape") else reader.outputs
    return frozenset(found - {0})

"""Follows integers from where they are made to the nodes that dequantize them."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass

from onnx import NodeProto

from ...files.protos import copied
from ...graph import dtypes
from .draft import DEQUANTIZE, DYNAMIC, QUANTIZE, MixDraft
from .quantizers import CASTS, MOVING, type_of


@dataclass(frozen=True)
class Flow:
    movers: list[NodeProto]
    """The nodes that pass the integers on to an end, in their order."""
    ends: list[NodeProto]
    is_shared: bool
    """Whether anything else needs the integers as they are."""

    @property
    def moved(self) -> list[str]:
        return [name for node in self.movers for name in _moved_by(node)]


def _moved_by(node: NodeProto) -> list[str]:
    return list(filter(None, node.output if node.op_type == "Split" else node.output[:1]))


def _is_mover(draft: MixDraft, node: NodeProto) -> bool:
    """A Cast is one if its type holds the numbers that the first Cast before it got."""
    if node.op_type not in CASTS:
        return node.op_type in MOVING
    source = node.input[0]
    while (earlier := draft.producer(source)) is not None and earlier.op_type in (*CASTS, *MOVING):
        source = earlier.input[0]
    before, after = type_of(draft, source), type_of(draft, node.output[0])
    return before is not None and after is not None and dtypes.holds(after, before)


def flow(draft: MixDraft, integers: str, only: Collection[str] | None = None) -> Flow:
    """`only` names the outputs of the ends that count."""
    movers, ends, pending = list[NodeProto](), list[NodeProto](), [integers]
    is_shared = False
    for name in pending:
        is_shared |= name in draft.exports
        for reader in draft.readers(name):
            if reader.op_type in ("Shape", "Size"):
                continue
            if list(reader.input[:1]) != [name] or (name in reader.input[1:] and reader.op_type not in CASTS):
                is_shared = True
            elif reader.op_type == DEQUANTIZE and (only is None or reader.output[0] in only):
                ends.append(reader)
            elif _is_mover(draft, reader) and reader.output[0] not in draft.constants:
                movers.append(reader)
                pending += _moved_by(reader)
            else:
                is_shared = True
    needed, leading = {end.input[0] for end in ends}, []
    for mover in reversed(movers):
        if needed.intersection(mover.output):
            needed.add(mover.input[0])
            leading.append(mover)
    return Flow(leading[::-1], ends, is_shared or len(leading) < len(movers))


def origin(draft: MixDraft, integers: str) -> NodeProto | None:
    """The QuantizeLinear that made them."""
    node = draft.producer(integers)
    while node is not None and _is_mover(draft, node):
        node = draft.producer(node.input[0])
    return node if node is not None and node.op_type == QUANTIZE else None


def owned(draft: MixDraft, integers: str, ends: Collection[str]) -> tuple[str, Flow]:
    """A value that only these ends get, and that may therefore be replaced. It passes no Cast on its way."""
    found, name = flow(draft, integers, ends), integers
    if found.is_shared or draft.producer(integers, DYNAMIC):
        name = draft.add("Identity", [integers], draft.fresh(f"{integers}/copy"))
        copies = {integers: name}
        for mover in found.movers:
            copy = copied(mover)
            copy.input[0] = copies[mover.input[0]]
            copy.output[:] = [draft.fresh(f"{each}/copy") if each else "" for each in mover.output]
            copies.update(zip(mover.output, copy.output))
            draft.put(copy)
        for end in found.ends:
            draft.rewire(end, 0, copies[end.input[0]])
        found = flow(draft, name, ends)
    for cast in (mover for mover in found.movers if mover.op_type in CASTS):
        cast.op_type = "Identity"
        del cast.input[1:]
        cast.ClearField("attribute")
        if kind := type_of(draft, name):
            draft.retype(found.moved, kind)
    return name, found


def made_real(draft: MixDraft, integers: str, found: Flow, dtype: int) -> None:
    """The value now holds floats, so its movers move those, and nothing dequantizes them."""
    draft.retype([integers, *found.moved], dtype)
    for end in found.ends:
        draft.bypass(end.output[0], end.input[0])

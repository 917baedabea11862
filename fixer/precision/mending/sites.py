"""A site is one place at which a model loses precision, and a cure is what may be done there."""

from __future__ import annotations

import enum
from collections.abc import Iterator, Mapping

from onnx import NodeProto

from .draft import DEQUANTIZE, MixDraft

_MOVING = ("Gather", "Reshape", "Transpose", "Squeeze", "Unsqueeze", "Flatten", "Split", "Slice", "Identity")
_SELECTING = ("MaxPool", "Resize")


class Cure(enum.IntEnum):
    """The cheapest first."""

    PER_CHANNEL = enum.auto()
    NEW_RANGE = enum.auto()
    MORE_BITS = enum.auto()
    IN_FLOAT = enum.auto()

    @property
    def rule(self) -> str:
        return self.name.lower().replace("_", "-")


class Site:
    node: str
    operator: str
    """With `node`, the user's node that a finding names."""
    subject: str
    """What is quantized, for a finding."""
    cures: tuple[Cure, ...]
    is_weight = False

    def added_bytes(self, cure: Cure) -> int:
        return 0

    def action(self, cure: Cure) -> str:
        raise NotImplementedError

    def apply(self, draft: MixDraft, cure: Cure) -> None:
        raise NotImplementedError

    def stands_for(self, node: NodeProto) -> None:
        self.node, self.operator = node.name or node.output[0], node.op_type


Mix = Mapping[Site, Cure]


def flow(draft: MixDraft, integers: str) -> tuple[list[NodeProto], list[NodeProto]] | None:
    """The nodes that pass these integers on, and those that dequantize them. None if anything else reads them."""
    movers: list[NodeProto] = []
    ends: list[NodeProto] = []
    pending = [integers]
    for name in pending:
        if name in draft.exports:
            return None
        for reader in draft.readers(name):
            if reader.op_type == DEQUANTIZE and reader.input[0] == name:
                ends.append(reader)
            elif reader.op_type in (*_MOVING, *_SELECTING) and reader.input[0] == name:
                movers.append(reader)
                pending += reader.output if reader.op_type == "Split" else reader.output[:1]
            elif reader.op_type not in ("Shape", "Size"):
                return None
    return (movers, ends) if ends else None


def made_real(draft: MixDraft, integers: str) -> None:
    """The value now holds floats, so its movers move those, and nothing dequantizes them."""
    found = flow(draft, integers)
    assert found is not None
    draft.undeclare([integers, *outputs_of(found[0])])
    for end in found[1]:
        draft.bypass(end.output[0], end.input[0])


def outputs_of(nodes: list[NodeProto]) -> Iterator[str]:
    return (name for node in nodes for name in node.output)

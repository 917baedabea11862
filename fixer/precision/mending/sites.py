"""A site is one place at which a model loses precision, and a cure is what may be done there."""

from __future__ import annotations

import enum
from collections.abc import Mapping, Sequence

from onnx import NodeProto

from .draft import MixDraft


class Cure(enum.IntEnum):
    """The cheapest first."""

    FASTER_FORM = enum.auto()
    PER_CHANNEL = enum.auto()
    NEW_RANGE = enum.auto()
    EQUALIZED = enum.auto()
    MORE_BITS = enum.auto()
    MOST_BITS = enum.auto()
    """16 bits for what had fewer than 8."""
    IN_FLOAT = enum.auto()

    @property
    def rule(self) -> str:
        cure = Cure.MORE_BITS if self is Cure.MOST_BITS else self
        return cure.name.lower().replace("_", "-")


class Site:
    node: str
    operator: str
    """With `node`, the user's node that a finding names."""
    subject: str
    """What is quantized, for a finding."""
    cures: tuple[Cure, ...]
    is_weight = False
    sources: Sequence[str] = ()
    """The float values that it quantizes."""
    results: Sequence[str] = ()
    """The float values that carry its error."""

    def added_bytes(self, cure: Cure) -> int:
        return 0

    def action(self, cure: Cure) -> str:
        raise NotImplementedError

    def apply(self, draft: MixDraft, cure: Cure) -> None:
        raise NotImplementedError

    def stands_for(self, node: NodeProto) -> None:
        self.node, self.operator = node.name or node.output[0], node.op_type


Mix = Mapping[Site, Cure]

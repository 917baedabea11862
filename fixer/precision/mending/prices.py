"""The run time that a cure costs: that of the integer kernels which it breaks up."""

from __future__ import annotations

import enum
import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from onnx import NodeProto

from . import speed
from .draft import DEQUANTIZE, DYNAMIC, MixDraft, attribute
from .quantizers import INT8, stored_type
from .sites import Cure, Mix, Site
from .traces import Step

Lost = frozenset[tuple[str, "_Part"]]
"""By the result of each product, what it loses."""


class _Part(enum.Enum):
    INPUT = speed.LOST_WITH_THE_INPUT
    WEIGHT = speed.LOST_WITH_THE_WEIGHT


@dataclass(frozen=True)
class Move:
    site: Site
    cure: Cure
    loss: float
    """The share of the error that it removes."""
    bytes: int


class Prices:
    """They only order the moves. The estimate for a whole mix comes from its own trace."""

    def __init__(self, plain: MixDraft, sites: Sequence[Site], steps: Iterable[Step]) -> None:
        """`steps` are those of `plain`, with the optimizer off."""
        self._plain, self._sites = plain, sites
        self._seconds: dict[str, float] = defaultdict(float)
        for step in steps:
            self._seconds[next(iter(step.node.output), "")] += speed.seconds_in_float(step)
        self._total = max(sum(self._seconds.values()), 1e-12)
        self._quantized = {name for site in sites if not site.is_weight for name in site.results}
        self._weights = {name for site in sites if site.is_weight for name in site.results}
        self.slow = [site for site in sites if self._feeds_conv_integer(site)]
        """The sites whose integer kernel is slower than the float one."""

    def _feeds_conv_integer(self, site: Site) -> bool:
        ends = [self._plain.producer(name) for name in site.results]
        is_dynamic = any(end is not None and end.input and self._plain.producer(end.input[0], DYNAMIC) for end in ends)
        return is_dynamic and all(map(self._is_slow_on_integers, self._products(site.results)))

    def _is_slow_on_integers(self, node: NodeProto) -> bool:
        weight = self._plain.producer(node.input[1], DEQUANTIZE)
        is_signed = weight is not None and stored_type(self._plain, weight) == INT8
        return node.op_type == "Conv" and (is_signed or attribute(node, "group", 1) > 1)

    def _products(self, names: Iterable[str]) -> list[NodeProto]:
        found = []
        for node in (reader for name in names for reader in self._plain.readers(name)):
            if node.op_type in ("Conv", "Gemm", "MatMul"):
                found.append(node)
            elif node.op_type == "Transpose":
                found += self._products(node.output)
        return found

    def _lost(self, site: Site, cure: Cure) -> Lost:
        if cure < Cure.MORE_BITS:
            return frozenset()
        lost = set()
        for name in site.results:
            if self._plain.producer(name, "MatMulNBits") and cure > Cure.MORE_BITS:
                lost.add((name, _Part.WEIGHT))
        for node in self._products(name for name in site.results if not self._plain.producer(name, "MatMulNBits")):
            has_blocks = node.op_type != "Conv" and node.input[1] in self._weights
            if node.input[0] in self._quantized:
                lost.add((node.output[0], _Part.INPUT))
            if (has_blocks and site.is_weight) or (not has_blocks and node.input[0] in self._quantized):
                lost.add((node.output[0], _Part.WEIGHT))
        for name in site.sources:
            # A convolution on integers cannot give floats, as a MatMul can.
            clip = self._plain.producer(name, "Relu") or self._plain.producer(name, "Clip")
            conv = self._plain.producer(clip.input[0] if clip else name, "Conv")
            if conv is not None and conv.input[0] in self._quantized:
                lost.update((conv.output[0], part) for part in _Part)
        return frozenset(lost)

    def _gone(self, mix: Mix) -> Lost:
        return frozenset().union(*(self._lost(site, cure) for site, cure in mix.items()))

    def needless(self, mix: Mix) -> list[Site]:
        """The quantized values that no integer product of this mix needs."""
        gone = self._gone(mix)
        return [site for site in self._sites if site.sources and self._lost(site, Cure.IN_FLOAT) <= gone]

    def ordered(self, base: Mix, moves: Sequence[Move], per_byte: float) -> list[Move]:
        """Those that cost nothing come first, and then those that remove the most error for their time.

        Once a kernel is lost, the other cures around it are free, so they count for the move that gives it up.
        """
        gone = self._gone(base)
        waiting = {move: self._lost(move.site, move.cure) - gone for move in moves}
        found = sorted((move for move in moves if not waiting[move] and move.bytes <= 0), key=lambda move: -move.loss)
        for move in found:
            del waiting[move]
        while waiting:
            near = defaultdict(list)
            for move, lost in waiting.items():
                for part in lost:
                    near[part].append(move)
            best, best_worth = [], -1.0
            for move, lost in waiting.items():
                others = (other for part in sorted(lost, key=str) for other in near[part] if other.bytes <= 0)
                group = list(dict.fromkeys([move, *(other for other in others if waiting[other] <= lost)]))
                time = math.fsum(self._seconds[name] * part.value for name, part in lost) / self._total
                worth = sum(each.loss for each in group) / (time + per_byte * max(move.bytes, 1))
                if worth > best_worth:
                    best, best_worth = group, worth
            gone = waiting[best[0]]
            waiting = {move: lost - gone for move, lost in waiting.items() if move not in best}
            found += best
        return found

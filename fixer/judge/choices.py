"""The nodes whose result jumps where their scores tie, and what else each could fairly have chosen."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx

from ..graph import dtypes
from ..graph.dtypes import Array
from ..graph.facts import FED, RANDOM
from ..graph.region import Region, integer_attribute
from ..inference.operators import Trait, has_trait

_COMPARISONS: dict[str, Callable[..., Any]] = {
    "Greater": np.greater,
    "GreaterOrEqual": np.greater_equal,
    "Less": np.less,
    "LessOrEqual": np.less_equal,
}
_STEPS: dict[str, Callable[..., Any]] = {"Floor": np.floor, "Ceil": np.ceil, "Round": np.rint, "Sign": np.sign}
# A fused kernel rounds its scores otherwise than those that it shows.
_LAST_BITS = 2.0**-22
# These are not computed here. The baseline's own node gets the other run's scores.
_READ_ANEW = {
    **dict.fromkeys(("Hardmax", "Mod", "ThresholdedRelu", "Shrink", "NonZero", "Unique", "Equal"), (0, 1)),
    "NonMaxSuppression": (0, 1),
    "RoiAlign": (1,),
    "GridSample": (1,),
}


@dataclass(frozen=True)
class Choice:
    node: onnx.NodeProto
    scores: tuple[str, ...]
    result: str = ""
    """Empty for a node that reads the other run's scores anew."""

    @property
    def reorders(self) -> bool:
        return has_trait(self.node.op_type, Trait.ORDERS)

    def is_fair(self, chosen: Array, theirs: Sequence[Array], ours: Sequence[Array], step: float) -> bool:
        """Whether the other run chose rightly by its own scores, up to the share `step` of them.

        Where its scores are ours to the last bit, the spec settles even an exact tie, unless `step` rounds them.
        """
        if self._ranks:
            return self._is_fair_ranking(chosen, theirs[0], ours[0], step)
        margin = step * np.abs(theirs[0]) + (step * 2.0**-14)
        below, above = (self._stepped(theirs[0] + sign * margin, *theirs[1:]) for sign in (-1, 1))
        if below.size != chosen.size:
            return False
        chosen = chosen.reshape(below.shape)
        is_between = (np.minimum(below, above) <= chosen) & (chosen <= np.maximum(below, above))
        return bool((is_between | ~np.isfinite(below.astype(float))).all())

    def alternatives(self, own: Array, scores: Sequence[Array], margin: Array, *, is_rounded: bool) -> list[Array]:
        """Two other results, for scores that are off by up to `margin`."""
        if not self._ranks:
            # A number of few digits is no result of rounding.
            margin = margin if is_rounded else np.where(scores[0] == scores[0].astype(np.float16), 0, margin)
            return [self._stepped(scores[0] + sign * margin, *scores[1:]).astype(own.dtype) for sign in (-1, 1)]
        axis, signed = self._axis, self._signed(scores[0])
        order = np.moveaxis(np.argsort(-signed, axis, kind="stable"), axis, -1)
        ranked, allowed = (np.take_along_axis(np.moveaxis(each, axis, -1), order, -1) for each in (signed, margin))
        gaps = -np.diff(ranked, axis=-1)
        is_near = (gaps <= allowed[..., :-1]) & (is_rounded | (gaps > 0))
        found = []
        for first in (0, 1):
            swapped, left, right = order.copy(), slice(first, -1, 2), slice(first + 1, None, 2)
            swapped[..., left] = np.where(is_near[..., first::2], order[..., right], order[..., left])
            swapped[..., right] = np.where(is_near[..., first::2], order[..., left], order[..., right])
            count = own.size * order.shape[-1] // max(order.size, 1)
            found.append(self._labels(np.moveaxis(swapped[..., :count], -1, axis)).reshape(own.shape).astype(own.dtype))
        return found

    @property
    def _ranks(self) -> bool:
        return self.node.op_type in ("ArgMax", "ArgMin", "TopK") or self._classes is not None

    @property
    def _classes(self) -> list[Any] | None:
        stated = [each for each in self.node.attribute if each.name.startswith("classlabels")]
        return [*stated[0].ints, *(text.decode() for text in stated[0].strings)] if stated else None

    @property
    def _axis(self) -> int:
        return integer_attribute(self.node, "axis", 0 if self.node.op_type.startswith("Arg") else -1)

    def _signed(self, scores: Array) -> Array:
        """The larger, the better."""
        is_least = self.node.op_type == "ArgMin" or not integer_attribute(self.node, "largest", 1)
        return -scores if is_least else scores

    def _labels(self, indices: Array) -> Array:
        return indices if self._classes is None else np.take(np.array(self._classes, object), indices, mode="clip")

    def _is_fair_ranking(self, chosen: Array, theirs: Array, ours: Array, step: float) -> bool:
        if (classes := self._classes) is not None:
            chosen = np.array([classes.index(label) if label in classes else -1 for label in chosen.flat])
        axis, length = self._axis, theirs.shape[self._axis]
        count = chosen.size * length // max(theirs.size, 1)
        shape = [count if each == axis % theirs.ndim else size for each, size in enumerate(theirs.shape)]
        if chosen.size != np.prod(shape) or ((chosen < 0) | (chosen >= length)).any():
            return False
        indices, signed = chosen.astype(np.int64).reshape(shape), self._signed(theirs)
        if not np.diff(np.sort(indices, axis), axis=axis).all():
            return False
        best = np.take(-np.sort(-signed, axis), np.arange(count), axis)
        picked = np.take_along_axis(signed, indices, axis)
        if not integer_attribute(self.node, "sorted", 1):
            picked = -np.sort(-picked, axis)
        if not ((picked == best) | (np.abs(picked - best) <= max(step, _LAST_BITS) * np.abs(best))).all():
            return False
        if step or count != 1 or self.reorders:
            return True
        is_last = integer_attribute(self.node, "select_last_index", 0)
        settled = length - 1 - np.flip(signed, axis).argmax(axis) if is_last else signed.argmax(axis)
        is_exact_tie = (picked == best).squeeze(axis) & (theirs == ours).all(axis)
        return bool((~is_exact_tie | (indices.squeeze(axis) == settled)).all())

    def _stepped(self, scores: Array, *others: Array) -> Array:
        op = self.node.op_type
        if op in _COMPARISONS:
            return np.asarray(_COMPARISONS[op](scores, others[0]))
        is_truth = integer_attribute(self.node, "to", 0) == dtypes.BOOL
        return np.asarray(scores != 0 if is_truth else _STEPS.get(op, np.trunc)(scores))


def choices_in(region: Region) -> list[Choice]:
    whole = _whole_numbers(region)
    return [choice for node in region.nodes for choice in _choice_at(region, node, whole)]


def _whole_numbers(region: Region) -> set[str]:
    """Floats that only hold integers, such as ids. No rounding has made those, so they never nearly tie."""
    found: set[str] = set()
    for node in (node for node in region.nodes if node.input and node.output):
        is_cast = node.op_type == "Cast" and region.fact(node.input[0]).dtype in dtypes.INTEGERS
        is_moved = has_trait(node.op_type, Trait.MOVES_ELEMENTS) and node.op_type != "Concat" and node.input[0] in found
        if is_cast or is_moved:
            found.update(node.output)
    return found


def _choice_at(region: Region, node: onnx.NodeProto, whole: set[str]) -> Iterator[Choice]:
    def are_scores(*names: str) -> bool:
        facts = [region.fact(name) for name in names if name not in whole]
        return any(fact.dtype in dtypes.FLOATS and fact.marks & (FED | RANDOM) and fact.value is None for fact in facts)

    op = node.op_type
    if op.endswith("Classifier") and len(node.output) == 2 and all(node.output):
        yield Choice(node, (node.output[1],), node.output[0])
    if op in _READ_ANEW or has_trait(op, Trait.HAS_THRESHOLDS):
        scores = tuple(name for index in _READ_ANEW.get(op, (0,)) for name in node.input[index : index + 1])
        if scores := tuple(filter(are_scores, scores)):
            yield Choice(node, scores)
    elif op in _COMPARISONS and are_scores(*node.input):
        yield Choice(node, tuple(node.input), node.output[0])
    elif node.input and are_scores(node.input[0]) and node.output and node.output[-1]:
        is_whole = op == "Cast" and integer_attribute(node, "to", 0) in (*dtypes.INTEGERS, dtypes.BOOL)
        if is_whole or op in (*_STEPS, "ArgMax", "ArgMin") or (op == "TopK" and len(node.output) == 2):
            yield Choice(node, (node.input[0],), node.output[-1])

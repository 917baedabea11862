"""Tells whether two runs differ only in how they settled scores that nearly tie.

The baseline is run again on the other run's choices. The scores must agree, each choice must be fair by them, and the
baseline must then give the other run's outputs. Where the other run's scores cannot be seen, one side's own scores must
show the tie.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from onnx.helper import make_node
from onnx.numpy_helper import from_array

from ..files.protos import copied
from ..graph import dtypes
from ..graph.dtypes import Array
from ..graph.facts import Fact
from ..running.rounded import Rounded
from ..running.sides import Arrays, Side
from ..runtimes.runtime import Feeds
from .choices import Choice, choices_in
from .columns import usual_magnitude, widened
from .elements import Leeway, difference, is_numeric
from .tolerance import Tolerance

ToleranceOf = Callable[[str], Tolerance]
_STEP_OF_FLOAT16 = 2.0**-9
_LAST_BITS = 64
# Two boxes whose overlap is at the limit tie too.
_AROUND_THE_LIMIT = (1 - 1e-6, 1 + 1e-6)
_MARGIN_OF_THE_TOLERANCE = 0.2
_MOST_TIES, _FEW_ELEMENTS = 0.2, 16


@dataclass(frozen=True)
class Replay:
    """A second run of both sides, in which the baseline makes the other's choices."""

    got: Sequence[Any]
    wanted: Sequence[Any]
    is_fair: bool
    reorders: bool


def choices_before(side: Side, places: Sequence[int]) -> list[Choice]:
    return choices_in(side.region.part(filter(None, (side.outputs[place] for place in places))))


def replayed(
    subject: Side, baseline: Side, choices: Sequence[Choice], feeds: Feeds, tolerance_of: ToleranceOf
) -> Replay | None:
    """None where the subject's choices cannot be seen."""
    names = _their_names(subject, baseline, choices)
    choices = [each for each in choices if {each.result, *each.scores} - {""} <= names.keys()]
    chosen = [each.node.output[0] for each in choices if each.reorders and each.node.output[0] in names]
    observed = [names[name] for each in choices for name in (each.result, *each.scores) if name] + chosen
    (seen,) = subject.values([*subject.outputs, *filter(subject.names.__contains__, observed)], [feeds])
    if not choices or seen is None:
        return None
    # A converted model shows its scores as it has computed them.
    is_half = subject.runtime.target.computes_in_float16 and not isinstance(subject.runtime, Rounded)
    theirs = {name: _as_computed(seen.get(twin, feeds.get(twin)), is_half=is_half) for name, twin in names.items()}
    scores = list(dict.fromkeys(name for each in choices for name in each.scores))
    selections = [each.node.output[0] for each in choices if _has_an_overlap_limit(each)]
    also = [*scores, *selections, *(_own(each.result) for each in choices if each.result)]
    for factor in (1.0, *(_AROUND_THE_LIMIT if selections else ())):
        ours = _with_choices(baseline, choices, theirs, feeds, also, factor)
        if ours is None:
            return None
        if all(np.array_equal(ours[name], theirs[name]) for name in selections if theirs.get(name) is not None):
            break
    assert ours is not None
    theirs = {name: ours.get(name) if array is None else array for name, array in theirs.items()}
    is_fair = all(_agree(theirs[name], ours[name], tolerance_of(name), is_half=is_half) for name in scores)
    is_fair = is_fair and all(_is_fair(each, theirs, ours, is_half=is_half) for each in choices if each.result)
    got, wanted = ([found.get(name) for name in side.outputs] for found, side in ((seen, subject), (ours, baseline)))
    return Replay(got, wanted, is_fair, any(each.reorders for each in choices))


def _has_an_overlap_limit(choice: Choice) -> bool:
    return choice.node.op_type == "NonMaxSuppression" and any(choice.node.input[3:4])


def _with_scaled_limit(node: onnx.NodeProto, factor: float) -> list[onnx.NodeProto]:
    """The nodes that must come before this NonMaxSuppression."""
    limit, scale, scaled = node.input[3], f"{node.output[0]}/factor", f"{node.output[0]}/limit"
    node.input[3] = scaled
    constant = make_node("Constant", [], [scale], value=from_array(np.array(factor, np.float32)))
    return [constant, make_node("Mul", [limit, scale], [scaled])]


def _their_names(subject: Side, baseline: Side, choices: Sequence[Choice]) -> dict[str, str]:
    """For the results and the scores, as far as the subject has them. A constant is the baseline's own."""
    producers = {
        name: node for part in (subject.rest, subject.region) if part for node in part.nodes for name in node.output
    }
    outputs, names = dict(zip(baseline.outputs, subject.outputs)), {}
    for choice in choices:
        node = choice.node
        for name in (*node.output, *choice.scores):
            if outputs.get(name, name) in producers:
                names[name] = outputs.get(name, name)
            elif name in baseline.region.inputs or not baseline.region.fact(name).marks:
                names[name] = name
        twin = producers.get(names.get(choice.result or node.output[0], ""))
        if twin is not None and twin.op_type == node.op_type:
            names |= {own: other for own, other in zip(node.input, twin.input) if own in choice.scores}
    return names


def _as_computed(array: Any, *, is_half: bool) -> Any:
    """A device returns float32, which may be a little off what it held."""
    if is_half and getattr(array, "dtype", None) == np.float32:
        return dtypes.converted(array, dtypes.FLOAT16).astype(np.float32)
    return array


def _own(name: str) -> str:
    return f"{name}/own choice"


def _with_choices(
    side: Side,
    choices: Sequence[Choice],
    theirs: Mapping[str, Any],
    feeds: Feeds,
    also: Sequence[str] = (),
    overlap_factor: float = 1.0,
) -> Arrays | None:
    """The side's outputs if it chooses as `theirs` says, and the values in `also`."""
    region, given = side.region, dict[str, Any]()
    nodes = {id(choice.node): copied(choice.node) for choice in choices}
    for choice in choices:
        node = nodes[id(choice.node)]
        if choice.result:
            node.output[:] = [_own(name) if name == choice.result else name for name in node.output]
            given[choice.result] = theirs[choice.result]
            continue
        for index, name in enumerate(node.input):
            if name in choice.scores and theirs[name] is not None:
                node.input[index] = f"{name}/read by {choice.node.output[0]}"
                given[node.input[index]] = _favouring(theirs[name], theirs.get(node.output[0]), choice, index)
    types = {name: region.fact(name.partition("/read by ")[0]).dtype for name in given}
    if not all(isinstance(array, np.ndarray) and types[name] for name, array in given.items()):
        return None
    given = {name: dtypes.converted(array, types[name]) for name, array in given.items()}
    facts = {**region.facts, **{name: Fact(types[name], array.shape) for name, array in given.items()}}
    limited = (each for each in choices if overlap_factor != 1 and _has_an_overlap_limit(each))
    before = {id(each.node): _with_scaled_limit(nodes[id(each.node)], overlap_factor) for each in limited}
    written = [new for node in region.nodes for new in (*before.get(id(node), ()), nodes.get(id(node), node))]
    changed = dataclasses.replace(region, nodes=written, facts=facts)
    names = [name for name in (*side.outputs, *also) if name]
    (found,) = side.with_region(changed).values(names, [{**feeds, **given}])
    return found


def _favouring(scores: Any, selected: Any, choice: Choice, index: int) -> Any:
    """For a NonMaxSuppression, the scores with exact ties settled as in this selection, by their last bits."""
    if not choice.reorders or index != 1 or selected is None or selected.shape[1:] != (scores.ndim,):
        return scores
    if ((selected < 0) | (selected >= scores.shape)).any():
        return scores
    raised, indices = scores.copy(), tuple(selected.T)
    raised[indices] += np.spacing(np.abs(scores[indices])) * np.arange(len(selected), 0, -1)
    return raised


def _agree(theirs: Any, ours: Any, tolerance: Tolerance, *, is_half: bool) -> bool:
    """What all scores share decides nothing, so it widens the tolerance by its last bits only."""
    if not is_numeric(theirs, ours):
        return False
    if not ours.size or not isinstance(ours, np.ndarray) or ours.dtype.kind != "f":
        return True
    with np.errstate(all="ignore"):
        if is_half:
            # What is past the range of float16 there still masks.
            theirs = np.where((np.abs(ours) > 6e4) & (theirs * np.sign(ours) > 6e4), ours, theirs)
        wide = widened(ours)
        finite = wide[np.isfinite(wide)]
        is_offset = finite.size > 1 and not tolerance.is_coarse and np.ptp(finite) < abs(finite[0]) / 2
        # Probabilities that have all but reached 1 share no offset.
        is_offset = is_offset and not (tolerance.is_probability and np.median(finite) == 1)
        middle = float(np.median(finite)) if is_offset else 0.0
        slack = np.nan_to_num(_LAST_BITS * np.finfo(ours.dtype).eps * np.abs(wide) * is_offset, posinf=0)
        return difference(widened(theirs) - middle, wide - middle, tolerance, Leeway(slack)).mismatch is None


def _is_fair(choice: Choice, theirs: Mapping[str, Any], ours: Arrays, *, is_half: bool) -> bool:
    chosen, own = theirs[choice.result], ours[_own(choice.result)]
    if chosen.size == own.size and (chosen.ravel() == own.ravel()).all():
        return True
    their_scores, our_scores = ([widened(each[name]) for name in choice.scores] for each in (theirs, ours))
    with np.errstate(all="ignore"):
        return choice.is_fair(chosen, their_scores, our_scores, _STEP_OF_FLOAT16 if is_half else 0.0)


def shown_by_own_scores(
    side: Side, choices: Sequence[Choice], feeds: Feeds, others: Sequence[Any], tolerance_of: ToleranceOf
) -> list[Array | None]:
    """For each output, where `others` has what the side gives if a near tie goes the other way."""
    choices = [choice for choice in choices if choice.result]
    names = [name for choice in choices for name in (choice.result, *choice.scores)]
    (own,) = side.values([*side.outputs, *names], [feeds]) if choices else (None,)
    if own is None:
        return [None] * len(others)
    ways = {choice.result: _alternatives(choice, own, tolerance_of(choice.scores[0])) for choice in choices}
    runs = [_with_choices(side, choices, {name: each[way] for name, each in ways.items()}, feeds) for way in (0, 1)]
    return [
        _explained(other, own.get(name), [run[name] for run in runs if run and name], tolerance_of(name))
        for name, other in zip(side.outputs, others)
    ]


def _alternatives(choice: Choice, own: Arrays, tolerance: Tolerance) -> list[Array]:
    scores = [widened(own[name]) for name in choice.scores]
    share = min(tolerance.relative * _MARGIN_OF_THE_TOLERANCE, tolerance.overall)
    with np.errstate(all="ignore"):
        size = np.nan_to_num(np.abs(scores[0]), posinf=0) + usual_magnitude(scores[0])
        return choice.alternatives(own[choice.result], scores, share * size, is_rounded=tolerance.is_coarse)


def _explained(other: Any, own: Any, alternatives: Sequence[Any], tolerance: Tolerance) -> Array | None:
    if other is None or not isinstance(own, np.ndarray) or np.shape(other) != own.shape:
        return None
    is_tie = np.zeros(own.shape, bool)
    for alternative in (each for each in alternatives if each.shape == own.shape):
        if own.dtype.kind == "f":
            reach = min(tolerance.relative, tolerance.overall) * usual_magnitude(own)
            is_near = np.isclose(other, alternative, min(tolerance.relative, tolerance.overall), reach)
        else:
            is_near = other == alternative
        is_tie |= is_near & (alternative != own)
    # Ties are rare. Where most choices go the other way, the scores are too coarse to tell.
    return is_tie if own.size < _FEW_ELEMENTS or is_tie.mean() <= _MOST_TIES else None

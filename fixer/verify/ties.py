"""Tells whether two runs differ only in how a TopK, an ArgMax or a NonMaxSuppression settled scores that nearly tie.

The baseline is run again on the other run's own choices. Those must be fair by the baseline's scores, and lead to the
other run's outputs.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx

from ..files.protos import copied
from ..graph import dtypes
from ..graph.region import Region
from ..inference.operators import Trait, has_trait
from ..runtimes.runtime import Feeds, Runtime
from . import compare
from .compare import Tolerance
from .executor import Executor

_EXTREMES: dict[str, Any] = {"ArgMax": np.max, "ArgMin": np.min}


def explain(executor: Executor, region: Region, runtime: Runtime, feeds: Feeds, tolerance: Tolerance) -> bool:
    ordering = [node for node in region.nodes if has_trait(node.op_type, Trait.ORDERS)]
    sorts = [node for node in ordering if node.op_type == "TopK" and len(node.output) == 2 and all(node.output)]
    scores = [node.input[1] for node in ordering if node.op_type != "TopK" and node.input[1] not in region.inputs]
    searches = [n for n in region.nodes if n.op_type in _EXTREMES and region.fact(n.input[0]).dtype in dtypes.FLOATS]
    choices = list(dict.fromkeys([*(node.output[-1] for node in (*sorts, *searches)), *scores]))
    if not choices:
        return False
    suppressions = [node for node in ordering if node.op_type != "TopK" and node.input[1] in scores]
    seen = region.part([*region.outputs, *choices, *(node.output[0] for node in suppressions)])
    found = executor.run_model(runtime, seen.model(declare_outputs=True), [feeds], optimize=True).outputs(0)
    if found is None:
        return False
    got = dict(zip(seen.outputs, found))
    inner = [*map(_own, choices), *(name for node in sorts for name in (node.input[0], node.output[0]))]
    inner += [node.input[0] for node in searches]
    replay = _with_inputs_for(region, choices).part([*region.outputs, *inner])
    given = {name: got[name] for name in choices}
    given |= {node.input[1]: _favouring(got[node.input[1]], got[node.output[0]]) for node in suppressions}
    (replayed,) = executor.evaluate(replay, [{**feeds, **given}])
    if replayed is None:
        return False
    wanted = dict(zip(replay.outputs, replayed))
    pairs = [(got[name], wanted[name]) for name in region.outputs] + [
        (got[name], wanted[_own(name)]) for name in scores
    ]
    for node in sorts:
        chosen = _chosen_scores(wanted[node.input[0]], got[node.output[1]], _axis(node, -1))
        if chosen is None:
            return False
        pairs.append((chosen, wanted[node.output[0]]))
    for node in searches:
        ours, axis = wanted[node.input[0]], _axis(node, 0)
        best = _EXTREMES[node.op_type](ours, axis, keepdims=True)
        indices = got[node.output[0]]
        chosen = _chosen_scores(ours, indices.reshape(best.shape), axis) if indices.size == best.size else None
        # The spec settles an exact tie.
        if (
            chosen is None
            or ((chosen == best).ravel() & (indices.ravel() != wanted[_own(node.output[0])].ravel())).any()
        ):
            return False
        pairs.append((chosen, best))
    return compare.first_mismatch(compare.outputs([a for a, _ in pairs], [b for _, b in pairs], tolerance)) is None


def chooses(op: str) -> bool:
    return op in _EXTREMES or has_trait(op, Trait.ORDERS)


def _own(name: str) -> str:
    return f"{name}/own"


def _with_inputs_for(region: Region, names: Sequence[str]) -> Region:
    """The readers of these values read inputs. What their producers give has another name."""
    nodes = [copied(node) if set(names).intersection(node.output) else node for node in region.nodes]
    for node in (node for node, old in zip(nodes, region.nodes) if node is not old):
        node.output[:] = [_own(name) if name in names else name for name in node.output]
    return dataclasses.replace(region, nodes=nodes)


def _axis(node: onnx.NodeProto, default: int) -> int:
    return next((attribute.i for attribute in node.attribute if attribute.name == "axis"), default)


def _chosen_scores(scores: Any, indices: Any, axis: int) -> Any:
    """None unless the indices are distinct and in range."""
    if (
        indices.dtype.kind != "i"
        or indices.ndim != scores.ndim
        or ((indices < 0) | (indices >= scores.shape[axis])).any()
    ):
        return None
    is_distinct = np.diff(np.sort(indices, axis), axis=axis).all()
    return np.take_along_axis(scores, indices, axis) if is_distinct else None


def _favouring(scores: Any, selected: Any) -> Any:
    """The scores with exact ties settled as in this selection. Each moves by a few steps of its last bit."""
    if selected.ndim != 2 or selected.shape[1] != scores.ndim or ((selected < 0) | (selected >= scores.shape)).any():
        return scores
    raised, indices = scores.copy(), tuple(selected.T)
    raised[indices] += np.spacing(np.abs(scores[indices])) * np.arange(len(selected), 0, -1)
    return raised

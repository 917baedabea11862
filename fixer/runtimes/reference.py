"""The runner for `onnx.reference`, which computes what the spec says in numpy."""

from __future__ import annotations

import math
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any, ClassVar

import numpy as np
import onnx
from onnx.reference import ReferenceEvaluator
from onnx.reference.op_run import OpRun
from onnx.reference.ops import load_op
from onnx.reference.ops._op import OpRunBinary, OpRunBinaryNumpy
from onnx.reference.ops.aionnxml.op_tree_ensemble import TreeEnsemble as _Trees
from onnx.reference.ops.aionnxml.op_tree_ensemble_regressor import TreeEnsembleRegressor as _Regressor
from onnx.reference.ops.op_loop import Loop as _Loop

_STRICT_RUNS = {kind: kind.run for kind in (OpRunBinary, OpRunBinaryNumpy)}


def _promoting(run: Callable[..., Any]) -> Callable[..., Any]:
    def promoted(self: Any, left: Any, right: Any) -> Any:
        common = np.result_type(left, right)
        return run(self, np.asarray(left, common), np.asarray(right, common))

    return promoted


class TreeEnsemble(_Trees):
    """`onnx.reference` leaves the transform out."""

    op_domain = "ai.onnx.ml"

    def _run(self, *operands: Any, **attributes: Any) -> Any:
        (scores,) = super()._run(*operands, **attributes)  # type: ignore[no-untyped-call]
        transform = attributes["post_transform"]
        if transform in (1, 3):
            powers = np.exp(scores - scores.max(1, keepdims=True)) * ((scores != 0) | (transform == 1))
            scores = powers / powers.sum(1, keepdims=True)
        elif transform == 2:
            scores = 1 / (1 + np.exp(-scores))
        elif transform:
            raise NotImplementedError("PROBIT")
        return (scores,)


class TreeEnsembleRegressor(_Regressor):
    """`onnx.reference` scores in the type of the features, and lacks the transform and a default."""

    op_domain = "ai.onnx.ml"

    def _run(self, features: Any, **attributes: Any) -> Any:  # type: ignore[override]
        is_logistic = attributes["post_transform"] == "LOGISTIC"
        attributes["post_transform"] = "NONE" if is_logistic else attributes["post_transform"]
        tracks = attributes["nodes_missing_value_tracks_true"]
        attributes["nodes_missing_value_tracks_true"] = tracks or [0] * len(attributes["nodes_modes"])
        real = features if features.dtype.kind == "f" else features.astype(np.float32)
        (scores,) = super()._run(real, **attributes)  # type: ignore[no-untyped-call]
        return ((1 / (1 + np.exp(-scores)) if is_logistic else scores).astype(np.float32),)


class Loop(_Loop):
    """`onnx.reference` joins the results of the turns along their first axis, where the spec stacks them."""

    op_domain = ""

    def _run(self, *operands: Any, **attributes: Any) -> Any:
        body: Any = vars(self)["body"]
        states, run = len(operands) - 2, body.run

        def with_leading_axis(*arguments: Any, **keywords: Any) -> list[Any]:
            results = run(*arguments, **keywords)
            return [*results[: states + 1], *(np.asarray(result)[None, None] for result in results[states + 1 :])]

        body.run = with_leading_axis
        try:
            results = super()._run(*operands, **attributes)  # type: ignore[no-untyped-call]
        finally:
            del body.run
        return (*results[:states], *(result[:, 0] if result.ndim > 1 else result for result in results[states:]))


class Clip(OpRun):
    """`onnx.reference` lets an infinity pass a bound that is left out, where the spec has the end of the type."""

    op_domain = ""

    def _run(self, x: Any, low: Any = None, high: Any = None) -> Any:
        end = np.finfo(x.dtype).max if x.dtype.kind == "f" else None
        low, high = (end and -end) if low is None else low, end if high is None else high
        return (x if low is None and high is None else np.asarray(np.clip(x, low, high)).astype(x.dtype),)


def _heeding_lengths(kind: Any, op: str) -> type[OpRun]:
    """`onnx.reference` ignores `sequence_lens`, so each row is run alone, as far as it goes."""

    def run(self: Any, *operands: Any, **attributes: Any) -> Any:
        whole: Callable[..., Any] = partial(kind._run, self, **attributes)
        if len(operands) < 5 or operands[4] is None:
            return whole(*operands)
        x, w, r, bias, lengths, *rest = operands
        batch = 0 if attributes.get("layout") else 1
        time, rows = 1 - batch, []
        for row, length in enumerate(lengths):
            states = [each if each is None else each.take([row], batch) for each in rest[:2]]
            steps, *last = whole(x.take([row], batch).take(range(length), time), w, r, bias, None, *states, *rest[2:])
            padding = [(0, x.shape[time] - length if axis == time else 0) for axis in range(steps.ndim)]
            rows.append([np.pad(steps, padding), *last])
        return tuple(np.concatenate(parts, batch if place else 2 * batch) for place, parts in enumerate(zip(*rows)))

    return type(op, (kind,), {"op_domain": "", "_run": run})


class _AlignedAtAxis(OpRun):
    """Before opset 7 the second operand starts at `axis`, which `onnx.reference` ignores."""

    op_domain = ""
    compute: ClassVar[Callable[..., Any]]

    def _run(self, left: Any, right: Any, axis: int | None = None, **_: Any) -> Any:
        if axis is not None and left.ndim:
            right = right.reshape(right.shape + (1,) * (left.ndim - axis % left.ndim - right.ndim))
        result = np.asarray(type(self).compute(left, right))
        return (result if result.dtype == bool else result.astype(left.dtype),)


_BEFORE_OPSET_7 = [
    type(op, (_AlignedAtAxis,), {"compute": compute})
    for op, compute in {
        "Add": np.add, "Sub": np.subtract, "Mul": np.multiply, "Div": np.divide, "Pow": np.power, "Equal": np.equal,
        "Less": np.less, "Greater": np.greater, "And": np.logical_and, "Or": np.logical_or, "Xor": np.logical_xor,
    }.items()
]  # fmt: skip


class _OverTheLastAxes(OpRun):
    """Before opset 13 it works on all axes from `axis` on as one, and `onnx.reference` takes that axis alone."""

    op_domain = ""
    compute: ClassVar[Callable[..., Any]]

    def _run(self, x: Any, **_: Any) -> Any:
        axis = next((attribute.i for attribute in self.onnx_node.attribute if attribute.name == "axis"), 1)
        rows = x.reshape(math.prod(x.shape[:axis]), math.prod(x.shape[axis:]))
        return (type(self).compute(rows).reshape(x.shape).astype(x.dtype) if x.size else x,)


def _log_softmax(rows: Any) -> Any:
    shifted = rows - rows.max(1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(1, keepdims=True))


_BEFORE_OPSET_13 = [
    type(op, (_OverTheLastAxes,), {"compute": compute})
    for op, compute in {
        "LogSoftmax": _log_softmax,
        "Softmax": lambda rows: np.exp(_log_softmax(rows)),
        "Hardmax": lambda rows: np.arange(rows.shape[1]) == rows.argmax(1)[:, None],
    }.items()
]


def version() -> str:
    return onnx.__version__


def load(path: str, request: dict[str, Any]) -> Callable[[dict[str, Any]], list[Any]]:
    warnings.simplefilter("ignore")
    model = onnx.load(path, format="protobuf")
    opset = min((entry.version for entry in model.opset_import if not entry.domain), default=13)
    older = [*(_BEFORE_OPSET_7 if opset < 7 else ()), *(_BEFORE_OPSET_13 if opset < 13 else ())]
    recurrent = [_heeding_lengths(load_op("", op, opset), op) for op in ("RNN", "GRU", "LSTM") if opset >= 7]
    mended: list[type[OpRun]] = [TreeEnsemble, TreeEnsembleRegressor, Loop, *([Clip] if opset >= 11 else ())]
    evaluator = ReferenceEvaluator(model, new_ops=[*mended, *recurrent, *older])
    # A subgraph with mixed types is computed in the wider one, as its exact meaning.
    for kind, run in _STRICT_RUNS.items():
        kind.run = _promoting(run) if request.get("promote") else run  # type: ignore[method-assign]
    return lambda feeds: list(evaluator.run(None, feeds))

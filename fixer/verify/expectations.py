"""What the nodes after a rewrite must give: what those before gave, or what the broken node means."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx

from ..graph.region import Region, reads
from ..judge.elements import ANY
from ..rewriter.rewrites import Rewrite
from ..rewriter.rule import Meaning
from ..running.executor import Executor
from ..running.samples import Sample
from ..runtimes.runtime import Runs, Runtime
from . import meanings

Operands = dict[str, Any]


class Unchecked(Exception):
    """The message says why nothing could be compared."""


@dataclass(frozen=True)
class Expectation:
    title: str
    outputs: list[list[Any] | None]
    """For each case, each output of the region; `ANY` for one about which it says nothing."""
    keeps_shapes: bool = True
    first_runs: Runs | None = None
    """Where the nodes before are valid: how they did in the first evaluator."""

    @property
    def is_original(self) -> bool:
        return self.first_runs is not None


def of_original(executor: Executor, rewrite: Rewrite, cases: Sequence[Sample], runtime: Runtime) -> Expectation:
    feeds, conditions = [case.feeds for case in cases], rewrite.repair.same_results_if
    first = executor.run_region(runtime, rewrite.before, feeds)
    runs = first if first.ran else executor.run_region(executor.runtimes.reference, rewrite.before, feeds)
    outputs = [
        runs.outputs(index) if all(condition.met_by(case.sizes) for condition in conditions) else None
        for index, case in enumerate(cases)
    ]
    return Expectation("the original", outputs, first_runs=first)


def of_meaning(executor: Executor, rewrite: Rewrite, cases: Sequence[Sample]) -> Expectation:
    if rewrite.subject is None:
        raise Unchecked("it changes no node whose meaning is known")
    before, feeds = rewrite.before, [case.feeds for case in cases]
    node = before.nodes[rewrite.subject]
    operands = _operands(executor, before, node, feeds)
    if rewrite.is_about_axes and not callable(rewrite.repair.meaning):
        operands = _in_new_shapes(executor, rewrite, node, feeds, operands)
    title, found = _meant_results(executor, rewrite, node, [each for each in operands if each is not None])

    own, results = [name for name in node.output if name], iter(found)
    unaffected = [name for name in before.outputs if node not in before.part([name]).nodes]
    outputs: list[list[Any] | None] = []
    for each, others in zip(operands, _computed(executor, before, unaffected, feeds)):
        result = None if each is None else next(results)
        known = dict(zip(own, result or ())) | (others or {})
        outputs.append(None if result is None else [known.get(name, ANY) for name in before.outputs])
    return Expectation(title, outputs, keeps_shapes=not rewrite.is_about_axes)


def _meant_results(
    executor: Executor, rewrite: Rewrite, node: onnx.NodeProto, operands: Sequence[Operands]
) -> tuple[str, list[Any]]:
    """The name of the meaning, and the node's outputs by it."""
    stated, before = rewrite.repair.meaning, rewrite.before
    if callable(stated):
        return "the meaning that its rule states", [_called(stated, node, each) for each in operands]
    written, opset = meanings.as_written(node, before.opsets.get(node.domain, 0))
    if "type" in rewrite.faults or stated is Meaning.EXACT:
        return Meaning.EXACT.value, meanings.exactly(executor, before, written, opset, operands)
    title = Meaning.SAME_ELEMENTS.value if rewrite.is_about_axes else f"the node at opset {opset}"
    return title, meanings.evaluated(executor, before, written, opset, operands)


def _computed(executor: Executor, region: Region, names: list[str], feeds: Sequence[Operands]) -> list[Operands | None]:
    found = executor.evaluate(region.part(names), feeds) if names else [[]] * len(feeds)
    return [None if values is None else dict(zip(names, values)) for values in found]


def _operands(
    executor: Executor, region: Region, node: onnx.NodeProto, feeds: Sequence[Operands]
) -> list[Operands | None]:
    """What the node reads in each case."""
    names = list(dict.fromkeys(reads(node)))
    stored = {name: executor.array(region.constants[name]) for name in names if name in region.constants}
    inner = [name for name in names if name not in stored and name not in region.inputs]
    return [
        None if values is None else {name: (stored | fed | values)[name] for name in names}
        for fed, values in zip(feeds, _computed(executor, region, inner, feeds))
    ]


def _in_new_shapes(
    executor: Executor,
    rewrite: Rewrite,
    node: onnx.NodeProto,
    feeds: Sequence[Operands],
    operands: list[Operands | None],
) -> list[Operands | None]:
    """The same elements, in the shapes that the node's successor reads."""
    successor = next((other for other in reversed(rewrite.after.nodes) if other.op_type == node.op_type), None)
    if successor is None:
        return operands
    new_names = {old: new for old, new in zip(node.input, successor.input) if old and new and old != new}
    new_names |= {name: name for name in node.input if name in rewrite.before.constants and name in successor.input}
    if not new_names:
        return operands
    measured = list(dict.fromkeys(new_names.values()))
    reshaped: list[Operands | None] = []
    for each, shapes in zip(operands, executor.evaluate(rewrite.after.with_shapes_of(measured), feeds)):
        if each is None or shapes is None:
            reshaped.append(None)
            continue
        shape_of = dict(zip(measured, map(tuple, shapes)))
        reshaped.append(each | {old: _reshaped(each[old], shape_of[new]) for old, new in new_names.items()})
    return reshaped


def _reshaped(array: Any, shape: tuple[int, ...]) -> Any:
    if not isinstance(array, np.ndarray):
        return array
    if array.size == np.prod(shape):
        return array.reshape(shape)
    is_uniform = array.size and (array == array.flat[0]).all()
    return np.full(shape, array.flat[0], array.dtype) if is_uniform else array


def _called(meaning: Any, node: onnx.NodeProto, operands: dict[str, Any]) -> list[Any] | None:
    """None where the meaning does not take these operands."""
    try:
        with np.errstate(all="ignore"):
            found = meaning(*(operands.get(name) for name in node.input))
    except (ValueError, IndexError, ArithmeticError):
        return None
    return [np.asarray(item) for item in (found if isinstance(found, tuple) else [found])]

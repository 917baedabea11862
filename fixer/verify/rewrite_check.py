"""Checks one rewrite alone: the region after it against the region before, or against a stated meaning."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import onnx

from ..graph import dtypes
from ..graph.facts import RANDOM
from ..graph.region import Region, reads
from ..rewriter.rewrites import Rewrite
from ..rewriter.rule import Meaning
from ..runtimes.runtime import Runs
from ..text import one_line
from . import compare, meanings, noise
from .bench import Bench
from .compare import Mismatch, Tolerance
from .harsh import UNDEFINED_WHEN_EMPTY, Case, Cases, Values, has_sums
from .meanings import Exact
from .tolerances import QUANTIZING, REQUANTIZED

_ABOUT_AXES = {"rank", "axis", "shape", "operand"}
_ONLY_AXES = {"Squeeze", "Unsqueeze", "Constant", "Identity"}
_SHOWN_ELEMENTS = 8


class Wrong(Exception):
    """The message is the counterexample."""


class Unchecked(Exception):
    """The message says why nothing could be compared."""


@dataclass
class _Baseline:
    title: str
    outputs: list[list[Any] | None]
    """For each case, each output of the region; `...` for one about which it says nothing."""
    keeps_shapes: bool = True
    is_original: bool = False


class RewriteCheck:
    def __init__(self, bench: Bench, rewrite: Rewrite) -> None:
        self._bench, self._rewrite = bench, rewrite
        self._before, self._after, self._repair = rewrite.before, rewrite.after, rewrite.repair
        self._is_valid = not rewrite.faults and self._repair.meaning is None
        self.stops_on_empty = False

    def run(self) -> None:
        """Raises Wrong or Unchecked unless the rewrite passes."""
        try:
            self._compare()
        except Unchecked:
            if not self._only_moves_axes():
                raise

    @cached_property
    def _cases(self) -> list[Case]:
        rewrite = self._rewrite
        # A broken node tells nothing of the sizes that it needs, and its repair does.
        later = [c for node in rewrite.later_nodes if not self._is_valid and not node.removed for c in node.conditions]
        conditions = [*rewrite.conditions, *later, *(self._repair.same_results_if if self._is_valid else ())]
        cases = Cases([self._before, self._after], conditions)
        is_stated = callable(self._repair.meaning)
        return cases.thorough(
            mild=bool(self._repair.unsafe) or self._repair.narrows or self._quantizes_inside,
            landmarks=self._is_valid or is_stated,
        )

    @property
    def _quantizes_inside(self) -> bool:
        """Such a node rounds its state at every step, which no other nodes can follow."""
        return any(node.op_type == "DynamicQuantizeLSTM" for node in self._before.nodes)

    @property
    def _feeds(self) -> list[dict[str, Any]]:
        return [case.feeds for case in self._cases]

    def _compare(self) -> None:
        if not self._cases:
            raise Unchecked("the types or sizes of its inputs are not known")
        baseline = self._original() if self._is_valid else self._meaning()
        if not any(baseline.outputs):
            raise Unchecked(f"nothing here runs {baseline.title}")
        runs = self._run_after()
        compared = 0
        for index, (case, wanted) in enumerate(zip(self._cases, baseline.outputs)):
            got = runs.outputs(index)
            if wanted is None or (case.is_empty and any(n.op_type in UNDEFINED_WHEN_EMPTY for n in self._before.nodes)):
                continue
            try:
                if got is None:
                    self._judge_error(runs, index, baseline)
                else:
                    self._hold(got, wanted, case, baseline)
                    compared += 1
            except Wrong:
                if not (case.is_empty and self._rewrite.may_refuse_empty and not any(map(np.size, got or ()))):
                    raise
                self.stops_on_empty = True
        if not compared:
            error = runs.error(0)
            raise Unchecked(f"nothing here runs the result: {runs.runtime.complaint(error).cause if error else ''}")
        if any(output is ... for wanted in baseline.outputs for output in wanted or ()):
            raise Unchecked("it changes more than the node whose meaning is known")

    def _run_after(self) -> Runs:
        before = {fact.dtype for fact in self._before.facts.values()}
        after = {attribute.i for node in self._after.nodes for attribute in node.attribute if attribute.name == "to"}
        # A CPU runtime would compute in float32 what the rewrite says in float16.
        for runtime in self._bench.runtimes.evaluators[:: -1 if dtypes.FLOAT16 in after - before else 1]:
            runs = self._bench.try_region(runtime, self._after, self._feeds)
            if runs.ran:
                break
        return runs

    def _judge_error(self, runs: Runs, index: int, baseline: _Baseline) -> None:
        """An error counts where the same runtime ran the original, or runs the result on other values."""
        error, case = runs.error(index), self._cases[index]
        first = self._bench.runtimes.evaluators[0]
        ran_there = baseline.is_original and self._runs_before.outputs(index) is not None
        if error is not None and (
            (ran_there and (runs.runtime is first or not runs.ran))
            or (runs.ran and case.values is not Values.ORDINARY and not self._has_parameters and runs.runtime is first)
        ):
            raise Wrong(f"{self._described(case)}, it does not run: {runs.runtime.complaint(error).cause}")

    @cached_property
    def _has_parameters(self) -> bool:
        return any(self._after.fact(name).dtype in dtypes.INTEGERS for name in self._after.inputs)

    @cached_property
    def _runs_before(self) -> Runs:
        return self._bench.try_region(self._bench.runtimes.evaluators[0], self._before, self._feeds)

    def _original(self) -> _Baseline:
        runs = self._runs_before
        if not runs.ran:
            runs = self._bench.try_region(self._bench.runtimes.reference, self._before, self._feeds)
        conditions = self._repair.same_results_if
        outputs = [
            runs.outputs(index) if all(condition.met_by(case.sizes) for condition in conditions) else None
            for index, case in enumerate(self._cases)
        ]
        return _Baseline("the original", outputs, is_original=True)

    def _meaning(self) -> _Baseline:
        rewrite, before, stated = self._rewrite, self._before, self._repair.meaning
        if rewrite.subject is None:
            raise Unchecked("it changes no node whose meaning is known")
        node = before.nodes[rewrite.subject]
        is_about_axes = bool(rewrite.faults & _ABOUT_AXES) or stated is Meaning.SAME_ELEMENTS
        operands = self._operands(node, reshaped=is_about_axes and not callable(stated))
        usable = [each for each in operands if each is not None]
        if callable(stated):
            title, found = "the meaning that its rule states", [_called(stated, node, each) for each in usable]
        else:
            written, opset = meanings.as_written(node, before.opsets.get(node.domain, 0))
            is_typed = "type" in rewrite.faults or stated is Meaning.EXACT
            title = (Meaning.EXACT if is_typed else Meaning.SAME_ELEMENTS).value
            title = title if is_typed or is_about_axes else f"the node at opset {opset}"
            found = (meanings.exactly if is_typed else meanings.evaluated)(self._bench, before, written, opset, usable)
        own, results = [name for name in node.output if name], iter(found)
        apart = [name for name in before.outputs if node not in before.part([name]).nodes]
        rest = self._bench.evaluate(before.part(apart), self._feeds) if apart else [[]] * len(operands)
        outputs: list[list[Any] | None] = []
        for each, others in zip(operands, rest):
            result = None if each is None else next(results)
            known = dict(zip(own, result or ())) | dict(zip(apart, others or ()))
            outputs.append(None if result is None else [known.get(name, ...) for name in before.outputs])
        return _Baseline(title, outputs, keeps_shapes=not is_about_axes)

    def _operands(self, node: onnx.NodeProto, *, reshaped: bool) -> list[dict[str, Any] | None]:
        """What the node reads in each case. With `reshaped`, in the shapes that its successor reads."""
        before, names = self._before, list(dict.fromkeys(reads(node)))
        stored = {name: self._bench.array(before.constants[name]) for name in names if name in before.constants}
        inner = [name for name in names if name not in stored and name not in before.inputs]
        computed = self._bench.evaluate(before.part(inner), self._feeds) if inner else [[]] * len(self._cases)
        operands = [
            None if values is None else {name: (stored | feeds | dict(zip(inner, values)))[name] for name in names}
            for feeds, values in zip(self._feeds, computed)
        ]
        successor = next((other for other in reversed(self._after.nodes) if other.op_type == node.op_type), None)
        if not reshaped or successor is None:
            return operands
        pairs = {old: new for old, new in zip(node.input, successor.input) if old and new and old != new}
        pairs |= {name: name for name in stored if name in successor.input}
        measured = self._after.with_shapes_of(list(dict.fromkeys(pairs.values())))
        shapes = self._bench.evaluate(measured, self._feeds) if pairs else [[]] * len(operands)
        for index, (each, found) in enumerate(zip(operands, shapes)):
            if each is None or found is None:
                operands[index] = None
                continue
            by_name = dict(zip(dict.fromkeys(pairs.values()), found))
            each.update({old: _reshaped(each[old], tuple(by_name[new])) for old, new in pairs.items()})
        return operands

    def _only_moves_axes(self) -> bool:
        """Adding nothing but Squeeze and Unsqueeze keeps the elements in their order, whatever runs."""
        if not (self._rewrite.faults & _ABOUT_AXES or self._repair.meaning is Meaning.SAME_ELEMENTS):
            return False

        def others(nodes: Sequence[onnx.NodeProto]) -> Iterator[object]:
            for node in nodes:
                if node.op_type not in _ONLY_AXES:
                    yield node.op_type, [list(others(a.g.node)) if a.HasField("g") else a for a in node.attribute]

        return list(others(self._before.nodes)) == list(others(self._after.nodes))

    @cached_property
    def _tolerance(self) -> Tolerance:
        if self._quantizes_inside:
            return REQUANTIZED
        regions = self._before, self._after
        # A coarse type that only the rewrite brings in excuses nothing.
        types = {fact.dtype for fact in self._before.facts.values()} | {
            self._after.fact(n).dtype for n in self._after.outputs if not self._is_valid
        }
        # Attributes are float32, also where the operands are double.
        rounded = (
            self._repair.unsafe
            or self._repair.narrows
            or any(a.HasField("f") or a.floats for n in self._before.nodes for a in n.attribute)
        )
        inexact = has_sums(self._before) or self._rewrite.may_refuse_empty
        casts = {
            a.i
            for region in regions
            for n in region.nodes
            for a in n.attribute
            if a.name == "to" and self._repair.unsafe
        }
        return Tolerance.of(types | casts | ({dtypes.FLOAT} if rounded or inexact else set()), same_runtime=True)

    def _hold(self, got: list[Any], wanted: list[Any], case: Case, baseline: _Baseline) -> None:
        for place, (name, found, expected) in enumerate(zip(self._before.outputs, got, wanted)):
            try:
                if expected is not ...:
                    self._hold_output(place, found, expected, case, baseline)
            except Mismatch as mismatch:
                label = self._rewrite.labels.get(name, name)
                message = f"{label!r} {mismatch}, by {baseline.title}"
                shape = found.shape if isinstance(found, np.ndarray) else ()
                raise Wrong(f"{self._described(case, mismatch.index, shape)}, {message}") from None

    def _hold_output(self, place: int, got: Any, wanted: Any, case: Case, baseline: _Baseline) -> None:
        name, is_harsh = self._before.outputs[place], case.values in (Values.EXTREME, Values.INFINITE)
        if (
            self._before.fact(name).marks & RANDOM
            and not compare.has_same_form(got, wanted, False)
            and baseline.is_original
        ):
            raise Mismatch("has another type or rank")
        if any(n.op_type.startswith(("Random", "Bernoulli", "Multinomial")) for n in self._before.nodes):
            return
        open_places: Any = False
        if isinstance(wanted, Exact) and isinstance(got, np.ndarray):
            divides = self._before.nodes[self._rewrite.subject or 0].op_type == "Div" and not any(
                self._before.fact(n).dtype == dtypes.BOOL for n in self._before.inputs
            )
            authors = self._rewrite.authors_types.get(name, {dtypes.of_array(got)})
            with np.errstate(all="ignore"):
                wanted, open_places = wanted.in_type(dtypes.of_array(got), authors, divides=divides)
        if isinstance(wanted, np.ndarray | np.generic) and isinstance(got, np.ndarray):
            if is_harsh and wanted.dtype.kind == "f":
                open_places = open_places | np.isnan(wanted)
            if not baseline.keeps_shapes and wanted.size == got.size:
                wanted, open_places = (
                    wanted.reshape(got.shape),
                    np.broadcast_to(open_places, wanted.shape).reshape(got.shape),
                )
        slack = np.where(open_places, np.inf, 0.0)
        mismatch = None
        for expected, allowed in self._excuses(place, got, wanted, slack, case, baseline):
            try:
                floor = 1e-2 if case.values is not Values.SMALL else 1e-3
                compare.difference(
                    got, expected, self._tolerance, exact_type=baseline.is_original, noise=allowed, floor=floor
                )
                return
            except Mismatch as found:
                mismatch = mismatch or found
                if found.index is None:
                    break
        assert mismatch is not None
        raise mismatch

    def _excuses(
        self, place: int, got: Any, wanted: Any, slack: Any, case: Case, baseline: _Baseline
    ) -> Iterator[tuple[Any, Any]]:
        """The baseline with the slack of each element, and then what else a difference may be due to."""
        yield wanted, slack
        if not isinstance(got, np.ndarray) or got.dtype == object:
            return
        bench, before = self._bench, self._before
        if any(node.op_type in QUANTIZING for node in before.nodes) and got.dtype.kind in "iu":
            # A product that lies on a half may be rounded either way.
            near = np.abs(got.astype(float) - wanted) <= 1
            with contextlib.suppress(Mismatch):
                yield (
                    wanted,
                    slack + near * (np.mean(got != wanted) < 0.05 or got.size < 64 or case.values is Values.TIES),
                )
        region = before if baseline.is_original else self._after
        if has_sums(before) or self._repair.unsafe or self._repair.narrows:
            runtime = bench.runtimes.evaluators[0]
            own = bench.try_region(runtime, region, [case.feeds]).outputs(0)
            if own is None:
                region = self._after
                own = bench.try_region(runtime, region, [case.feeds]).outputs(0)
            moved = noise.measured(lambda feeds: bench.try_region(runtime, region, feeds), case.feeds, own or [])
            if moved and moved[place] is not None and moved[place].shape == got.shape:
                slack = slack + moved[place]
                yield wanted, slack
        if baseline.is_original:
            # The spec's own evaluator settles what the runtime gets wrong.
            second = bench.try_region(bench.runtimes.reference, before, [case.feeds]).outputs(0)
            if second is not None and np.shape(second[place]) == got.shape:
                other = np.asarray(second[place]).astype(got.dtype)
                with np.errstate(all="ignore"):
                    is_nearer = (
                        (other == got)
                        | (np.abs(other.astype(float) - got) < np.abs(wanted.astype(float) - got))
                        | ~np.isfinite(wanted.astype(float))
                    )
                yield np.where(is_nearer, other, wanted), slack

    def _described(self, case: Case, index: tuple[int, ...] | None = None, shape: tuple[int, ...] = ()) -> str:
        parts = []
        for name, array in list(case.feeds.items())[:4]:
            label = self._rewrite.labels.get(name, name)
            if isinstance(array, np.ndarray) and index and array.shape == shape and not has_sums(self._before):
                parts.append(f"{label}{list(index)} = {array[index]!s}")
            elif isinstance(array, np.ndarray):
                shown = np.array2string(array.ravel()[:_SHOWN_ELEMENTS], separator=", ", precision=4)
                more = "..." * (array.size > _SHOWN_ELEMENTS)
                parts.append(f"{label} = {array.dtype}{list(array.shape)} {one_line(shown)}{more}")
        return f"on {', '.join(parts)}" if parts else "on its constants"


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


def check_rewrites(bench: Bench, rewrites: Sequence[Rewrite]) -> None:
    log = bench.log
    for number, rewrite in enumerate(rewrites, 1):
        bench.progress(f"checking rewrite {number} of {len(rewrites)}")
        finding, check = rewrite.finding, RewriteCheck(bench, rewrite)
        place = f"{finding.operator} {finding.node!r}" if finding.node else _first_node(rewrite.before)
        try:
            check.run()
        except Wrong as counterexample:
            message = f"the rewrite by {finding.rule!r} ({finding.action}) is wrong: {counterexample}"
            advice = f"pass --ignore {finding.rule}, and send this counterexample to the rule's author"
            log.rejected[id(finding)] = dataclasses.replace(finding, status="refused", message=message, action=advice)
            log.failures.append(f"the rewrite by {finding.rule!r} at {place} does not match the original's meaning")
        except Unchecked as reason:
            log.unchecked_rewrites += rewrite.count
            log.unchecked.append(f"the rewrite by {finding.rule!r} at {place} was not checked: {reason}")
        else:
            log.checked_rewrites += rewrite.count
            if check.stops_on_empty:
                log.notes.append(f"the rewrite by {finding.rule!r} at {place} holds for tensors that are not empty")


def _first_node(region: Region) -> str:
    return region.nodes[-1].op_type if region.nodes else "an output"

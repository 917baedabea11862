"""Checks one rewrite alone: the region after it against the region before, or against a stated meaning."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np
import onnx

from .. import limits
from ..graph import dtypes
from ..graph.region import Region
from ..inference.operators import Trait, any_has_sums, any_has_trait, has_trait
from ..judge import wording
from ..judge.claims import REWRITES_HOLD
from ..judge.compare import Expected, Witnesses, compare
from ..judge.elements import ANY, Mismatch, has_same_form, lost_digits
from ..judge.evidence import Evidence, Seen
from ..judge.inputs.generator import MILD
from ..judge.inputs.regions import Cases
from ..judge.tolerance import Tolerance, for_region
from ..rewriter.rewrites import Rewrite
from ..running.candidate import Candidate
from ..running.executor import Executor
from ..running.patience import within_the_limit
from ..running.samples import Sample, Values
from ..running.sides import Side
from ..running.widened import in_double
from ..runtimes.runtime import Runs, Runtime
from ..sizes.solving import Solution
from ..text import one_line
from . import distributions, expectations
from .expectations import Expectation, Unchecked
from .meanings import Exact

_ONLY_AXES = {"Squeeze", "Unsqueeze", "Constant", "Identity"}
_SHOWN_ELEMENTS = 8


class Wrong(Exception):
    """The message is the counterexample."""


class RewriteCheck:
    """`baseline` runs the nodes before the rewrite."""

    def __init__(self, executor: Executor, rewrite: Rewrite, solution: Solution, baseline: Runtime) -> None:
        self._executor, self._rewrite, self._solution, self._baseline = executor, rewrite, solution, baseline
        self._before, self._after, self._repair = rewrite.before, rewrite.after, rewrite.repair
        self._was_valid = not rewrite.faults and self._repair.meaning is None
        self._loses_precision = bool(self._repair.unsafe) or self._repair.narrows
        self.largest_error = 0.0

    def run(self) -> None:
        """Raises Wrong or Unchecked unless the rewrite passes."""
        try:
            self._compare()
        except Unchecked:
            if not self._only_moves_axes():
                raise

    @cached_property
    def _cases(self) -> list[Sample]:
        cases = self._all_cases()
        return self._that_end(cases) if self._was_valid and "Loop" in self._before.operators else cases

    def _that_end(self, cases: list[Sample]) -> list[Sample]:
        """A Loop may never end on an infinity, or take minutes at a long size."""
        budget = dataclasses.replace(self._executor.budget, run_seconds=limits.SECONDS_FOR_A_REWRITTEN_LOOP)

        def run(pending: Sequence[Sample]) -> Runs:
            feeds = [case.feeds for case in pending]
            return self._executor.run_region(self._baseline, self._before, feeds, budget=budget)

        kept = within_the_limit(cases, run)
        if cases and not kept:
            raise Unchecked(f"its Loop takes over {budget.run_seconds:g} s on each test input")
        return kept

    def _all_cases(self) -> list[Sample]:
        rewrite = self._rewrite
        if self._was_valid:
            conditions = [*rewrite.conditions, *self._repair.same_results_if]
        else:
            # A broken node tells nothing of the sizes that it needs, and its repair does.
            later = (condition for node in rewrite.later_nodes if not node.removed for condition in node.conditions)
            conditions = [*rewrite.conditions, *later]
        cases = Cases([self._before, self._after], conditions, self._solution)
        if rewrite.is_repeat:
            return cases.plain([Values.ORDINARY, Values.TIES])
        is_rough = any_has_trait(self._before.operators, Trait.QUANTIZES_STATE)
        return cases.thorough(
            mild=(self._loses_precision and not self._repair.error) or is_rough,
            landmarks=(self._was_valid or callable(self._repair.meaning)) and not is_rough,
        )

    def _compare(self) -> None:
        if not self._cases:
            raise Unchecked("the types or sizes of its inputs are not known")
        if self._was_valid:
            expectation = expectations.of_original(self._executor, self._rewrite, self._cases, self._baseline)
        else:
            expectation = expectations.of_meaning(self._executor, self._rewrite, self._cases)
        if not any(expectation.outputs):
            raise Unchecked(f"nothing here runs {expectation.title}")
        runs = self._run_after()
        due = [index for index, wanted in enumerate(expectation.outputs) if wanted is not None]
        passed = [self._passes(index, runs, expectation) for index in due]
        if not any(passed):
            error = runs.error(0)
            raise Unchecked(f"nothing here runs the result: {runs.runtime.complaint(error).cause if error else ''}")
        if any(output is ANY for wanted in expectation.outputs for output in wanted or ()):
            raise Unchecked("it changes more than the node whose meaning is known")
        if expectation.is_original and any_has_trait(self._before.operators, Trait.RANDOM):
            case = self._cases[0]
            if difference := distributions.difference(self._executor, self._before, self._after, case.feeds):
                raise Wrong(f"{self._described(case)}, {difference}")

    def _run_after(self) -> Runs:
        before = {fact.dtype for fact in self._before.facts.values()}
        # A CPU runtime would compute in float32 what the rewrite says in float16.
        brings_half = dtypes.FLOAT16 in _cast_types(self._after) - before
        for runtime in self._executor.runtimes.evaluators[:: -1 if brings_half else 1]:
            runs = self._executor.run_region(runtime, self._after, [case.feeds for case in self._cases])
            if runs.ran:
                break
        return runs

    def _passes(self, index: int, runs: Runs, expectation: Expectation) -> bool:
        """False where the case shows nothing. Raises Wrong where it is a counterexample."""
        case, got = self._cases[index], runs.outputs(index)
        if got is None:
            self._judge_error(runs, index, expectation)
        else:
            self._compare_case(got, expectation.outputs[index] or [], case, expectation)
        return got is not None

    def _judge_error(self, runs: Runs, index: int, expectation: Expectation) -> None:
        """An error counts where the same runtime ran the original, or runs the result on other values."""
        error, case = runs.error(index), self._cases[index]
        is_first = runs.runtime is self._executor.runtimes.evaluators[0]
        ran_before = expectation.first_runs is not None and expectation.first_runs.outputs(index) is not None
        # An integer input may be a size or an index, of which only some values are allowed.
        has_parameters = any(self._after.fact(name).dtype in dtypes.INTEGERS for name in self._after.inputs)
        is_about_values = is_first and runs.ran and case.values is not Values.ORDINARY and not has_parameters
        if error is not None and ((ran_before and (is_first or not runs.ran)) or is_about_values):
            raise Wrong(f"{self._described(case)}, it does not run: {runs.runtime.complaint(error).cause}")

    def _compare_case(self, got: list[Any], wanted: list[Any], case: Sample, expectation: Expectation) -> None:
        if expectation.is_original and not self._rewrite.is_lowering and _differ_in_type(got, wanted):
            raise Unchecked("it changes a type, and its rule states no meaning")
        tolerance = self._tolerance(case, got, expectation)
        expected = [
            self._expected(*row, tolerance, case, expectation) for row in zip(self._before.outputs, got, wanted)
        ]
        compared = compare(case, got, expected, self._witnesses(case, expectation))
        self.largest_error = max(self.largest_error, compared.largest or 0.0)
        wrong = (compared.output, compared.mismatch) if compared.is_refused else None
        name, mismatch = wrong or self._lost_digits(got, expected, case, expectation) or ("", None)
        if mismatch is not None:
            difference = f"{self._rewrite.labels.get(name, name)!r} {wording.of_mismatch(mismatch)}"
            inputs = self._described(case, mismatch.index, getattr(got[self._before.outputs.index(name)], "shape", ()))
            raise Wrong(f"{inputs}, {difference}, by {expectation.title}")

    def _witnesses(self, case: Sample, expectation: Expectation) -> Witnesses:
        """Against a meaning, the nodes after the rewrite are all that can be run in higher precision."""
        is_narrowed = self._loses_precision and expectation.is_original
        may_round = (any_has_sums(self._before.operators) or is_narrowed) and not self._repair.error
        runtime = expectation.first_runs.runtime if expectation.first_runs else self._executor.runtimes.evaluators[0]
        side = Side(self._executor, runtime, self._before if expectation.is_original else self._after)
        is_unusual = case.values not in (*MILD, Values.LANDMARKS, Values.OVERFLOWING)
        has_opinion = expectation.is_original and is_unusual
        opinion = partial(self._in_higher_precision, case, expectation) if has_opinion else None
        return Witnesses(side if may_round else None, second_opinion=opinion)

    def _in_higher_precision(self, case: Sample, expectation: Expectation) -> list[Any] | None:
        """By `onnx.reference`, if that gives what the original gives on ordinary numbers."""
        first, wanted = self._cases[0], expectation.outputs[0]
        others = self._in_reference(first)
        if wanted is None or others is None:
            return None
        tolerance = self._tolerance(first, wanted, expectation).in_any_type
        if compare(first, others, [Expected("", each, tolerance) for each in wanted]).is_refused:
            return None
        reference = self._executor.runtimes.reference
        exact = self._executor.run_region(reference, in_double(self._before) or self._before, [case.feeds])
        return exact.outputs(0)

    def _lost_digits(
        self, got: list[Any], expected: list[Expected], case: Sample, expectation: Expectation
    ) -> tuple[str, Mismatch] | None:
        """A Log may follow, so a small result must keep its digits wherever the original's evaluators both do."""
        is_formula = all(has_trait(op, Trait.NO_SUM | Trait.TAKES_MASKS) for op in self._before.operators)
        is_stated = callable(self._repair.meaning)
        if case.values not in (Values.TINY, Values.TAILS) or not is_formula or self._loses_precision:
            return None
        if not (expectation.is_original or is_stated):
            return None
        # A negative tail, as that of Gelu, is a difference of nearly equal numbers in every evaluator.
        lost = partial(lost_digits, signed=case.values is Values.TINY)
        # A second opinion can only excuse an element, and its process is slow to start.
        if not any(lost(mine, each.values, each.values) for mine, each in zip(got, expected)):
            return None
        others = [each.values for each in expected] if is_stated else self._in_reference(case)
        for mine, each, other in zip(got, expected, others or ()):
            if mismatch := lost(mine, each.values, other):
                return each.name, mismatch
        return None

    def _expected(
        self, name: str, got: Any, wanted: Any, tolerance: Tolerance, case: Sample, expectation: Expectation
    ) -> Expected:
        """One output of the expectation, with the elements of which nothing can be asked."""
        undefined: Any = False
        if isinstance(wanted, Exact) and isinstance(got, np.ndarray):
            wanted, undefined = self._in_type(wanted, name, dtypes.of_array(got))
        if not isinstance(got, np.ndarray) or not isinstance(wanted, np.ndarray | np.generic):
            return Expected(name, wanted, tolerance)
        if "Loop" in self._before.operators and not got.size and not wanted.size and not any(wanted.shape):
            # After no turn, onnxruntime cannot tell the shape of the rows that a Loop lists.
            return Expected(name, wanted.reshape(got.shape), tolerance)
        if any_has_trait(self._before.operators, Trait.RANDOM):
            is_alike = has_same_form(got, wanted, False) or not expectation.is_original
            return Expected(name, got if is_alike else wanted, tolerance)
        if expectation.is_original and wanted.dtype.kind == "f" and any_has_sums(self._before.operators):
            # A kernel may make 0/0 of a variance, where its operands hold no NaN.
            undefined = undefined | (np.isnan(wanted) & (case.values in (*MILD, Values.LANDMARKS, Values.SMALL)))
        if case.values is Values.OVERFLOWING:
            undefined = undefined | self._overflows(name, wanted, case)
        if case.values in (Values.EXTREME, Values.INFINITE) and wanted.dtype.kind == "f":
            undefined = undefined | np.isnan(wanted)
            if got.dtype.kind == "f" and got.shape == wanted.shape:
                # A kernel may take the end of the type for "no bound", where the meaning has infinity.
                exact, kernel = np.broadcast_arrays(*((got, wanted) if expectation.is_original else (wanted, got)))
                is_end = np.isinf(exact) & (kernel == np.sign(exact) * np.finfo(kernel.dtype).max)
                undefined = undefined | (is_end & (case.values is Values.INFINITE or not expectation.is_original))
                undefined = undefined | (expectation.is_original and self._stops_at_the_end(name, got, wanted, case))
        shape = got.shape if not expectation.keeps_shapes and wanted.size == got.size else wanted.shape
        left_out = {Seen.UNDEFINED: np.broadcast_to(undefined, wanted.shape).reshape(shape)}
        return Expected(name, np.asarray(wanted).reshape(shape), tolerance, left_out)

    def _stops_at_the_end(self, name: str, got: Any, wanted: Any, case: Sample) -> Any:
        """Where the spec has the end of the type, and the original's kernel lets an infinity pass, as a Clip's may."""
        is_stopped = np.isinf(wanted) & (got == np.sign(wanted) * np.finfo(got.dtype).max)
        by_the_spec = dict(zip(self._before.outputs, self._in_reference(case) or ())) if is_stopped.any() else {}
        return is_stopped & (by_the_spec.get(name) == got)

    def _overflows(self, name: str, wanted: Any, case: Sample) -> Any:
        """Where the expectation is not what wider integers give. Runtimes differ there."""
        before = self._before
        wide = {key: fact.with_dtype(dtypes.INT64) for key, fact in before.facts.items() if fact.dtype == dtypes.INT32}
        region = dataclasses.replace(before, facts={**before.facts, **wide})
        runs = self._executor.run_region(self._executor.runtimes.reference, region, [case.feeds], promote=True)
        exact = dict(zip(self._before.outputs, runs.outputs(0) or ())).get(name)
        return True if exact is None or np.shape(exact) != wanted.shape else exact != wanted

    def _in_type(self, exact: Exact, name: str, dtype: int) -> tuple[Any, Any]:
        reads_bools = any(self._before.fact(each).dtype == dtypes.BOOL for each in self._before.inputs)
        divides = self._before.nodes[self._rewrite.subject or 0].op_type == "Div" and not reads_bools
        with np.errstate(all="ignore"):
            return exact.in_type(dtype, self._rewrite.authors_types.get(name, {dtype}), divides=divides)

    def _tolerance(self, case: Sample, got: Sequence[Any], expectation: Expectation) -> Tolerance:
        # A coarse type that only the rewrite brings in excuses nothing.
        types = {fact.dtype for fact in self._before.facts.values()}
        if not self._was_valid:
            types |= {
                dtypes.of_array(array) for array in got if isinstance(array, np.ndarray) and array.dtype != object
            }
        if self._repair.unsafe:
            types |= _cast_types(self._before) | _cast_types(self._after)
        # Attributes are float32, also where the operands are double.
        has_float_attribute = any(a.HasField("f") or a.floats for node in self._before.nodes for a in node.attribute)
        is_inexact = any_has_sums(self._before.operators) or self._rewrite.is_for_a_demand
        if self._loses_precision or has_float_attribute or is_inexact:
            types.add(dtypes.FLOAT)
        tolerance = for_region(self._before, types, case, got)
        tolerance = dataclasses.replace(tolerance, absolute=self._repair.error)
        return tolerance if expectation.is_original else tolerance.in_any_type

    def _in_reference(self, case: Sample) -> list[Any] | None:
        return self._executor.run_region(self._executor.runtimes.reference, self._before, [case.feeds]).outputs(0)

    def _only_moves_axes(self) -> bool:
        """Adding nothing but Squeeze and Unsqueeze keeps the elements in their order, whatever runs."""

        def others(nodes: Sequence[onnx.NodeProto]) -> Iterator[object]:
            for node in nodes:
                if node.op_type not in _ONLY_AXES:
                    yield node.op_type, [list(others(a.g.node)) if a.HasField("g") else a for a in node.attribute]

        return self._rewrite.is_about_axes and list(others(self._before.nodes)) == list(others(self._after.nodes))

    def _described(self, case: Sample, index: tuple[int, ...] | None = None, shape: tuple[int, ...] = ()) -> str:
        parts = []
        for name, array in list(case.feeds.items())[:4]:
            label = self._rewrite.labels.get(name, name)
            if (
                isinstance(array, np.ndarray)
                and index
                and array.shape == shape
                and not any_has_sums(self._before.operators)
            ):
                parts.append(f"{label}{list(index)} = {array[index]!s}")
            elif isinstance(array, np.ndarray):
                shown = np.array2string(array.ravel()[:_SHOWN_ELEMENTS], separator=", ", precision=4)
                more = "..." if array.size > _SHOWN_ELEMENTS else ""
                parts.append(f"{label} = {array.dtype}{list(array.shape)} {one_line(shown)}{more}")
        return f"on {', '.join(parts)}" if parts else "on its constants"


def _cast_types(region: Region) -> set[int]:
    return {attribute.i for node in region.nodes for attribute in node.attribute if attribute.name == "to"}


def _differ_in_type(got: Sequence[Any], wanted: Sequence[Any]) -> bool:
    return any(getattr(a, "dtype", type(a)) != getattr(b, "dtype", type(b)) for a, b in zip(got, wanted))


def _baseline_for(candidate: Candidate, rewrite: Rewrite) -> Runtime:
    """Where the usual one was shown to miscompute a node of the model, it is none for its suspects."""
    usual = candidate.runtimes.evaluators[0]
    is_suspect = any(op in usual.target.suspects for op in rewrite.before.operators)
    return candidate.baseline_runtimes[0] if is_suspect and candidate.baseline_runtimes else usual


def check_rewrites(candidate: Candidate, rewrites: Sequence[Rewrite]) -> Iterator[Evidence]:
    executor, solution = candidate.executor, candidate.outcome.solution
    for number, rewrite in enumerate(rewrites, 1):
        executor.progress(f"checking rewrite {number} of {len(rewrites)}")
        finding, check = rewrite.finding, RewriteCheck(executor, rewrite, solution, _baseline_for(candidate, rewrite))
        place = f"{finding.operator} {finding.node!r}" if finding.node else _first_node(rewrite.before)
        subject = f"the rewrite by {finding.rule!r} at {place}"
        try:
            check.run()
        except Wrong as counterexample:
            message = f"the rewrite by {finding.rule!r} ({finding.action}) is wrong: {counterexample}"
            advice = f"pass --ignore {finding.rule}, and send this counterexample to the rule's author"
            summary = f"{subject} does not match the original's meaning"
            yield Evidence(REWRITES_HOLD, Seen.WRONG_REWRITE, message, advice=advice, summary=summary, detail=finding)
        except Unchecked as reason:
            advice = "give its rule a meaning, or pass --ignore for it"
            message = f"{subject} was not checked: {reason}"
            yield Evidence(REWRITES_HOLD, Seen.REWRITE_UNCHECKED, message, advice=advice, count=rewrite.count)
        else:
            is_rough = rewrite.repair.error and not rewrite.is_repeat
            said = f"{finding.rule} is off by at most {check.largest_error:.2g} for {finding.operator}"
            yield Evidence(REWRITES_HOLD, Seen.REWRITE_CHECKED, said if is_rough else "", count=rewrite.count)


def _first_node(region: Region) -> str:
    return region.nodes[-1].op_type if region.nodes else "an output"

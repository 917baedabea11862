"""The phase that converts a model, and keeps more of it in float32 for as long as real rounding shows a need."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from functools import partial

from ... import limits
from ...errors import UsageError
from ...graph import dtypes
from ...graph.view import Node
from ...judge.claims import survives
from ...judge.evidence import Evidence, Seen
from ...judge.inputs.ports import ports_of
from ...judge.inputs.whole import LARGE_SCALES
from ...retyping.weights import Weights
from ...rewriter.mend import Rewriter
from ...rewriter.rule import BaseRule, Problem
from ...running.candidate import Candidate, fed_values
from ...text import counted
from ...verify import real_rounding
from . import from_graph, preparing, products, stamp, summary, support, writing
from .blame import Blame
from .causes import Kept
from .fewest_casts import converted_nodes
from .flow import Flow
from .from_runs import Magnitudes

_HALVES = (dtypes.FLOAT16, dtypes.BFLOAT16)


class _Precision(BaseRule):
    name = "precision"


class Conversion:
    def __init__(self, candidate: Candidate, rewriter: Rewriter) -> None:
        self._type_name = candidate.options.half_type
        self._half, self._rewriter = dtypes.BY_NAME[self._type_name], rewriter
        self._candidate = candidate.remembering_region()
        self._weights = Weights(
            candidate.executor.stored, self._half, is_written_once=candidate.options.verify == "static"
        )
        self.evidence: list[Evidence] = []

    def run(self) -> Candidate:
        model = self._candidate.model
        for other in (each for each in _HALVES if each != self._half and stamp.has_type(model, each)):
            raise UsageError(f"the model holds {dtypes.name(other)}; convert its float32 original to {self._type_name}")
        if stamp.is_converted(self._candidate):
            # How much room it has on larger scales was known only in float32.
            samples = [each for each in self._candidate.samples if each.values not in LARGE_SCALES]
            return self._as_converted(self._candidate.with_samples(samples))
        undo = self._savepoint()
        for problem in preparing.problems(self._candidate):
            self._candidate = self._applied(problem)
        flow = Flow(model, self._half, support.VendorTypes(self._candidate.runtimes.baseline, self._half).operands)
        converted, kept = self._searched(flow, self._needing_float32(flow))
        self.evidence += summary.kept_parts(flow, kept)
        if converted is not None:
            return converted
        self.evidence.append(products.why_none_is_converted(flow, kept, self._candidate.options))
        undo()
        return self._as_converted(self._candidate) if stamp.has_type(model, self._half) else self._candidate

    def _as_converted(self, candidate: Candidate) -> Candidate:
        self._rewriter.ledger.precision = self._half
        outcome = dataclasses.replace(candidate.outcome, precision=self._half)
        converted = dataclasses.replace(candidate, outcome=outcome)
        return self._with_other_tokens(converted) if self._is_run else converted

    def _with_other_tokens(self, converted: Candidate) -> Candidate:
        converted, evidence = real_rounding.with_other_tokens(converted)
        self.evidence += evidence
        return converted

    def _savepoint(self) -> Callable[[], None]:
        candidate, saved = self._candidate, self._rewriter.savepoint()

        def restore() -> None:
            saved.restore()
            self._candidate = candidate.after(self._rewriter.mend([], keeps_notes=True))

        return restore

    def _applied(self, problem: Problem) -> Candidate:
        self._rewriter.ledger.apply(_Precision(), problem, None)
        return self._candidate.after(self._rewriter.mend([], keeps_notes=True))

    def _needing_float32(self, flow: Flow) -> Kept:
        candidate = self._candidate
        candidate.executor.progress(f"finding what {self._type_name} cannot hold")
        has_own_range = self._half == dtypes.FLOAT16
        magnitudes = Magnitudes(candidate, flow) if self._is_run and has_own_range else None
        if magnitudes is not None and not magnitudes:
            text = "the magnitudes of its values could not be measured, so it may have no room for larger ones"
            self.evidence.append(Evidence(survives(self._type_name), Seen.NOT_RUN, text))
        ports = ports_of(fed_values(candidate.outcome), candidate.options)
        kept = from_graph.needing_float32(flow, ports, self._weights, magnitudes.selections() if magnitudes else ())
        kept |= support.unsupported(candidate, flow)
        measured, unpromised = magnitudes.needing_float32(kept) if magnitudes else ({}, [])
        self._candidate = candidate.with_samples([each for each in candidate.samples if each not in unpromised])
        kept = measured | kept
        return products.worth_keeping(flow, kept) | kept

    @property
    def _is_run(self) -> bool:
        return self._candidate.options.verify == "run" and bool(self._candidate.samples)

    def _searched(self, flow: Flow, kept: Kept) -> tuple[Candidate | None, Kept]:
        """The last conversion that was tried, whose verdict comes later. None where too little is left to convert."""
        runs_left, options = self._runs_to_search(), self._candidate.options
        while (nodes := converted_nodes(flow, kept)) and not products.are_too_many(flow, kept, options):
            if not self._is_run:
                return self._converted(flow, nodes), kept
            undo = self._savepoint()
            converted = self._with_other_tokens(self._converted(flow, nodes))
            wrong = real_rounding.wrong_in(converted)
            if wrong is None or wrong.seen is Seen.NO_EVIDENCE or runs_left <= 0:
                return converted, kept
            undo()
            self._candidate.executor.progress(f"finding the nodes that make {wrong.output!r} wrong")
            blame = Blame(self._candidate, flow, wrong, min(runs_left, limits.RUNS_OF_A_ROUND_OF_BLAME))
            more = blame.among(nodes, spares_products=options.precision != "mixed")
            runs_left = runs_left - blame.runs - len(converted.samples) if more else 0
            kept = more | kept
        return None, kept

    def _runs_to_search(self) -> int:
        affordable = limits.BLAMED_MIB_TIMES_RUNS * (1 << 20) // self._candidate.executor.stored.size
        return min(limits.RUNS_OF_BLAME, max(affordable, limits.RUNS_OF_A_ROUND_OF_BLAME))

    def _converted(self, flow: Flow, nodes: Sequence[Node]) -> Candidate:
        self._candidate.executor.progress(f"converting to {self._type_name}")
        self._rewriter.ledger.precision = self._half
        action = f"convert {counted(len(nodes), 'node')} to {self._type_name}"
        apply = partial(writing.convert, flow, nodes, self._weights, self._candidate.options.precision or "")
        return self._applied(preparing.problem("it computes in float32", action, apply))

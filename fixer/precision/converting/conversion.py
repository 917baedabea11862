"""The phase that converts a model, and keeps more of it in float32 for as long as real rounding shows a need."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from functools import partial

from ... import limits
from ...errors import UsageError
from ...graph import dtypes
from ...graph.edit import Edit
from ...graph.view import Node
from ...judge.claims import IS_VALID, survives
from ...judge.evidence import Evidence, Seen
from ...judge.inputs.ports import ports_of
from ...retyping.weights import Weights
from ...rewriter.mend import Rewriter
from ...rewriter.rule import BaseRule, Meaning, Problem, Repair
from ...running.candidate import Candidate, fed_values
from ...text import counted
from ...verify import real_rounding
from . import from_graph, products, stamp, summary, support, writing
from .blame import Blame
from .causes import Cause, Kept
from .fewest_casts import converted_nodes
from .flow import Flow, is_product
from .from_runs import Magnitudes

_HALVES = (dtypes.FLOAT16, dtypes.BFLOAT16)
# From here on, QuantizeLinear and DequantizeLinear take half types.
_QUANTIZERS_TAKE_HALVES = 19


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
            return self._as_converted(self._candidate)
        undo = self._savepoint()
        self._prepare()
        flow = Flow(model, self._half, support.VendorTypes(self._candidate.runtimes.baseline, self._half).operands)
        converted, kept = self._searched(flow, self._needing_float32(flow))
        self.evidence += summary.kept_parts(flow, kept)
        refusal = self._too_many_products(flow, kept, is_any_converted=converted is not None)
        if converted is not None and refusal is None:
            return converted
        undo()
        text = f"it has no float32 arithmetic that {self._type_name} could take over"
        self.evidence.append(refusal or Evidence(IS_VALID, Seen.REMARK, text, "precision", "nothing is converted"))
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

    def _applied(self, message: str, action: str, apply: Callable[[Edit], object]) -> Candidate:
        problem = Problem(message, Repair(action, apply, meaning=Meaning.WHOLE_MODEL))
        self._rewriter.ledger.apply(_Precision(), problem, None)
        return self._candidate.after(self._rewriter.mend([], keeps_notes=True))

    def _prepare(self) -> None:
        """Afterwards each value has one type and a name of its own."""
        model = self._candidate.model
        while calls := writing.float_calls(model):
            message = "each call of a function may need its own types"
            self._candidate = self._applied(
                message, f"inline {counted(len(calls), 'call')}", partial(writing.inline, calls)
            )
        if casts := writing.casts_like(model):
            action = f"write {counted(len(casts), 'CastLike node')} as Cast"
            self._candidate = self._applied(
                "CastLike ties two values to one type", action, partial(writing.as_plain_casts, casts)
            )
        if values := writing.namesakes(model):
            action = f"rename {counted(len(values), 'value')}"
            self._candidate = self._applied("subgraphs use the same names", action, partial(writing.rename, values))
        if self._has_quantizers_of_float32_only():
            message = f"its quantizers take {self._type_name} only from opset {_QUANTIZERS_TAKE_HALVES} on"
            raise_it = partial(Edit.require_opset, opset=_QUANTIZERS_TAKE_HALVES)
            self._candidate = self._applied(message, "raise the opset", raise_it)

    def _has_quantizers_of_float32_only(self) -> bool:
        """Casts between a product and its quantizers would hide from a runtime that it is quantized."""
        candidate = self._candidate
        makers = (
            maker for node in candidate.model.nodes() if is_product(node) for v in node.inputs for maker in v.inputs
        )
        is_due = any(each.is_op("DequantizeLinear") and each.opset < _QUANTIZERS_TAKE_HALVES for each in makers)
        if not is_due or candidate.options.opset:
            return False
        runtimes = map(candidate.runtimes.of, candidate.options.runtime_targets)
        is_taken = all(each.newest_opset("", _QUANTIZERS_TAKE_HALVES) == _QUANTIZERS_TAKE_HALVES for each in runtimes)
        return is_taken and not candidate.outcome.context.opset_obstacle(_QUANTIZERS_TAKE_HALVES)

    def _needing_float32(self, flow: Flow) -> Kept:
        candidate = self._candidate
        candidate.executor.progress(f"finding what {self._type_name} cannot hold")
        has_own_range = self._half == dtypes.FLOAT16
        magnitudes = Magnitudes(candidate, flow) if self._is_run and has_own_range else None
        ports = ports_of(fed_values(candidate.outcome), candidate.options)
        kept = from_graph.needing_float32(flow, ports, self._weights, is_measured=bool(magnitudes))
        kept |= support.unsupported(candidate, flow)
        kept = (magnitudes.needing_float32(kept) if magnitudes else {}) | kept
        return products.for_rankings(flow, kept) | kept

    @property
    def _is_run(self) -> bool:
        return self._candidate.options.verify == "run" and bool(self._candidate.samples)

    def _searched(self, flow: Flow, kept: Kept) -> tuple[Candidate | None, Kept]:
        """The last conversion that was tried, whose verdict comes later. None where no node is left to convert."""
        runs_left = self._runs_to_search()
        while nodes := converted_nodes(flow, kept):
            is_in_vain = self._too_many_products(flow, kept, is_any_converted=True) is not None
            if is_in_vain:
                break
            undo = self._savepoint() if self._is_run else None
            converted = self._converted(flow, nodes)
            if undo is None:
                return converted, kept
            converted = self._with_other_tokens(converted)
            wrong = real_rounding.wrong_in(converted)
            if wrong is None or wrong.seen is Seen.NO_EVIDENCE or runs_left <= 0:
                return converted, kept
            undo()
            self._candidate.executor.progress(f"finding the nodes that make {wrong.output!r} wrong")
            blame = Blame(self._candidate, flow, wrong, min(runs_left, limits.RUNS_OF_A_ROUND_OF_BLAME))
            before = blame.runs_left
            more = blame.among(nodes)
            runs_left = runs_left - (before - blame.runs_left) - len(converted.samples) if more else 0
            kept = more | kept
        return None, kept

    def _runs_to_search(self) -> int:
        mebibytes = self._candidate.executor.stored.size / (1 << 20)
        return int(
            min(limits.RUNS_OF_BLAME, max(limits.BLAMED_MIB_TIMES_RUNS / mebibytes, limits.RUNS_OF_A_ROUND_OF_BLAME))
        )

    def _converted(self, flow: Flow, nodes: Sequence[Node]) -> Candidate:
        self._candidate.executor.progress(f"converting to {self._type_name}")
        convert = writing.converter(flow, nodes, self._weights)

        def apply(edit: Edit) -> None:
            convert(edit)
            edit.finish()
            stamp.stamp(edit.model, self._half)

        self._rewriter.ledger.precision = self._half
        return self._applied(
            "it computes in float32", f"convert {counted(len(nodes), 'node')} to {self._type_name}", apply
        )

    def _too_many_products(self, flow: Flow, kept: Kept, *, is_any_converted: bool) -> Evidence | None:
        """Then the result would not be what was asked for."""
        left, every = products.in_float32(flow, kept), products.of_floats(flow)
        is_converted = is_any_converted or stamp.has_type(flow.model, self._half)
        is_any_share_fine = self._candidate.options.precision == "mixed"
        if not left or (is_converted and (is_any_share_fine or len(left) <= max(products.allowance(flow), 1))):
            return None
        reason = kept[left[0]]
        if reason.cause is Cause.UNSUPPORTED:
            advice = f"name a --target that has {self._type_name}, or --target spec; a newer --opset has more operators"
        elif len(left) < len(every) and self._half == dtypes.FLOAT16:
            advice = "pass --precision mixed to convert the others"
        else:
            advice = "keep the model in float32"
        if reason.cause in (Cause.ACCURACY, Cause.RANGE, Cause.INNER_SUM):
            advice += "; or say what the model is used for, with --inputs or --range, and --metric"
        text = f"{len(left)} of {counted(len(every), 'product')} would have to stay in float32: {reason.text}"
        return Evidence(survives(self._type_name), Seen.FAULT, text, "precision", advice, reason.node.place)

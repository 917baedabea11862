from __future__ import annotations

from collections.abc import Iterator, Sequence

from ...graph.facts import Range
from ...graph.view import Scope, Value
from ...judge import wording
from ...rewriter.rule import Meaning, Problem, Repair, RunContext, RunRule
from ...running import magnitudes
from ...running.branches import as_taken
from ...running.candidate import Candidate
from ...running.samples import Sample
from ...text import counted
from ...verify.observing import Observations
from .planning import Plan, planned
from .windows import Window, Windows
from .writing import Writer


class Float16Range(RunRule):
    """A value overflows or underflows on a device that computes in float16, and is rescaled by a power of two.

    The magnitudes come from runs in float32: on `--inputs`, over each `--range`, and else on zeros, on 0 to 1 and on
    standardized numbers. A factor passes through sums, means, products, quotients, squares, roots, norms and whatever
    only moves elements. It goes into a constant where there is one, and is taken out again before any other operator.
    A Log gives it back as a term. Where the floor before a Log or a root is still too small, a Where puts in
    the result for it.

        before: y = Log(Max(Mul(x, x), 1e-10))
        after:  y = Sub(Log(Max(Mul(x * 2^5, x * 2^5), 1e-10 * 2^10)), log(2^10))

    Safety: safe. A power of two changes no digit of a float32. It is kept only if the device does better with it.
    """

    name = "float16-range"
    is_workaround = True

    def observe(self, runs: RunContext) -> Iterator[Problem]:
        assert isinstance(runs, Observations)
        if not runs.context.has_float16_target:
            return
        candidate = runs.candidate
        candidate.executor.progress("measuring the range of each value")
        samples = [sample for sample in candidate.samples if not sample.large_inputs and not sample.is_empty]
        spans = _spans(candidate, samples)
        for scope in list(_with_branches(runs.model.main)):
            plan = planned(scope, Windows(scope, spans, [sample.is_silent for sample in samples]))
            yield from _problems(scope, plan)


def _with_branches(scope: Scope) -> Iterator[Scope]:
    yield scope
    for body in (body for node in scope if node.is_op("If") for body in node.bodies):
        yield from _with_branches(body)


def _spans(candidate: Candidate, samples: Sequence[Sample]) -> list[dict[Value, Range]]:
    """With the values in the branches that each sample takes."""
    found = []
    for group in ([sample] for sample in samples) if "If" in candidate.model.operators else [list(samples)]:
        region, values = as_taken(candidate, group[0].feeds)
        for spans in magnitudes.spans(candidate.executor, region, [sample.feeds for sample in group]):
            found.append({values[name]: span for name, span in spans.items()})
    return found


def _problems(scope: Scope, plan: Plan) -> Iterator[Problem]:
    summary = f"rescale {counted(len(plan.operands), 'node')} by powers of two"
    if not plan.operands:
        summary = "put in the result for the floor with a Where"
    repair = Repair(summary, lambda edit: Writer(scope, plan, edit).write(), meaning=Meaning.WHOLE_MODEL)
    if plan.operands and plan.causes:
        value, window = next(iter(plan.causes.items()))
        others = f", like {len(plan.causes) - 1} more" if len(plan.causes) > 1 else ""
        yield Problem(_cause(value, window) + others, repair, node=value.producer or value.readers[0])
    elif plan.floors:
        yield Problem("its floor is too small for float16", repair, node=next(iter(plan.floors)))


def _cause(value: Value, window: Window) -> str:
    if window.low > 0:
        return f"{value.name!r} {wording.of_underflow(window.least)}"
    return f"{value.name!r} {wording.of_overflow(window.peak)}"

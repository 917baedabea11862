from __future__ import annotations

from collections.abc import Iterator

from ...graph.view import Value
from ...judge import wording
from ...rewriter.rule import Meaning, Problem, Repair, RunContext, RunRule
from ...running import magnitudes
from ...text import counted
from ...verify.observing import Observations
from .planning import planned
from .windows import Window, Windows
from .writing import Writer, coarse_floor


class Float16Range(RunRule):
    """A value overflows or underflows on a device that computes in float16, and is rescaled by a power of two.

    The magnitudes come from runs in float32: on `--inputs`, over each `--range`, and else on zeros, on 0 to 1 and on
    standardized numbers. A factor passes through sums, means, products, quotients, squares, roots, norms and whatever
    only moves elements. It goes into a constant where there is one, and is taken out again before any other operator.
    A Log gives it back as a term. Where the floor before a Log is still too small, a Where puts in its logarithm.

        before: y = Log(Max(Mul(x, x), 1e-10))
        after:  y = Sub(Log(Max(Mul(x * 2^5, x * 2^5), 1e-10 * 2^10)), log(2^10))

    Safety: safe. A power of two changes no digit of a float32. It is kept only if the device does better with it.
    """

    name = "float16-range"
    is_workaround = True

    def observe(self, runs: RunContext) -> Iterator[Problem]:
        assert isinstance(runs, Observations)
        candidate, main = runs.candidate, runs.model.main
        if not runs.context.has_float16_target:
            return
        candidate.executor.progress("measuring the range of each value")
        samples = [sample for sample in candidate.samples if not sample.large_inputs and not sample.is_empty]
        spans = magnitudes.spans(candidate.executor, candidate.region, [sample.feeds for sample in samples])
        plan = planned(main, Windows(main, spans, [sample.is_silent for sample in samples]))
        floored = [node for node in main if node.is_op("Log") and coarse_floor(node, plan)]
        if not (plan.operands or floored):
            return
        summary = f"rescale {counted(len(plan.operands), 'node')} by powers of two"
        if not plan.operands:
            summary = "put in the logarithm of the floor with a Where"
        repair = Repair(summary, lambda edit: Writer(main, plan, edit).write(), meaning=Meaning.WHOLE_MODEL)
        if not plan.causes:
            yield Problem("its floor is too small for float16", repair, node=floored[0])
            return
        value, window = next(iter(plan.causes.items()))
        others = f", like {len(plan.causes) - 1} more" if len(plan.causes) > 1 else ""
        yield Problem(_cause(value, window) + others, repair, node=value.producer or value.readers[0])


def _cause(value: Value, window: Window) -> str:
    if window.low > 0:
        return f"{value.name!r} {wording.of_underflow(window.least)}"
    return f"{value.name!r} {wording.of_overflow(window.peak)}"

from __future__ import annotations

from collections.abc import Iterator

from ...graph.view import Scope, Value
from ...judge import wording
from ...rewriter.rule import Magnitudes, Meaning, Problem, Repair, RunContext, RunRule
from ...text import counted
from ...verify.observing import Observations
from .measuring import Measured, with_branches
from .planning import Plan, planned
from .windows import Window, Windows
from .writing import Writer


class Float16Range(RunRule):
    """A value overflows or underflows on a device that computes in float16, and is rescaled by a power of two.

    The magnitudes come from runs in float32: on `--inputs`, over each `--range`, and else on zeros, on 0 to 1 and on
    standard normal values. A factor passes through sums, means, products, quotients, squares, roots, norms and whatever
    only moves elements. It goes into a constant where there is one, and is taken out again before any other operator.
    A Log gives it back as a term. Where the floor before a Log or a root is still too small, a Where puts in
    the result for it.

        before: y = Log(Max(Mul(x, x), 1e-10))
        after:  y = Sub(Log(Max(Mul(x * 2^5, x * 2^5), 1e-10 * 2^10)), log(2^10))

    Safety: safe. A power of two changes no digit of a float32. It is kept only if the device does better with it.
    The report's `needs` line gives the magnitudes of the inputs that it was fitted to.
    """

    name = "float16-range"
    is_workaround = True

    def observe(self, runs: RunContext) -> Iterator[Problem]:
        assert isinstance(runs, Observations)
        if not runs.context.has_float16_target:
            return
        measured = Measured.of(runs.candidate)
        for scope in [] if measured.has_a_large_output else list(with_branches(runs.model.main)):
            yield from _problems(scope, planned(scope, Windows(scope, measured)))


def _problems(scope: Scope, plan: Plan) -> Iterator[Problem]:
    summary = f"rescale {counted(len(plan.operands), 'node')} by powers of two"
    if not plan.operands:
        summary = "put in the result for the floor with a Where"
    fitted = Magnitudes.ANY if not plan.operands else Magnitudes.NOT_LARGER
    fitted |= Magnitudes.NOT_SMALLER if plan.loses_faint_values else Magnitudes.ANY
    repair = Repair(
        summary, lambda edit: Writer(scope, plan, edit).write(), meaning=Meaning.WHOLE_MODEL, fitted_to=fitted
    )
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

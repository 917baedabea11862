"""The sentences for failures. Nothing reads them back."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, cast

from ..failures import Failure, Step
from ..text import counted

if TYPE_CHECKING:
    from ..graph.view import Node
    from ..results import Cost, Measurement, MendingStep
    from ..verify.compare import Mismatch
    from ..verify.inputs import Sample
    from ..verify.log import Compared


def of_mismatch(mismatch: Mismatch) -> str:
    """What follows the name of an output."""
    got, wanted = mismatch.got, mismatch.wanted
    match mismatch.aspect:
        case "keys":
            return "has other keys"
        case "items":
            return "has another number of items"
        case "presence":
            return "is absent in one run only"
        case "shape" | "type":
            return f"has {mismatch.aspect} {got}, not {wanted}"
        case "metric":
            return of_missed_bound(cast("Measurement", got))
        case "average":
            return f"is off by {got:.0%} on average, where {wanted:.0%} is allowed"
    where = f"at {list(mismatch.index)} " if mismatch.index else ""
    return f"differs: {where}it is {got!s}, not {wanted!s}"


def of_failure(failure: Failure) -> str:
    if failure.step is Step.INSPECT:
        return failure.cause
    on = f" on {failure.sample}" if failure.sample else ""
    if failure.mismatch is not None:
        return f"{failure.owner} miscomputes it{on}: {failure.cause} {of_mismatch(failure.mismatch)}"
    optimizer = " with its optimizer on" if failure.with_optimizer else ""
    return f"{failure.owner} does not {failure.step.value} it{on}{optimizer}: {failure.cause}"


def summary_of(failure: Failure) -> str:
    """For the list of what failed."""
    if failure.step is Step.COMPARE:
        return f"the result in {failure.owner} does not match the baseline"
    return f"{failure.owner} does not {failure.step.value} the result"


def of_node(node: Node) -> str:
    """Its operator, with the types and shapes around it."""
    inputs, outputs = (
        ", ".join(str(value.fact) for value in side[:6] if value) for side in (node.inputs, node.outputs)
    )
    return f"{node.op}({inputs}) -> {outputs}"


def of_comparison(compared: Compared, sample: Sample) -> str:
    assert compared.wrong_output is not None and compared.mismatch is not None
    sides = f"{compared.comparison.subject} does not match {compared.comparison.baseline}"
    return f"{sides} on {sample}: {compared.wrong_output.name!r} {of_mismatch(compared.mismatch)}"


def of_conflict(target: str, other: str) -> str:
    return f"the targets {target} and {other} conflict here"


def of_minor_failure(failure: Failure) -> str:
    if failure.mismatch is not None:
        return f"{failure.owner} differs on unusual values: {failure.cause} {of_mismatch(failure.mismatch)}"
    return f"{failure.owner} stops on {failure.sample}: {failure.cause}"


def of_absent_runtime(name: str) -> str:
    return f"{name} is not installed, so it was not run and that target was not checked"


def of_cost(cost: Cost) -> str:
    parts = [
        f"{cost.nodes_before:,} to {cost.nodes_after:,} nodes",
        f"{cost.bytes_before:,} to {cost.bytes_after:,} bytes",
    ]
    if cost.seconds_after is not None:
        before = "" if cost.seconds_before is None else f"{_milliseconds(cost.seconds_before)} to "
        parts.append(f"{before}{_milliseconds(cost.seconds_after)} ms a run")
    return ", ".join(parts)


def _milliseconds(seconds: float) -> str:
    return f"{seconds * 1000:,.0f}" if seconds >= 0.1 else f"{seconds * 1000:.3g}"


def of_value(metric: str, value: float | None) -> str:
    """Rounded towards the worse side, so that it passes as a bound."""
    if value is None:
        return "not finite"
    error = value if metric == "relative" else 1 - value
    digits = min(3 - math.floor(math.log10(error)) - 1, 12) if error > 0 else 0
    rounded = (math.ceil if metric == "relative" else math.floor)(round(value * 10**digits, 6)) / 10**digits
    return f"{rounded:.{max(digits, 0)}f}".rstrip("0").rstrip(".") if digits > 0 else f"{rounded:.0f}"


def of_measurement(found: Measurement) -> str:
    samples = counted(found.samples, f"{'given' if found.given else 'generated'} sample")
    text = f"{found.output!r}: {found.metric} {of_value(found.metric, found.value)} on {samples}"
    worst = f", the worst {of_value(found.metric, found.worst)}" * (found.worst is not None and found.samples > 1)
    bound = "" if found.bound is None else f"; the bound is {found.bound:.12g}"
    return f"{text}{worst}{bound} ({found.subject} with {found.baseline})"


def of_missed_bound(found: Measurement) -> str:
    """What follows the name of an output."""
    value = of_value(found.metric, found.value)
    passing = "" if found.value is None or found.value < 0 else f"; --metric {found.metric}={value} would pass"
    return f"has {found.metric} {value}, and the bound is {found.bound:.12g}{passing}"


def of_changed_classes(found: Measurement) -> str:
    changed = round((1 - (found.value or 0)) * found.samples)
    return f"The top class of {found.output!r} changes on {changed} of {counted(found.samples, 'given sample')}."


def of_step(step: MendingStep) -> str:
    figures = f"{step.bytes:,} bytes, {_milliseconds(step.seconds)} ms a run"
    return f"{step.title}: {step.metric} {of_value(step.metric, step.value)}, {figures}"

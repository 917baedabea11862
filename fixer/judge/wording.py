"""The sentences for failures. Nothing reads them back."""

from __future__ import annotations

import math
from typing import cast

from ..graph.view import Node
from ..results import Cost, Excuse, Measurement, MendingStep
from ..running.samples import Sample, Values
from ..text import counted
from .compare import Compared
from .elements import Mismatch
from .evidence import Seen
from .failures import Failure, Step
from .tasks import Pair

CHAOTIC = "the baseline is numerically unstable on every input that was tried, so nothing shows which is right"


def of_mismatch(mismatch: Mismatch) -> str:
    """What follows the name of an output."""
    got, wanted = mismatch.got, mismatch.wanted
    match mismatch.aspect:
        case "keys":
            return "has different keys"
        case "items":
            return "has a different number of items"
        case "presence":
            return "is absent in one run only"
        case "shape" | "type":
            return f"has {mismatch.aspect} {got}, not {wanted}"
        case "metric":
            return of_missed_bound(cast("Measurement", got))
        case "gain":
            return f"is {got:.3g} times as large as it should be"
        case "column":
            return f"no longer depends on the inputs in column {got} of axis {wanted}"
        case "average":
            return f"is off by {got:.1%} on average, where {cast(float, wanted) * 100:.2g}% is allowed"
    where = f"at {list(mismatch.index)} " if mismatch.index else ""
    return f"differs: {where}it is {got!s}, not {wanted!s}"


def of_failure(failure: Failure) -> str:
    if failure.step is Step.INSPECT:
        return failure.cause
    on = f" on {failure.sample}" if failure.sample else ""
    if failure.seen is Seen.NO_EVIDENCE and failure.mismatch is not None:
        return f"{failure.owner} differs{on}: {failure.cause} {of_mismatch(failure.mismatch)}; {CHAOTIC}"
    if failure.mismatch is not None:
        return f"{failure.owner} gives wrong results{on}: {failure.cause} {of_mismatch(failure.mismatch)}"
    optimizer = " with its optimizer on" if failure.with_optimizer else ""
    return f"{failure.owner} does not {failure.step.value} it{on}{optimizer}: {failure.cause}"


def summary_of(failure: Failure) -> str:
    """For the list of what failed."""
    if failure.step is Step.COMPARE:
        return f"the result in {failure.owner} does not match the baseline"
    return f"{failure.owner} does not {failure.step.value} the result"


def of_overflow(magnitude: float) -> str:
    """What follows the name of a value."""
    return f"reaches {magnitude:.3g}, and float16 overflows above 65504"


def of_underflow(magnitude: float) -> str:
    return f"falls to {magnitude:.3g}, and float16 loses precision below 6.1e-05"


def of_node(node: Node) -> str:
    """Its operator, with the types and shapes around it."""
    inputs, outputs = (
        ", ".join(str(value.fact) for value in side[:6] if value) for side in (node.inputs, node.outputs)
    )
    ours = f"; the rule {node.made_by} put it in place of this node" if node.made_by and node.origin else ""
    return f"{node.op}({inputs}) -> {outputs}{ours}"


def of_difference(subject: str, baseline: str, sample: Sample, output: str, mismatch: Mismatch) -> str:
    return f"{subject} does not match {baseline} on {sample}: {output!r} {of_mismatch(mismatch)}"


def of_excuse(seen: Seen, subject: str, pair: Pair, compared: Compared) -> str:
    """For those that the report warns of."""
    sides = f"{subject} with {pair.title}"
    if seen is Seen.RANDOM:
        return f"of random outputs, only the shapes and types were compared ({sides})"
    if seen is Seen.TIE:
        return f"{subject} breaks near-ties between scores differently from {pair.title}"
    if pair.error is not None:
        return f"unlike {pair.title}, {subject} stops on {pair.sample}"
    what = (
        f": {compared.output!r} {of_mismatch(compared.mismatch)}" if compared.mismatch and compared.seen is seen else ""
    )
    return f"{subject} differs from {pair.title} on {pair.sample}{what}; that is {seen.value}"


def of_error(share: float) -> str:
    return f"{100 * share:.2g}%" if share < 1 else "100% or more"


def of_share(share: float) -> str:
    """Rounded down, so that 100% means all."""
    return f"{math.floor(share * 1000) / 10:g}%"


def of_used_excuse(excuse: Excuse) -> str:
    values = f"{excuse.values:,} value{'' if excuse.values == 1 else 's'}: " if excuse.values else ""
    return f"{values}{excuse.description} ({excuse.name})"


def narrower_advice(sample: Sample | None) -> str:
    """For a failure on an input that the user may never have."""
    if sample is None or sample.is_usual:
        return ""
    if sample.values is Values.PLAIN:
        return "if you never use these sizes, give yours with --dim or --pin"
    return "if your inputs never have such values, give their range with --range NAME=LOW:HIGH"


def of_conflict(target: str, other: str) -> str:
    return f"the targets {target} and {other} conflict here"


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
    if step.relative_time is not None:
        figures += f", by estimate {step.relative_time:.2f} times the reference's time"
    return f"{step.title}: {step.metric} {of_value(step.metric, step.value)}, {figures}"

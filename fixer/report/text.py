"""The report for a person, as lines of styled pieces."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

from ..inference.arithmetic import GUESSED_SIZE
from ..judge import wording
from ..results import Comparison, Cost, Divergence, Finding, Part, Precision, Record, Verification
from ..text import counted, printable
from .cells import WEAK_WORDS, Grid
from .entry import Entry, closing, place_of

Line = list[tuple[str, str]]
"""Pieces of text, each with a rich style."""

_SHOWN_OF_A_KIND = 3
_SHOWN_OUTPUTS = 20
_SHOWN_CONDITIONS = 6
_STYLES = {"repaired": "green", "repairable": "yellow", "refused": "red", "unsafe": "red", "note": "cyan"}
_TONES = {"good": "green", "weak": "", "due": "yellow", "bad": "red", "none": "dim"}
_NEXT = {"repaired": "done", "repairable": "repair"}


def lines(entry: Entry, *, verbose: bool = False, quiet: bool = False) -> Iterator[Line]:
    result = entry.result
    assert result is not None
    if not quiet:
        yield from _findings(entry, result, verbose=verbose)
        shown = result.conditions if verbose else result.conditions[:_SHOWN_CONDITIONS]
        if shown and (verbose or not entry.checking):
            more = len(result.conditions) - len(shown)
            yield [("needs      ", "cyan"), ("; ".join(shown) + (f"; and {more} more" if more else ""), "")]
        yield from _verification(result.verification, brief=entry.checking and not verbose)
        if result.cost is not None and not entry.checking:
            yield [("cost       ", "dim"), (of_cost(result.cost), "")]
        if result.precision is not None:
            yield [(f"{result.precision.type:<11}", "dim"), (of_precision(result.precision), "")]
        for part in result.parts:
            yield [(f"{part.role:<11}", "dim"), (of_part(part), "")]
    if not quiet or entry.exit_code:
        yield [(f"{entry.source}: ", "bold"), (closing(entry), "red" if entry.exit_code else "green")]


def _findings(entry: Entry, result: Record, *, verbose: bool) -> Iterator[Line]:
    groups: dict[tuple[str, str, str], list[Finding]] = {}
    for finding in sorted(result.findings, key=lambda finding: not finding.remains):
        operator = finding.operator if finding.remains else ""
        groups.setdefault((entry.status_of(finding), finding.rule, operator), []).append(finding)
    for (status, rule, _), group in groups.items():
        shown = group if verbose or len(group) <= _SHOWN_OF_A_KIND + 2 else group[:_SHOWN_OF_A_KIND]
        for finding in shown:
            yield [(f"{status:<11}", _STYLES[status]), (rule, "bold"), (f" at {place_of(finding)}", "")]
            yield [("    found: ", "dim"), (finding.message, "")]
            yield [(f"{_NEXT.get(status, 'next') + ':':>10} ", "dim"), (finding.action, "")]
            if finding.caution:
                yield [("   unsafe: ", "dim"), (finding.caution, "")]
        if len(shown) < len(group):
            more = f" at {len(group) - len(shown)} more places (--verbose lists them)"
            yield [(f"{status:<11}", _STYLES[status]), (rule, "bold"), (more, "")]


def _verification(verification: Verification, *, brief: bool) -> Iterator[Line]:
    if verification.checks and not brief:
        yield [("passed     ", "green"), ("; ".join(verification.checks), "")]
    yield from _comparisons([each for each in verification.comparisons if not (brief and each.matches)])
    for excuse in () if brief else verification.excuses:
        yield [("excused    ", "yellow"), (wording.of_used_excuse(excuse), "")]
    for step in verification.mending:
        yield [("chosen     ", "green") if step.is_chosen else ("tried      ", "dim"), (wording.of_step(step), "")]
    for found in sorted(verification.measurements, key=lambda each: (each.holds, each.bound is None))[:_SHOWN_OUTPUTS]:
        yield [("measured   ", "green" if found.holds else "red"), (wording.of_measurement(found), "")]
    tried = [f"{target.name} {target.version}" for target in verification.targets if target.version]
    if tried and not brief:
        yield [("runtimes   ", "dim"), (", ".join(tried), "")]
    if verification.divergence is not None:
        yield from _divergence(verification.divergence)
    absent = [
        wording.of_absent_runtime(target.name) for target in verification.targets if target.outcome == "not tried"
    ]
    for note in verification.unchecked:
        if not brief or note in absent:
            yield [("unchecked  ", "yellow"), (note, "")]
    for failure in verification.failures:
        yield [("failed     ", "red"), (failure, "")]


def _comparisons(comparisons: Sequence[Comparison]) -> Iterator[Line]:
    """One line for each pair of a run and a baseline."""
    pairs: dict[tuple[str, str], list[Comparison]] = {}
    for comparison in comparisons:
        pairs.setdefault((comparison.subject, comparison.baseline), []).append(comparison)
    for (subject, baseline), group in pairs.items():
        differences = [c.largest_difference for c in group if c.largest_difference is not None]
        largest = f"largest difference {max(differences):.3g}" if differences else "shapes and types only"
        sizes = dict.fromkeys(", ".join(f"{k}={v}" for k, v in c.sizes.items()) for c in group if c.sizes)
        where = f" at {' | '.join(sizes)}" if sizes else ""
        style = "green" if all(comparison.matches for comparison in group) else "red"
        values = sum(comparison.values for comparison in group)
        compared = sum(comparison.compared_values for comparison in group)
        share = f"; {wording.of_share(compared / values)} of the values were compared" if values else ""
        yield [
            ("compared   ", style),
            (f"{subject} with {baseline}{where}: {largest}{share if differences else ''}", ""),
        ]


def figure(number: float | None, form: str = ".3g") -> str:
    return "not finite" if number is None else format(number, form)


def _divergence(divergence: Divergence) -> Iterator[Line]:
    for drift in divergence.outputs[:_SHOWN_OUTPUTS]:
        figures = f"largest error {figure(drift.largest_difference)}, relative error {figure(drift.relative_error)}"
        yield [("output     ", "cyan"), (f"{drift.value!r}: {figures}, cosine {figure(drift.cosine, '.6f')}", "")]
    for place, drift in enumerate(divergence.culprits):
        adds = f"{drift.operator} {drift.node!r} adds a relative error of {figure(drift.added_error)}"
        yield [("first      " if place == 0 else "then       ", "red"), (adds, "")]


def of_cost(cost: Cost) -> str:
    return wording.of_cost(cost) + (f" in {cost.runtime}{_at(cost.sizes)}" if cost.runtime else "")


def of_precision(precision: Precision) -> str:
    shares = (precision.weights_share, "weights"), (precision.arithmetic_share, "arithmetic")
    said = [f"{_percent(share)} of the {what}" for share, what in shares if share is not None]
    if total := precision.products + precision.products_in_float32:
        said.append(f"{precision.products} of {counted(total, 'product')}")
    return f"{', '.join(said) or 'no arithmetic'}; {counted(precision.casts, 'Cast')} to or from float32"


def of_part(part: Part) -> str:
    arithmetic = "no arithmetic"
    if part.arithmetic_share is not None:
        arithmetic = (
            f"{_percent(part.arithmetic_share)} of the arithmetic ({part.operations:,} operations{_at(part.sizes)})"
        )
    weights = "no weights"
    if part.weights_share is not None:
        weights = f"{_percent(part.weights_share)} of the weights ({part.weight_bytes:,} bytes)"
    guess = f"; a size that only a run tells counts as {GUESSED_SIZE}" if part.is_guessed else ""
    return f"{part.path} has {counted(part.nodes, 'node')}, {arithmetic} and {weights}{guess}"


def _at(sizes: Mapping[str, int]) -> str:
    return f" at {', '.join(f'{name}={size}' for name, size in sizes.items())}" if sizes else ""


def _percent(share: float) -> str:
    """Only none is 0%, and only all is 100%."""
    if 0 < share < 0.001:
        return "under 0.1%"
    return "over 99.9%" if 0.999 < share < 1 else f"{share * 100:.3g}%"


def target_table(entries: Sequence[Entry]) -> Iterator[Line]:
    """Models against targets, and what it means where a cell shows little."""
    grid = Grid.of(entries)
    if not grid.titles:
        return
    rows = [[(title, "bold") for title in ("model", *grid.titles)]]
    for entry, cells in zip(entries, grid.rows):
        rows.append([(printable(entry.source), ""), *((cell.text, _TONES[cell.tone]) for cell in cells)])
    widths = [max(len(text) for text, _ in column) + 2 for column in zip(*rows)]
    for *row, last in rows:
        yield [*((text.ljust(width), style) for (text, style), width in zip(row, widths)), last]
    for word, meaning in grid.legend():
        if word in WEAK_WORDS:
            yield [(f"({word}: {meaning})", "dim")]


def plain_text(result: Record) -> str:
    entry = Entry(result.source, result, checking=result._checking)
    return "\n".join("".join(printable(text) for text, _ in line) for line in lines(entry))

"""The report as one page that needs no network and no script."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from importlib import resources

from ..graph.facts import declared_text
from ..judge import wording
from ..results import Divergence, Finding, MendingStep, Record, ShownChange, Verification
from ..text import counted
from . import overview, picture, plot, steps
from .diff import changed_lines
from .entry import Entry, closing, place_of
from .markup import safe
from .text import figure, of_cost, of_part, of_precision

_PER_FOLD = 100
_OPEN_UP_TO = 5
_NOTEBOOK_ROWS = 20
_SHOWN_LINES = 40


def _table(head: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    body = "".join(f"<tr>{''.join(f'<td>{safe(cell)}</td>' for cell in row)}</tr>" for row in rows)
    return body and f"<table><tr>{''.join(f'<th>{name}</th>' for name in head)}</tr>{body}</table>"


def page(entries: Sequence[Entry]) -> str:
    style = resources.files(__package__).joinpath("page.css").read_text()
    if not entries[0].checking:
        title, parts = entries[0].source, list(_section(entries[0]))
    elif len(entries) == 1:
        title, parts = entries[0].source, [*overview.parts(entries), *_section(entries[0])]
    else:
        title, parts = "models and targets", [*overview.parts(entries), *_folded(entries)]
    return (
        '<!doctype html><html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">'
        """<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">"""
        f"<title>onnx-fixer: {safe(title)}</title><style>{style}</style>"
        f"<body>{''.join(parts)}</body></html>"
    )


def _folded(entries: Sequence[Entry]) -> Iterator[str]:
    yield "<h2>The report on each model</h2>"
    for entry in entries:
        yield f'<details class="model"><summary>{safe(entry.source)}: {entry.verdict}</summary>'
        yield from _section(entry)
        yield "</details>"


def fragment(result: Record) -> str:
    """For a notebook."""
    entry = Entry(result.source, result, checking=result._checking)
    rows = [(entry.status_of(f), f.rule, place_of(f), f.message, f.action) for f in result.findings[:_NOTEBOOK_ROWS]]
    more = f"<p>and {len(result.findings) - len(rows)} more in <code>.findings</code></p>" * (
        len(result.findings) > len(rows)
    )
    findings = _table(("status", "rule", "place", "found", "action"), rows)
    head = f"<p><b>{safe(result.source)}</b>: {safe(closing(entry))}</p>"
    return head + findings + more + _verification(result.verification)


def _section(entry: Entry) -> Iterator[str]:
    yield f'<h1>{safe(entry.source)}</h1><p class="{"bad" if entry.exit_code else "good"}">{safe(closing(entry))}</p>'
    result = entry.result
    if result is None:
        return
    counts = Counter((entry.status_of(finding), finding.rule) for finding in result.findings)
    yield _table(("status", "rule", "places"), ((*key, count) for key, count in counts.items()))
    if result.cost is not None and not entry.checking:
        items = "".join(f"<li><b>{part.role}</b>: {safe(of_part(part))}</li>" for part in result.parts)
        if result.precision is not None:
            items += f"<li><b>{result.precision.type}</b>: {safe(of_precision(result.precision))}</li>"
        yield f"<h2>Cost</h2><ul><li>{safe(of_cost(result.cost))}</li>{items}</ul>"
    if result.verification.mode != "none":
        yield f"<h2>Verification</h2>{_verification(result.verification)}"
    if result.verification.mending:
        yield from _mending(result.verification.mending)
    if result.verification.divergence is not None:
        yield from _divergence(result.verification.divergence)
    if result.conditions:
        items = "".join(f"<li><code>{safe(condition)}</code></li>" for condition in result.conditions)
        yield f"<h2>The model needs</h2><ul>{items}</ul>"
    for status, rule in sorted(counts, key=lambda key: key[0] not in ("refused", "unsafe")):
        group = [finding for finding in result.findings if (entry.status_of(finding), finding.rule) == (status, rule)]
        yield f"<h2>{safe(rule)}: {counted(len(group), 'place')}, {status}</h2>"
        folded = len(group) > _PER_FOLD
        # A browser lays out nothing inside a closed fold, which keeps thousands of pictures quick.
        for start in range(0, len(group), _PER_FOLD):
            yield f"<details><summary>{start + 1} to {min(start + _PER_FOLD, len(group))}</summary>" * folded
            yield from (_finding(f, is_open=len(group) <= _OPEN_UP_TO) for f in group[start : start + _PER_FOLD])
            yield "</details>" * folded


def _verification(verification: Verification) -> str:
    notes = [("passed", verification.checks), ("unchecked", verification.unchecked), ("failed", verification.failures)]
    rows = [
        (
            comparison.subject,
            comparison.baseline,
            ", ".join(f"{name}={size}" for name, size in comparison.sizes.items()),
            "shapes and types only"
            if comparison.largest_difference is None
            else f"{comparison.largest_difference:.3g}",
            wording.of_share(comparison.compared_values / comparison.values) if comparison.values else "",
            "matches" if comparison.matches else "differs",
        )
        for comparison in verification.comparisons
    ]
    notes.append(("excused", tuple(map(wording.of_used_excuse, verification.excuses))))
    notes.append(("measured", tuple(map(wording.of_measurement, verification.measurements))))
    items = "".join(f"<li><b>{kind}</b>: {safe(text)}</li>" for kind, texts in notes for text in texts)
    targets = _table(("runtime", "version", "outcome"), ((t.name, t.version, t.outcome) for t in verification.targets))
    return f"<ul>{items}</ul>{targets}" + _table(
        ("compared", "with", "sizes", "largest difference", "of the values", "outcome"), rows
    )


def _mending(tried: Sequence[MendingStep]) -> Iterator[str]:
    yield "<h2>The mixes that were tried</h2>"
    yield "<p>These are on the samples of the search. A mix must pass the bound with room for other samples.</p>"
    yield steps.draw(tried)
    rows = (
        (
            f"{number}{' (chosen)' * step.is_chosen}",
            step.title,
            f"{step.metric} {wording.of_value(step.metric, step.value)}",
            f"{step.bytes:,}",
            f"{step.seconds * 1000:.3g}",
        )
        for number, step in enumerate(tried, 1)
    )
    yield _table(("step", "sites", "metric", "bytes", "ms a run"), rows)


def _divergence(divergence: Divergence) -> Iterator[str]:
    yield f"<h2>Against {safe(divergence.reference)}</h2>"
    rows = (
        (d.value, figure(d.largest_difference), figure(d.relative_error), figure(d.cosine, ".6f"))
        for d in divergence.outputs
    )
    yield _table(("output", "largest error", "relative error", "cosine"), rows)
    yield plot.draw(divergence) if divergence.values else ""
    nodes = ((d.node, d.operator, figure(d.added_error), figure(d.relative_error)) for d in divergence.culprits)
    yield _table(("node", "operator", "adds", "relative error after it"), nodes)


def shown_change(finding: Finding, *, pictures: bool) -> ShownChange:
    before, after = changed_lines(finding)
    return ShownChange(tuple(before), tuple(after), tuple(_pictures(finding)) if pictures else ())


def _pictures(finding: Finding) -> list[str]:
    change = finding._change
    if change is not None and (change.before or change.after):
        known = {(node.op, node.proto.name) for node in change.before}
        new = frozenset(n.outputs[0].name for n in change.after if n.outputs and (n.op, n.proto.name) not in known)
        return [picture.draw(change.before), picture.draw(change.after, new)]
    if change is not None and change.declarations:
        name, *types = change.declarations[0]
        return [picture.draw_declaration(name, declared_text(declared)) for declared in types]
    return []


def _finding(finding: Finding, *, is_open: bool) -> str:
    caution = finding.caution and f"<br><b>Unsafe:</b> {safe(finding.caution)}"
    body = f"<p><b>Found:</b> {safe(finding.message)}<br><b>Action:</b> {safe(finding.action)}{caution}</p>"
    shown = finding._shown or shown_change(finding, pictures=True)
    figures = "".join(
        f"<figure><figcaption>{when}</figcaption>{svg}</figure>"
        for when, svg in zip(("Before", "After"), shown.pictures)
    )
    text = [f"<del>- {safe(line)}</del>" for line in shown.before[:_SHOWN_LINES]]
    text += [f"<ins>+ {safe(line)}</ins>" for line in shown.after[:_SHOWN_LINES]]
    listing = "<pre>{}</pre>".format("\n".join(text)) if text else ""
    summary = f"<summary>{safe(place_of(finding))}</summary>"
    return f'<details{" open" * is_open}>{summary}{body}<div class="pair">{figures}</div>{listing}</details>'

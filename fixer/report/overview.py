"""The head of the page of `--check`: models against targets, with the cause behind each cell."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from .cells import Cell, Grid
from .entry import Entry, summary
from .markup import safe


def parts(entries: Sequence[Entry]) -> Iterator[str]:
    grid = Grid.of(entries)
    yield f"<h1>Models and targets</h1><p>{safe(summary(entries))} Open a cell for its cause.</p>"
    heads = "".join(f'<th scope="col">{safe(title)}</th>' for title in ("model", *grid.titles))
    yield f'<div class="wide"><table class="overview"><tr>{heads}</tr>'
    for entry, cells in zip(entries, grid.rows):
        yield f'<tr><th scope="row">{safe(entry.source)}<small>{safe(_verdict(entry))}</small></th>'
        if entry.result is None:
            yield f'<td class="bad" colspan="{len(cells) or 1}">{safe(entry.error)}</td></tr>'
        else:
            yield f"{''.join(map(_cell, cells))}</tr>"
    yield '</table></div><dl class="legend">'
    for word, meaning in grid.legend():
        yield f"<dt>{safe(word)}</dt><dd>{safe(meaning)}</dd>"
    yield "</dl>"


def _verdict(entry: Entry) -> str:
    has_several = entry.result is not None and len(entry.result.target_checks) > 1
    return f"all targets together: {entry.verdict}" if has_several else entry.verdict


def _cell(cell: Cell) -> str:
    items = [f"<li>{safe(cause)}</li>" for cause in cell.causes]
    items += [f"<li><b>Unchecked:</b> {safe(note)}</li>" for note in cell.unchecked]
    if not items:
        return f'<td class="{cell.tone}">{safe(cell.text)}</td>'
    # What stands in the way is seen without a click.
    gist = f"<small>{safe(cell.causes[0])}</small>" if cell.causes and cell.tone in ("due", "bad") else ""
    head = f"<summary><b>{safe(cell.text)}</b>{gist}</summary>"
    return f'<td class="{cell.tone}"><details>{head}<ul>{"".join(items)}</ul></details></td>'

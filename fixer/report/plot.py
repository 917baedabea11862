"""The error against a reference model along the graph, as SVG."""

from __future__ import annotations

import html
import math
from collections.abc import Iterator

from ..results import Divergence, ValueDrift
from ..text import printable

_WIDTH, _HEIGHT, _LEFT, _TOP, _BOTTOM, _RIGHT = 900, 300, 80, 34, 36, 24
_LOWEST_POWER, _HIGHEST_POWER = -7, 1


def draw(divergence: Divergence) -> str:
    title, body = "Relative error along the graph", "".join(_parts(divergence))
    return f'<svg class="plot" role="img" aria-label="{title}" viewBox="0 0 {_WIDTH} {_HEIGHT}">{body}</svg>'


def _height(error: float | None) -> float:
    """On a logarithmic scale, whose top line stands for all that is larger or not finite."""
    power = _HIGHEST_POWER if error is None else min(math.log10(max(error, 10**_LOWEST_POWER)), _HIGHEST_POWER)
    return _TOP + (_HEIGHT - _TOP - _BOTTOM) * (_HIGHEST_POWER - power) / (_HIGHEST_POWER - _LOWEST_POWER)


def _name(drift: ValueDrift) -> str:
    return html.escape(printable(f"{drift.operator} {drift.node}"[:80]))


def _parts(divergence: Divergence) -> Iterator[str]:
    drifts, floor = divergence.values, _height(0)
    places = [_LEFT + (_WIDTH - _LEFT - _RIGHT) * (index + 0.5) / len(drifts) for index in range(len(drifts))]
    for power in range(_LOWEST_POWER, _HIGHEST_POWER + 1):
        y, label = _height(10**power), "10 or more" if power == _HIGHEST_POWER else f"{10**power:g}"
        yield f'<path class="grid" d="M{_LEFT} {y:.0f}H{_WIDTH - _RIGHT}"/>'
        yield f'<text class="end" x="{_LEFT - 6}" y="{y + 4:.0f}">{label}</text>'
    for x, drift in zip(places, drifts):
        kind = "added culprit" if drift in divergence.culprits[:1] else "added"
        yield f'<path class="{kind}" d="M{x:.1f} {floor:.0f}V{_height(drift.added_error):.1f}">'
        yield f"<title>{_name(drift)}</title></path>"
        if drift in divergence.culprits[:1]:
            side = "end" if x > _WIDTH / 2 else "start"
            yield f'<text class="{side} culprit" x="{x:.0f}" y="{_TOP - 10}">{_name(drift)}</text>'
    points = "L".join(f"{x:.1f} {_height(drift.relative_error):.1f}" for x, drift in zip(places, drifts))
    yield f'<path class="total" d="M{points}"/>'
    legend = f"{len(drifts)} values in the order of the graph. The line is their error, and a bar what its node adds."
    yield f'<text x="{(_WIDTH + _LEFT) // 2}" y="{_HEIGHT - 10}">{legend}</text>'

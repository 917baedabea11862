"""The metric of each mix of precisions against its size and against its run time, as SVG."""

from __future__ import annotations

import html
import math
from collections.abc import Iterator, Sequence

from ..judge import wording
from ..results import MendingStep
from ..text import printable

_WIDTH, _HEIGHT, _LEFT, _TOP, _BOTTOM, _RIGHT = 520, 320, 76, 24, 46, 28
_TICKS = 4
_LABEL_WIDTH, _LABEL_HEIGHT = 22, 14


def draw(steps: Sequence[MendingStep]) -> str:
    axes = {"size in MB": [step.bytes / 1e6 for step in steps], "ms a run": [step.seconds * 1e3 for step in steps]}
    figures = "".join(
        f'<figure><figcaption>{steps[0].metric} against {title}; the top is best</figcaption><svg role="img" '
        f'aria-label="{steps[0].metric} against {title}" viewBox="0 0 {_WIDTH} {_HEIGHT}">'
        f"{''.join(_Panel(steps, costs).parts(title))}</svg></figure>"
        for title, costs in axes.items()
    )
    return f'<div class="pair">{figures}</div>'


def _error(metric: str, value: float | None) -> float:
    return math.inf if value is None else value if metric == "relative" else 1 - value


class _Panel:
    """The error is on a logarithmic scale, whose ends also stand for no error and for one that is not finite."""

    def __init__(self, steps: Sequence[MendingStep], costs: Sequence[float]) -> None:
        self._metric, self._bound = steps[0].metric, steps[0].bound
        self._points = [(number, *pair) for number, pair in enumerate(zip(steps, costs), 1)]
        errors = [_error(self._metric, value) for value in (self._bound, *(step.value for step in steps))]
        powers = [math.log10(error) for error in errors if 0 < error < math.inf] or [-1]
        self._lowest, self._highest = math.floor(min(powers) - 0.01) - (0 in errors), math.ceil(max(powers))
        self._has_no_error = 0 in errors
        margin = (max(costs) - min(costs)) / 12 or max(costs) / 12 or 1
        self._first, self._last = max(min(costs) - margin, 0), max(costs) + margin

    def _x(self, cost: float) -> float:
        return _LEFT + (_WIDTH - _LEFT - _RIGHT) * (cost - self._first) / (self._last - self._first)

    def _y(self, error: float) -> float:
        power = min(max(math.log10(error) if error > 0 else -math.inf, self._lowest), self._highest)
        return _TOP + (_HEIGHT - _TOP - _BOTTOM) * (power - self._lowest) / (self._highest - self._lowest)

    def parts(self, title: str) -> Iterator[str]:
        yield from self._axes(title)
        y = self._y(_error(self._metric, self._bound))
        yield f'<path class="bound" d="M{_LEFT} {y:.0f}H{_WIDTH - _RIGHT}"/>'
        yield f'<text class="end culprit" x="{_WIDTH - _RIGHT}" y="{y + 15:.0f}">bound</text>'
        labelled: list[tuple[float, float]] = []
        for number, step, cost in sorted(self._points, key=lambda point: not point[1].is_chosen):
            x, y = self._x(cost), self._y(_error(step.metric, step.value))
            said, kind = html.escape(printable(f"{number}. {wording.of_step(step)}")), "chosen" * step.is_chosen
            yield f'<circle class="{kind}" cx="{x:.1f}" cy="{y:.1f}" r="{4 + 3 * step.is_chosen}">'
            yield f"<title>{said}</title></circle>"
            if all(abs(x - a) > _LABEL_WIDTH or abs(y - b) > _LABEL_HEIGHT for a, b in labelled):
                labelled.append((x, y))
                yield f'<text class="start" x="{x + 8:.0f}" y="{y - 5:.0f}">{number}</text>'

    def _axes(self, title: str) -> Iterator[str]:
        for power in range(self._lowest, self._highest + 1):
            error = 0.0 if self._has_no_error and power == self._lowest else 10.0**power
            y, value = self._y(error), error if self._metric == "relative" else 1 - error
            yield f'<path class="grid" d="M{_LEFT} {y:.0f}H{_WIDTH - _RIGHT}"/>'
            yield f'<text class="end" x="{_LEFT - 6}" y="{y + 4:.0f}">{value:.9g}</text>'
        for tick in range(_TICKS + 1):
            cost = self._first + (self._last - self._first) * tick / _TICKS
            yield f'<text x="{self._x(cost):.0f}" y="{_HEIGHT - _BOTTOM + 20}">{cost:.4g}</text>'
        yield f'<text x="{(_WIDTH + _LEFT - _RIGHT) // 2}" y="{_HEIGHT - 6}">{title}</text>'

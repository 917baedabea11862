"""The metrics of one output, gathered row by row."""

from __future__ import annotations

import math
from dataclasses import dataclass, field

import numpy as np

from ..graph.dtypes import Array

# A plain float would be cast to the array's type, and overflow in float16.
_MASK, _CONVERTED_MASK = np.float32(1e9), 1e3
_RIVALS = 4


def errors(got: Array, wanted: Array) -> tuple[float, float, float] | None:
    """The largest error, the error's norm over that of `wanted`, and the cosine. None if they are not finite."""
    counted = np.isfinite(wanted)
    if (got[counted & (wanted <= -_MASK)] <= -_CONVERTED_MASK).all():
        counted &= wanted > -_MASK
    a, b = got[counted].astype(np.float64), wanted[counted].astype(np.float64)
    if not np.isfinite(a).all():
        return None
    error, norms = a - b, (float(np.linalg.norm(a)), float(np.linalg.norm(b)))
    cosine = 1.0 if not error.any() else float(a @ b) / math.prod(norms) if all(norms) else 0.0
    return float(np.abs(error).max(initial=0)), float(np.linalg.norm(error)) / (norms[1] or norms[0] or 1), cosine


@dataclass
class Scores:
    """A row is one sample. A position is where one class is chosen: a row, a token or a pixel."""

    cosines: list[float] = field(default_factory=list)
    relative_errors: list[float] = field(default_factory=list)
    positions: int = 0
    changed: int = 0
    margins: list[Array] = field(default_factory=list)
    """For each position, how far the baseline's top class leads."""
    margin_noise: list[Array] = field(default_factory=list)
    """For each position, the mean square of the changes in its leads over the next few classes."""

    def add_row(self, got: Array, wanted: Array, *, has_classes: bool) -> None:
        """Both are `[positions, classes]`. Integers are labels."""
        if not wanted.size:
            return
        _, relative, cosine = errors(got, wanted) or (math.inf, math.inf, 0.0)
        self.cosines.append(cosine)
        self.relative_errors.append(relative)
        if wanted.dtype.kind in "biu":
            self.positions += wanted.size
            self.changed += int(np.count_nonzero(got != wanted))
        elif has_classes:
            self._add_classes(got.astype(np.float32, copy=False), wanted.astype(np.float32, copy=False))

    def _add_classes(self, got: Array, wanted: Array) -> None:
        chosen = np.take_along_axis(wanted, got.argmax(1)[:, None], 1)[:, 0]
        self.positions += len(wanted)
        # Of classes that tie in the baseline, any is right.
        self.changed += int(np.count_nonzero((chosen < wanted.max(1)) | (np.isnan(got) > np.isnan(wanted)).any(1)))
        count = min(_RIVALS + 1, wanted.shape[1])
        top = np.argpartition(-wanted, count - 1, axis=1)[:, :count]
        top = np.take_along_axis(top, np.argsort(-np.take_along_axis(wanted, top, 1), axis=1), 1)
        with np.errstate(all="ignore"):
            leads = [(scores := np.take_along_axis(each, top, 1))[:, :1] - scores[:, 1:] for each in (got, wanted)]
            changes = np.where(np.abs(leads[1]) < _MASK, leads[0] - leads[1], 0).astype(np.float64)
            self.margins.append(leads[1][:, 0])
            self.margin_noise.append(np.nan_to_num(np.square(changes).mean(1), nan=np.inf, posinf=np.inf))

    def value(self, metric: str) -> float:
        if metric == "top1":
            return 1 - self.changed / max(self.positions, 1)
        return float(np.mean(self.cosines if metric == "cosine" else self.relative_errors))

    def worst(self, metric: str) -> float | None:
        return {"cosine": min(self.cosines), "relative": max(self.relative_errors)}.get(metric)

"""Draws an operand such as a bound, a step or an index from all that the spec allows for it."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ...sizes import algebra, samples
from .roles import Role

_STEPS = (-3, -2, -1, 1, 2, 3)
_OPEN_END = (1 << 31) - 1


def drawn(role: Role, random: np.random.Generator, shape: tuple[int, ...], sizes: samples.Sizes) -> Any:
    """None where the usual numbers are all that it takes."""
    lengths = [algebra.evaluate(dim, sizes) or 1 for dim in role.bounds]
    longest, rank = max(lengths, default=2), max(len(lengths), 1)
    if role.kind in ("index", "distinct index"):
        return _indices(role, random, shape, lengths)
    match role.operand:
        case "starts" | "ends":
            length = random.choice(lengths or [longest])
            near = random.integers(-length - 1, length + 2, shape)
            return np.where(random.random(shape) < 0.15, random.choice([_OPEN_END, -_OPEN_END], shape), near)
        case "steps" | "delta":
            return random.choice(_STEPS, shape)
        case "start" | "limit":
            return random.integers(-7, 8, shape)
        case "pads":
            # Together they may not take more than the axis has.
            return random.integers(-min(2, (min(lengths, default=1) - 1) // 2), 4, shape)
        case "axes" | "axis":
            axes = np.resize(random.permutation(rank), shape)
            return axes - rank * random.integers(0, 2, shape)
        case "k":
            return random.integers(-longest - 1, longest + 2, shape)
        case "K" | "depth" | "sequence_lens":
            return random.integers(1, longest + 1, shape)
        case "repeats":
            return random.integers(0, 4, shape)
        case "split":
            parts = max(math.prod(shape), 1)
            return np.resize(random.multinomial(random.choice(lengths or [parts]), [1 / parts] * parts), shape)
    return None


def _indices(role: Role, random: np.random.Generator, shape: tuple[int, ...], lengths: list[int]) -> Any:
    """At the ends of each axis. A tuple of indices has one for each of its columns."""
    is_by_columns = role.operand == "tuples" and shape[-1:] == (len(lengths),)
    rows = np.array(lengths if is_by_columns else min(lengths, default=2))
    if role.kind == "distinct index" and math.prod(shape) > (len(lengths) if is_by_columns else 1):
        return None
    ends = np.where(random.integers(0, 2, shape), rows - 1, 0)
    return ends - rows * random.integers(0, 2, shape) * role.is_signed

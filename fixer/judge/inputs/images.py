"""Reads PNG and JPEG files for an input that takes pixels."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from ...errors import ReadError, UsageError
from ...graph.dtypes import Array
from ...graph.view import Value
from ...sizes import algebra

SUFFIXES = (".png", ".jpg", ".jpeg")
_MODES = {1: "L", 3: "RGB", 4: "RGBA"}


def is_image(given: object) -> bool:
    return isinstance(given, str | os.PathLike) and Path(given).suffix.lower() in SUFFIXES


def batches(paths: Sequence[Path], value: Value, chosen: Mapping[str, int | str]) -> list[Array]:
    """One for each image, or as many in each as a fixed batch needs. `chosen` are the sizes of `--dim`."""
    dims = (dim if isinstance(dim, int) else chosen.get(algebra.text(dim)) for dim in value.fact.shape or ())
    rows, height, width, channels = (size if isinstance(size, int) else None for size in dims)
    found = []
    for start in range(0, len(paths), rows or 1):
        first = _read(paths[start], height, width, channels or 3)
        # The last batch is filled up from the start.
        others = (paths[(start + row) % len(paths)] for row in range(1, rows or 1))
        found.append(np.stack([first, *(_read(path, *first.shape) for path in others)]))
    return found


def _read(path: Path, height: int | None, width: int | None, channels: int) -> Array:
    """Upright, as a viewer shows it. Where only one side is fixed, it keeps its proportions."""
    try:
        from PIL import Image, ImageOps
    except ImportError:
        raise UsageError(
            f"reading {path} needs Pillow: in a clone of onnx-fixer, run pip install '.[images]'"
        ) from None
    try:
        with Image.open(path) as opened:
            image = ImageOps.exif_transpose(opened)
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise ReadError(f"cannot read the image {path}: {getattr(error, 'strerror', None) or error}") from error
    if image.mode.startswith("I"):
        # Pillow would cut 16 bits off at 255.
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    scale = height / image.height if height else width / image.width if width else 1
    size = width or max(round(image.width * scale), 1), height or max(round(image.height * scale), 1)
    resized = image.convert(_MODES[channels]).resize(size, Image.Resampling.BILINEAR)
    return np.asarray(resized).reshape(size[1], size[0], channels)

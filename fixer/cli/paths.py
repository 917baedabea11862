"""Finds the models in the files and folders that `--check` is given."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Found:
    path: str
    error: str = ""


def found(paths: Sequence[str]) -> Iterator[Found]:
    """Each file once, with an error where a folder yields none."""
    seen: set[Path] = set()
    for named in paths:
        files: list[str] = [named]
        failures: list[OSError] = []
        if os.path.isdir(named):  # noqa: PTH112  (Path raises on an overlong name)
            walk = os.walk(named, onerror=failures.append)
            files = sorted(
                str(Path(folder, n)) for folder, _, names in walk for n in names if n.lower().endswith(".onnx")
            )
            if not files and not failures:
                yield Found(named, f"{named} holds no .onnx file")
        yield from (Found(error.filename, f"cannot read {error.filename}: {error.strerror}") for error in failures)
        for file in files:
            if Path(file).absolute() not in seen:
                seen.add(Path(file).absolute())
                yield Found(file)

"""Tells whether a model's path matches a glob of the settings. No folder is searched."""

from __future__ import annotations

import itertools
import os
import re
from collections.abc import Iterator, Sequence
from fnmatch import fnmatch
from pathlib import Path

_WILDCARD = re.compile(r"[*?\[]")
_ALTERNATIVES = re.compile(r"\{([^{}]*,[^{}]*)\}")


def matches(glob: str, folder: Path, model: Path) -> bool:
    """A relative glob starts at `folder`. A link matches by its own name, and by that of the file it leads to."""
    spellings = {*_spellings(model), Path(os.path.realpath(model))}
    return any(
        path.is_relative_to(start) and _parts_match(rest, path.relative_to(start).parts)
        for each in _expanded(glob)
        for start, rest in _anchored(each, folder)
        for path in spellings
    )


def _expanded(glob: str) -> list[str]:
    """One glob for each choice in `{a,b}`."""
    found = _ALTERNATIVES.search(glob)
    if found is None:
        return [glob]
    head, tail = glob[: found.start()], glob[found.end() :]
    return [each for choice in found[1].split(",") for each in _expanded(head + choice.strip() + tail)]


def _anchored(glob: str, folder: Path) -> Iterator[tuple[Path, Sequence[str]]]:
    """Each spelling of the path before the first wildcard, with the parts that follow it."""
    parts = Path(glob).parts
    plain = list(itertools.takewhile(lambda part: not _WILDCARD.search(part), parts))
    start, rest = folder.joinpath(*plain), parts[len(plain) :]
    is_folder = os.path.isdir(start)  # noqa: PTH112  (Path raises on an overlong name)
    if glob.endswith("/") or (is_folder and not rest):
        rest = (*rest, "**")
    yield from ((each, rest) for each in _spellings(start))
    if is_folder:
        yield start.resolve(), rest


def _spellings(path: Path) -> set[Path]:
    """The absolute path as it was written, and with the links to its folders followed."""
    found = {Path(os.path.realpath(path.parent), path.name)}
    written = Path(os.path.abspath(path))  # noqa: PTH100  (Path keeps "..")
    # Behind a link, ".." leads elsewhere than it reads.
    if os.path.realpath(written) == os.path.realpath(path):
        found.add(written)
    return found


def _parts_match(glob: Sequence[str], path: Sequence[str]) -> bool:
    if not glob:
        return not path
    if glob[0] == "**":
        # At the end it stands for what a folder holds, and not for a file of the folder's name.
        return any(_parts_match(glob[1:], path[skipped:]) for skipped in range(len(path))) if glob[1:] else bool(path)
    # A name may hold brackets of its own.
    return bool(path) and (path[0] == glob[0] or fnmatch(path[0], glob[0])) and _parts_match(glob[1:], path[1:])

"""Merges the flags with `[tool.onnx-fixer]` of the nearest pyproject.toml that has it."""

from __future__ import annotations

import argparse
import tomllib
from pathlib import Path
from typing import Any

from ..errors import UsageError
from ..options import DEFAULT_TARGETS, FORMATS, Options, names, require_known
from ..text import unknown_name

_NAMES, _SWITCH, _TEXT = ((list, str), "a list of names"), ((bool,), "true or false"), ((str,), "a text")
_SETTINGS: dict[str, tuple[tuple[type, ...], str]] = {
    "target": _NAMES,
    "select": _NAMES,
    "extend-select": _NAMES,
    "ignore": _NAMES,
    "unsafe": _SWITCH,
    "annotate": _SWITCH,
    "verify": _TEXT,
    "format": _TEXT,
    "dim": ((dict,), "a table, such as { batch = 4 }"),
}


def read(folder: Path) -> dict[str, Any]:
    for path in (parent / "pyproject.toml" for parent in (folder, *folder.parents)):
        if not path.is_file():
            continue
        try:
            tools = tomllib.loads(path.read_text("utf-8-sig")).get("tool")
        except (OSError, ValueError) as error:
            raise UsageError(f"cannot read the settings in {path}: {error}") from error
        if not isinstance(tools, dict):
            continue
        if "onnx_fixer" in tools:
            raise UsageError(f"{path}: the table is [tool.onnx-fixer], with a hyphen")
        if "onnx-fixer" in tools:
            return _validated(tools["onnx-fixer"], path)
    return {}


def _validated(table: object, path: Path) -> dict[str, Any]:
    if not isinstance(table, dict):
        raise UsageError(f"{path}: [tool.onnx-fixer] must be a table")
    for key, value in table.items():
        if key not in _SETTINGS:
            raise UsageError(f"{path}: {unknown_name('setting', key, _SETTINGS)}")
        if not isinstance(value, _SETTINGS[key][0]):
            raise UsageError(f"{path}: the setting {key!r} must be {_SETTINGS[key][1]}")
    return table


def merged(flags: argparse.Namespace, settings: dict[str, Any]) -> tuple[Options, str]:
    """The options and the output format. Flags win."""

    def choice(key: str, default: Any) -> Any:
        flag = getattr(flags, key)
        return settings.get(key, default) if flag is None else flag

    select = choice("select", None)
    asked = names([*(flags.select or ()), *(flags.extend_select or ())])
    extended = () if flags.select else names(settings.get("extend-select", ()))
    ignored = tuple(name for name in names(settings.get("ignore", ())) if name not in asked)
    options = Options(
        names(choice("target", DEFAULT_TARGETS)),
        None if select is None else names(select),
        extended + names(flags.extend_select or ()),
        ignored + names(flags.ignore or ()),
        choice("unsafe", False),
        choice("annotate", False),
        flags.verify or ("run" if flags.inputs or flags.expect else settings.get("verify", "run")),
        dict(flags.dim or ()),
        settings.get("dim", {}),
    )
    require_known("format", choice("format", "text"), FORMATS)
    return options, choice("format", "text")

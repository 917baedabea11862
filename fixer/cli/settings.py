"""Merges the flags with `[tool.onnx-fixer]` of the nearest pyproject.toml that has it."""

from __future__ import annotations

import argparse
import tomllib
from pathlib import Path
from typing import Any

from ..errors import UsageError
from ..options import FORMATS, VERIFY_MODES, Options, default_targets, dimensions, names, require_known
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
    "pin": ((dict,), "a table, such as { batch = 1 }"),
    "shape": ((dict,), 'a table, such as { x = ["batch", 3] }'),
    "runtime-python": ((dict,), 'a table, such as { TARGET = "old/bin/python" }'),
    "strict": _SWITCH,
    "tolerance": ((float, int), "a number"),
    "opset": ((int,), "a whole number"),
    "without": _NAMES,
    "only-operators": _NAMES,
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
    # A path in the settings starts at their folder.
    pythons = {name: str(path.parent / str(python)) for name, python in table.get("runtime-python", {}).items()}
    return table | {"runtime-python": pythons}


def merged(flags: argparse.Namespace, settings: dict[str, Any]) -> tuple[Options, str]:
    """The options and the output format. Flags win."""

    def choice(key: str, default: Any) -> Any:
        flag = getattr(flags, key)
        return settings.get(key, default) if flag is None else flag

    select = choice("select", None)
    asked = names([*(flags.select or ()), *(flags.extend_select or ())])
    extended = () if flags.select else names(settings.get("extend-select", ()))
    ignored = tuple(name for name in names(settings.get("ignore", ())) if name not in asked)
    targets = names(choice("target", None) or default_targets())
    verify = flags.verify or ("run" if flags.inputs or flags.expect or flags.against else settings.get("verify", "run"))
    require_known("verification", verify, VERIFY_MODES)
    shapes, pins = dict(flags.shape or ()), dict(flags.pin or ())
    only = settings.get("only-operators")
    options = Options(
        targets,
        None if select is None else names(select),
        extended + names(flags.extend_select or ()),
        ignored + names(flags.ignore or ()),
        choice("unsafe", False),
        choice("annotate", False) and not flags.check,
        "load" if flags.check and verify == "run" else verify,
        dict(flags.dim or ()),
        settings.get("dim", {}),
        choice("strict", False),
        choice("tolerance", None),
        choice("opset", None),
        names(choice("without", ())),
        None if only is None else names(only),
        {name: dimensions(name, dims) for name, dims in (settings.get("shape", {}) | shapes).items()},
        settings.get("pin", {}) | pins,
        frozenset({*settings.get("shape", ()), *settings.get("pin", ())} - {*shapes, *pins}),
        {name: path for name, path in settings.get("runtime-python", {}).items() if name in targets}
        | dict(flags.runtime_python or ()),
    )
    require_known("format", choice("format", "text"), FORMATS)
    return options, choice("format", "text")

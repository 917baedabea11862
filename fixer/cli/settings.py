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
    "time-limit": ((float, int), "a number of seconds"),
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

    def choice(key: str, default: Any = None) -> Any:
        flag = getattr(flags, key.replace("-", "_"), None)
        return settings.get(key, default) if flag is None else flag

    targets, only = names(choice("target") or default_targets()), choice("only-operators")
    pythons = {name: path for name, path in settings.get("runtime-python", {}).items() if name in targets}
    options = Options(
        targets=targets,
        unsafe=choice("unsafe", False),
        annotate=choice("annotate", False) and not flags.check,
        verify=_verify_mode(flags, settings),
        strict=choice("strict", False),
        tolerance=choice("tolerance"),
        time_limit=choice("time-limit"),
        opset=choice("opset"),
        without=names(choice("without", ())),
        only_operators=None if only is None else names(only),
        pythons=pythons | dict(flags.runtime_python or ()),
        **_rules(flags, settings),
        **_sizes(flags, settings),
    )
    require_known("format", choice("format", "text"), FORMATS)
    return options, choice("format", "text")


def _verify_mode(flags: argparse.Namespace, settings: dict[str, Any]) -> str:
    needs_runs = flags.inputs or flags.expect or flags.against
    mode: str = flags.verify or ("run" if needs_runs else settings.get("verify", "run"))
    require_known("verification", mode, VERIFY_MODES)
    return "load" if flags.check and mode == "run" else mode


def _rules(flags: argparse.Namespace, settings: dict[str, Any]) -> dict[str, Any]:
    """A rule that a flag asks for is used even if the settings ignore it."""
    select, added = settings.get("select") if flags.select is None else flags.select, names(flags.extend_select or ())
    asked = {*names(flags.select or ()), *added}
    ignored = tuple(name for name in names(settings.get("ignore", ())) if name not in asked)
    return {
        "select": None if select is None else names(select),
        "extend_select": (() if flags.select else names(settings.get("extend-select", ()))) + added,
        "ignore": ignored + names(flags.ignore or ()),
    }


def _sizes(flags: argparse.Namespace, settings: dict[str, Any]) -> dict[str, Any]:
    shapes, pins = dict(flags.shape or ()), dict(flags.pin or ())
    return {
        "dims": dict(flags.dim or ()),
        "usual_dims": settings.get("dim", {}),
        "shapes": {name: dimensions(name, dims) for name, dims in (settings.get("shape", {}) | shapes).items()},
        "pins": settings.get("pin", {}) | pins,
        "optional_names": frozenset({*settings.get("shape", ()), *settings.get("pin", ())} - {*shapes, *pins}),
    }

"""Merges the flags with `[tool.onnx-fixer]` of the nearest pyproject.toml that has it, or with `--config`."""

from __future__ import annotations

import argparse
import tomllib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from .. import metrics
from ..errors import UsageError
from ..options import (
    FORMATS,
    VERIFY_MODES,
    Options,
    constant,
    default_targets,
    dimensions,
    masking_number,
    names,
    require_known,
    span,
)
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
    "target-option": ((dict,), 'a table, such as { TARGET.KEY = "VALUE" }'),
    "max-rank": ((int,), "a whole number"),
    "outputs": _NAMES,
    "set": ((dict,), "a table, such as { use_cache_branch = true }"),
    "rest": _TEXT,
    "range": ((dict,), "a table, such as { image = [0, 255] }"),
    "mask": ((dict,), "a table, such as { attention_mask = 0 }"),
    "prefer": _TEXT,
    "metric": ((dict, list, str), "a table, such as { cosine = 0.99 }"),
}


def read(folder: Path, config: str | None = None) -> dict[str, Any]:
    """Those of the file `config`, or else of the nearest pyproject.toml that has any."""
    if config is not None:
        document = _document(Path(config))
        table = _own_table(document, Path(config))
        return _validated(document if table is None else table, Path(config))
    for path in (parent / "pyproject.toml" for parent in (folder, *folder.parents)):
        if path.is_file() and (table := _own_table(_document(path), path)) is not None:
            return _validated(table, path)
    return {}


def _document(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text("utf-8-sig"))
    except (OSError, ValueError) as error:
        raise UsageError(f"cannot read the settings in {path}: {getattr(error, 'strerror', error)}") from error


def _own_table(document: dict[str, Any], path: Path) -> object:
    tools = document.get("tool")
    if isinstance(tools, dict) and "onnx_fixer" in tools:
        raise UsageError(f"{path}: the table is [tool.onnx-fixer], with a hyphen")
    return tools.get("onnx-fixer") if isinstance(tools, dict) else None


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
    return table | {"runtime-python": pythons} | ({"rest": str(path.parent / table["rest"])} if "rest" in table else {})


def merged(flags: argparse.Namespace, settings: dict[str, Any]) -> tuple[Options, str]:
    """The options and the output format. Flags win."""

    def choice(key: str, default: Any = None) -> Any:
        flag = getattr(flags, key.replace("-", "_"), None)
        return settings.get(key, default) if flag is None else flag

    targets, only = names(choice("target") or default_targets()), choice("only-operators")
    pythons = {name: path for name, path in settings.get("runtime-python", {}).items() if name in targets}
    options = Options(
        targets=targets,
        has_named_targets=bool(choice("target")),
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
        target_options=_target_options(settings, targets) | dict(flags.target_option or ()),
        max_rank=choice("max-rank"),
        outputs=names(choice("outputs", ())),
        bindings={
            name: constant(name, value) for name, value in (settings.get("set", {}) | dict(flags.set or ())).items()
        },
        metrics=metrics.parsed(choice("metric", ())),
        has_metrics_from_settings=flags.metric is None,
        prefer=choice("prefer", "speed"),
        ranges={name: span(name, ends) for name, ends in (settings.get("range", {}) | dict(flags.range or ())).items()},
        masks={
            name: masking_number(name, n) for name, n in (settings.get("mask", {}) | dict(flags.mask or ())).items()
        },
        **_rules(flags, settings),
        **_sizes(flags, settings),
    )
    require_known("format", choice("format", "text"), FORMATS)
    return options, choice("format", "text")


def _target_options(settings: dict[str, Any], targets: Sequence[str]) -> dict[str, str]:
    """TOML reads `TARGET.KEY` as a table within the table. Those of other targets are left out."""
    found: dict[str, str] = {}
    for name, value in settings.get("target-option", {}).items():
        found |= (
            {f"{name}.{key}": str(each) for key, each in value.items()}
            if isinstance(value, dict)
            else {name: str(value)}
        )
    return {name: value for name, value in found.items() if name.partition(".")[0] in targets}


def overridden(flags: argparse.Namespace) -> Iterator[str]:
    """A warning for each name that a flag is given other values for."""
    for flag in ("pin", "shape", "dim", "set", "range", "mask", "target-option", "runtime-python"):
        pairs = getattr(flags, flag.replace("-", "_")) or ()
        for name, last in dict(pairs).items():
            if any(other == name and value != last for other, value in pairs):
                yield f"--{flag} names {name!r} more than once; the last holds, {name}={last}"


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
        "optional_names": frozenset(
            {name for key in ("shape", "pin", "set", "range", "mask") for name in settings.get(key, ())}
            - {*shapes, *pins, *dict([*(flags.set or ()), *(flags.range or ()), *(flags.mask or ())])}
        ),
    }

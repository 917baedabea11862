"""Reads `[tool.onnx-fixer]` of the nearest pyproject.toml, or `--config`, and gives the settings for one model."""

from __future__ import annotations

import json
import os
import tomllib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ..errors import UsageError
from ..options import names
from ..text import unknown_name
from . import globs

Table = dict[str, Any]

_MODELS = "models"
_EXAMPLE = '[models."ocr/*.onnx"]'
_NAMES, _SWITCH, _TEXT = ((list, str), "a list of names"), ((bool,), "true or false"), ((str,), "a text")
_NUMBERS = (list, float, int, str), "a number, or a list of one for each channel"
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
    "export": _TEXT,
    "range": ((dict,), "a table, such as { image = [0, 255] }"),
    "mask": ((dict,), "a table, such as { attention_mask = 0 }"),
    "prefer": _TEXT,
    "precision": _TEXT,
    "rename": ((dict,), 'a table, such as { "input.1" = "image" }'),
    "pixels": _NAMES,
    "mean": _NUMBERS,
    "std": _NUMBERS,
    "bgr": _SWITCH,
    "metric": ((dict, list, str), "a table, such as { cosine = 0.99 }"),
}


@dataclass(frozen=True)
class SettingsFile:
    path: Path = Path()
    common: Table = field(default_factory=dict)
    models: Mapping[str, Table] = field(default_factory=dict)
    """By glob, in the order of the file."""

    def matching(self, model: str) -> list[str]:
        return [glob for glob in self.models if globs.matches(glob, self.path.parent, Path(model))]

    def for_model(self, model: str) -> Table:
        """A later table wins. Settings that are tables merge by key, and `extend-select` adds up."""
        settings = dict(self.common)
        for glob in self.matching(model):
            for key, value in self.models[glob].items():
                earlier = settings.get(key)
                if isinstance(earlier, dict) and isinstance(value, dict):
                    settings[key] = earlier | value
                elif key == "extend-select":
                    settings[key] = names(earlier or ()) + names(value)
                else:
                    settings[key] = value
        return settings

    def near_misses(self, model: str) -> Iterator[str]:
        """A warning for each table that has the model's name, and names no file."""
        for glob in self.models.keys() - self.matching(model):
            named = self.path.parent / glob
            if named.name == Path(model).name and not os.path.lexists(named):
                folder = self.path.parent.absolute()
                yield f"{place_of(self.path, glob)} does not match {model}, as a glob starts at {folder}"


def place_of(path: Path, glob: str) -> str:
    return f"{path}, [{_MODELS}.{json.dumps(glob, ensure_ascii=False)}]"


def read(folder: Path, config: str | None = None) -> SettingsFile:
    """The file `config`, or else the nearest pyproject.toml that has any settings."""
    if config is not None:
        document = _document(Path(config))
        table = _own_table(document, Path(config))
        return _parsed(document if table is None else table, Path(config))
    for path in (parent / "pyproject.toml" for parent in (folder, *folder.parents)):
        if path.is_file() and (table := _own_table(_document(path), path)) is not None:
            return _parsed(table, path)
    return SettingsFile()


def _document(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text("utf-8-sig"))
    except (OSError, ValueError) as error:
        raise UsageError(f"cannot read the settings in {path}: {getattr(error, 'strerror', error)}") from error


def _own_table(document: dict[str, Any], path: Path) -> object:
    tools = document.get("tool")
    if isinstance(tools, dict) and "onnx_fixer" in tools:
        raise UsageError(f"{path}: the table is [tool.onnx-fixer], with a hyphen")
    table = tools.get("onnx-fixer") if isinstance(tools, dict) else None
    if table is not None and _MODELS in document:
        raise UsageError(f'{path}: beside [tool.onnx-fixer], write [tool.onnx-fixer.{_MODELS}."GLOB"]')
    return table


def _parsed(table: object, path: Path) -> SettingsFile:
    if not isinstance(table, dict):
        raise UsageError(f"{path}: [tool.onnx-fixer] must be a table")
    common = {key: value for key, value in table.items() if key != _MODELS}
    models = table.get(_MODELS, {})
    if not isinstance(models, dict) or not all(isinstance(each, dict) for each in models.values()):
        raise UsageError(f"{path}: {_MODELS!r} must hold one table for each glob, such as {_EXAMPLE}")
    return SettingsFile(
        path,
        _validated(common, path.parent, str(path)),
        {glob: _of_models(glob, each, path) for glob, each in models.items()},
    )


def _of_models(glob: str, table: Table, path: Path) -> Table:
    place = place_of(path, glob)
    if not glob.strip() or "\0" in glob:
        raise UsageError(f"{place}: that is no glob; write one such as {_EXAMPLE}")
    if glob.startswith("!"):
        raise UsageError(f"{place}: a glob cannot be negated; give those models a later table, which wins")
    if any("**" in part and part != "**" for part in Path(glob).parts):
        raise UsageError(f"{place}: ** stands for any number of folders, so it needs slashes, as in **/*.onnx")
    if _MODELS in table:
        raise UsageError(f"{place}: these tables do not nest; write the whole glob in one")
    if isinstance(table.get("onnx"), dict):
        raise UsageError(f'{path}: a glob with a dot needs quotes, as in [{_MODELS}."{glob}.onnx"]')
    return _validated(table, path.parent, place)


def _validated(table: Table, folder: Path, place: str) -> Table:
    for key, value in table.items():
        if key not in _SETTINGS:
            raise UsageError(f"{place}: {unknown_name('setting', key, [*_SETTINGS, _MODELS])}")
        if not isinstance(value, _SETTINGS[key][0]):
            raise UsageError(f"{place}: the setting {key!r} must be {_SETTINGS[key][1]}")
    settings = dict(table)
    # A path in the settings starts at their folder.
    settings["runtime-python"] = {
        name: str(folder / str(each)) for name, each in table.get("runtime-python", {}).items()
    }
    settings |= {key: str(folder / table[key]) for key in ("rest", "export") if key in table}
    settings["target-option"] = _flattened(table.get("target-option", {}))
    return settings


def _flattened(target_options: Table) -> dict[str, str]:
    """TOML reads `TARGET.KEY` as a table within the table."""
    found: dict[str, str] = {}
    for name, value in target_options.items():
        if isinstance(value, dict):
            found |= {f"{name}.{key}": str(each) for key, each in value.items()}
        else:
            found[name] = str(value)
    return found

"""Merges the flags with the settings of each model."""

from __future__ import annotations

import argparse
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .. import metrics, preprocessing
from ..errors import UsageError
from ..options import (
    CHECK_MODES,
    FORMATS,
    VERIFY_MODES,
    Options,
    check_mode,
    constant,
    default_targets,
    dimensions,
    masking_number,
    names,
    require_known,
    require_pixels,
    span,
)
from . import arguments, settings_file
from .settings_file import SettingsFile, Table


@dataclass(frozen=True)
class Chosen:
    """What the flags and the settings ask of one model."""

    options: Options
    output_format: str
    rest: str | None
    export: str | None


def read(config: str | None) -> SettingsFile:
    """A wrong value in a table for some models is an error for all, so that it does not wait for its model."""
    file = settings_file.read(Path.cwd(), config)
    for glob, table in file.models.items():
        try:
            _require_known_rules(merged(arguments.parser().parse_args([]), table).options)
        except UsageError as error:
            raise UsageError(f"{settings_file.place_of(file.path, glob)}: {error}") from error
    return file


def _require_known_rules(options: Options) -> None:
    for name in (*(options.select or ()), *options.extend_select, *options.ignore):
        # It imports onnx, which the runtimes should not wait for.
        from ..rewriter import registry

        registry.named(name)


def for_models(flags: argparse.Namespace, file: SettingsFile, models: Sequence[str]) -> list[Chosen]:
    tables = [file.for_model(model) for model in models]
    all_targets = {target for table in tables for target in _targets(flags, table)}
    chosen = [merged(flags, table, all_targets) for table in tables]
    for model, each in zip(models, chosen):
        if each.output_format != chosen[0].output_format:
            raise UsageError(
                f"{file.path}: the format is {chosen[0].output_format} for {models[0]}, and {each.output_format} "
                f"for {model}; one call prints one report, so pass --format"
            )
    return chosen


def _targets(flags: argparse.Namespace, settings: Table) -> tuple[str, ...]:
    return names(flags.target or settings.get("target") or default_targets())


def merged(flags: argparse.Namespace, settings: Table, all_targets: Collection[str] = ()) -> Chosen:
    """Flags win. A flag may be for one of `all_targets` that only other models of the call have."""

    def choice(key: str, default: Any = None) -> Any:
        flag = getattr(flags, key.replace("-", "_"), None)
        return settings.get(key, default) if flag is None else flag

    def by_target(stored: Mapping[str, str], flagged: Iterable[tuple[str, str]] | None) -> dict[str, str]:
        own = {name: value for name, value in stored.items() if name.partition(".")[0] in targets}
        of_others = set(all_targets) - set(targets)
        return own | {name: value for name, value in flagged or () if name.partition(".")[0] not in of_others}

    targets, only = _targets(flags, settings), choice("only-operators")
    require_pixels(names(choice("pixels", ())), mean=flags.mean, std=flags.std, bgr=flags.bgr)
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
        pythons=by_target(settings.get("runtime-python", {}), flags.runtime_python),
        target_options=by_target(settings.get("target-option", {}), flags.target_option),
        max_rank=choice("max-rank"),
        outputs=names(choice("outputs", ())),
        bindings={
            name: constant(name, value) for name, value in (settings.get("set", {}) | dict(flags.set or ())).items()
        },
        metrics=metrics.parsed(choice("metric", ())),
        has_metrics_from_settings=flags.metric is None,
        prefer=choice("prefer", "speed"),
        precision=choice("precision"),
        renames=settings.get("rename", {}) | dict(flags.rename or ()),
        pixels=names(choice("pixels", ())),
        preprocessing=preprocessing.parsed(choice("mean"), choice("std"), bgr=choice("bgr", False)),
        ranges={name: span(name, ends) for name, ends in (settings.get("range", {}) | dict(flags.range or ())).items()},
        masks={
            name: masking_number(name, n) for name, n in (settings.get("mask", {}) | dict(flags.mask or ())).items()
        },
        **_rules(flags, settings),
        **_sizes(flags, settings),
    )
    require_known("format", choice("format", "text"), FORMATS)
    return Chosen(options, choice("format", "text"), choice("rest") or None, choice("export"))


def overridden(flags: argparse.Namespace) -> Iterator[str]:
    """A warning for each name that a flag is given other values for."""
    for flag in ("pin", "shape", "dim", "set", "range", "mask", "rename", "target-option", "runtime-python"):
        pairs = getattr(flags, flag.replace("-", "_")) or ()
        for name, last in dict(pairs).items():
            if any(other == name and value != last for other, value in pairs):
                yield f"--{flag} names {name!r} more than once; the last holds, {name}={last}"


def _verify_mode(flags: argparse.Namespace, settings: Table) -> str:
    needs_runs = flags.inputs or flags.expect or flags.against
    mode: str = flags.verify or ("run" if needs_runs else settings.get("verify", "run"))
    require_known("verification", mode, CHECK_MODES if flags.check and flags.verify else VERIFY_MODES)
    if flags.check and not flags.verify and mode == "run":
        return check_mode(names(flags.target or settings.get("target", ())))
    return mode


def _rules(flags: argparse.Namespace, settings: Table) -> dict[str, Any]:
    """A rule that a flag asks for is used even if the settings ignore it."""
    select, added = settings.get("select") if flags.select is None else flags.select, names(flags.extend_select or ())
    asked = {*names(flags.select or ()), *added}
    ignored = tuple(name for name in names(settings.get("ignore", ())) if name not in asked)
    return {
        "select": None if select is None else names(select),
        "extend_select": (() if flags.select else names(settings.get("extend-select", ()))) + added,
        "ignore": ignored + names(flags.ignore or ()),
    }


def _sizes(flags: argparse.Namespace, settings: Table) -> dict[str, Any]:
    shapes, pins = dict(flags.shape or ()), dict(flags.pin or ())
    named = {name for key in ("shape", "pin", "set", "range", "mask", "rename") for name in settings.get(key, ())}
    pairs = (*(flags.set or ()), *(flags.range or ()), *(flags.mask or ()), *(flags.rename or ()))
    flagged = {*shapes, *pins, *dict(pairs), *names(flags.pixels or ())}
    return {
        "dims": dict(flags.dim or ()),
        "usual_dims": settings.get("dim", {}),
        "shapes": {name: dimensions(name, dims) for name, dims in (settings.get("shape", {}) | shapes).items()},
        "pins": settings.get("pin", {}) | pins,
        "optional_names": frozenset(named.union(names(settings.get("pixels", ()))) - flagged),
    }

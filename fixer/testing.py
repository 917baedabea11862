"""Helps to test rules, lowerings and targets. docs/writing-a-rule.md describes the format of the fixtures."""

from __future__ import annotations

import tomllib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from . import api
from .files import stored as storage
from .files.model_files import ModelFiles
from .files.staging import staged
from .report.result import NotMendedError, Result
from .rewriter import registry
from .runtimes.installed import Runtimes
from .runtimes.worker import RunError

__all__ = ["Case", "assert_close", "parse", "read_cases", "run_in"]

KINDS = ("repair", "unsafe", "refuse", "keep", "note")


def parse(text: str, opset: int = 18, imports: str | None = None) -> onnx.ModelProto:
    """A model from the ONNX text of a graph without its name."""
    imports = f'"": {opset}' if imports is None else imports
    return onnx.parser.parse_model(f"<ir_version: 10, opset_import: [{imports}]> main {text}")


def run_in(
    target: str, model: onnx.ModelProto | Path | str, feeds: Sequence[Mapping[str, Any]], python: str | None = None
) -> list[list[Any]]:
    """The outputs for each of `feeds`, in a child process. Raises RunError with the runtime's message."""
    with Runtimes({target: python} if python else None) as runtimes, staged() as staging:
        if isinstance(model, onnx.ModelProto):
            runs = runtimes.of(target).run(model, feeds)
        else:
            stored = storage.load(model)
            with ModelFiles(stored, staging).private(None) as path:
                runs = runtimes.of(target).run(stored.proto, feeds, path=path)
    if error := runs.load_error or next((each for each in runs.results if isinstance(each, RunError)), None):
        raise RunError(f"{error}\n{error.stderr}".strip())
    return [each for each in runs.results if isinstance(each, list)]


def assert_close(outputs: Sequence[Any], expected: Sequence[Any], tolerance: float = 1e-4) -> None:
    """The shapes and the types must be equal."""
    np.testing.assert_equal(len(outputs), len(expected), "the number of outputs")
    for got, wanted in zip(outputs, map(np.asarray, expected)):
        if wanted.dtype.kind in "OU":
            np.testing.assert_array_equal(got.astype(str), wanted.astype(str))
            continue
        np.testing.assert_equal((got.shape, str(got.dtype)), (wanted.shape, str(wanted.dtype)), "shape and type")
        if got.dtype.kind == "f":
            allowed = max(tolerance, 10 * float(np.finfo(got.dtype).eps))
            np.testing.assert_allclose(got, wanted, rtol=allowed, atol=allowed)
        else:
            np.testing.assert_array_equal(got, wanted)


@dataclass
class Case:
    """One fixture. `expect`, `feed` and `edit` are Python, so read only fixtures that you trust."""

    rule: str
    kind: str
    name: str
    model: str
    expect: str = ""
    opset: int = 18
    imports: str | None = None
    edit: str = ""
    feed: str = ""
    external: bool = False
    refused_by: str = ""
    runs_before: str = ""
    """Why the target already gives the expected values on these inputs, where it does."""
    unchecked: str = ""
    """Why a rewrite of it cannot be checked alone, where one cannot."""
    options: dict[str, Any] = field(default_factory=dict)
    names: Mapping[str, Any] = field(default_factory=dict)

    def __str__(self) -> str:
        return f"{self.rule}-{self.name}"

    @property
    def arguments(self) -> dict[str, Any]:
        """The keywords for `fixer.fix`."""
        rule = registry.named(self.rule)
        target = {} if rule.target == "spec" else {"target": rule.target}
        return target | {"extend_select": [] if rule.default else [self.rule]} | self.options

    def build(self) -> onnx.ModelProto:
        model = parse(self.model, self.opset, self.imports)
        exec(self.edit, {"model": model, "onnx": onnx})
        return model

    def write(self, model: onnx.ModelProto, path: Path) -> Path:
        for tensor in model.graph.initializer if self.external else ():
            tensor.CopyFrom(onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(tensor), tensor.name))
        onnx.save(model, path, save_as_external_data=self.external, size_threshold=0)
        return path

    def samples(self) -> Iterator[tuple[dict[str, Any], tuple[Any, ...]]]:
        """Inputs at two sizes, each with the outputs that numpy computes."""
        graph = self.build().graph
        weights = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in graph.initializer}
        for seed in (0, 1):
            random = np.random.default_rng(seed)
            names = {"np": np, "random": random, **self.names}
            fed = (info for info in graph.input if info.name not in weights)
            feeds = eval(self.feed, names) if self.feed else {info.name: _array(info, random, seed) for info in fed}
            expected = eval(self.expect, names | weights | feeds)
            yield feeds, expected if isinstance(expected, tuple) else (expected,)

    def check(self, folder: Path) -> Result:
        """Raises AssertionError unless `fix` does with the model what the fixture's kind says."""
        source, fixed = self.write(self.build(), folder / "in.onnx"), folder / "out.onnx"
        if self.kind in ("keep", "note"):
            result = api.fix(source, fixed, **self.arguments)
            _require(fixed.read_bytes() == source.read_bytes(), f"the model was changed:\n{result}")
            _require(_has(result, self.rule, "note") == (self.kind == "note"), f"the note is wrong:\n{result}")
            return result
        if self.kind in ("refuse", "unsafe"):
            result = self._refusal(source, fixed)
            _require(not fixed.exists(), "a refused model was written")
            status = "unsafe" if self.kind == "unsafe" else "refused"
            _require(_has(result, self.refused_by or self.rule, status), f"another rule refused:\n{result}")
        return result if self.kind == "refuse" else self._repaired(source, fixed)

    def _refusal(self, source: Path, fixed: Path) -> Result:
        try:
            result = api.fix(source, fixed, **self.arguments)
        except NotMendedError as error:
            return error.result
        raise AssertionError(f"the model was not refused:\n{result}")

    def _repaired(self, source: Path, fixed: Path) -> Result:
        arguments: dict[str, Any] = self.arguments | ({"unsafe": True} if self.kind == "unsafe" else {})
        result = api.fix(source, fixed, **arguments)
        _require(_has(result, self.rule, "repaired"), f"the rule did not fire:\n{result}")
        is_as_said = bool(result.verification.unchecked_rewrites) == bool(self.unchecked)
        _require(is_as_said, f"the rewrites were not checked as the fixture says:\n{result}")
        onnx.checker.check_model(fixed, full_check=True)
        feeds, expected = zip(*self.samples())
        for target in result.verification.targets:
            for outputs, wanted in zip(run_in(target.name, fixed, feeds), expected):
                assert_close(outputs, wanted)
        again = api.check(fixed, **{key: value for key, value in arguments.items() if key not in _ONLY_FOR_FIX})
        _require(not again.changed, f"a second run changes the model again:\n{again}")
        return result


_ONLY_FOR_FIX = ("annotate", "inputs", "expect", "dims", "tolerance", "pin", "range", "mask")


def read_cases(folder: Path, names: Mapping[str, Any] | None = None) -> list[Case]:
    """The fixtures of each `RULE.toml` in the folder. `names` are for their expressions, beside `np`."""
    cases = []
    for path in sorted(folder.glob("*.toml")):
        for kind, table in tomllib.loads(path.read_text("utf-8")).items():
            if kind not in KINDS:
                raise ValueError(f"{path}: {kind!r} is none of {', '.join(KINDS)}")
            cases += [Case(path.stem, kind, name, **fields, names=names or {}) for name, fields in table.items()]
    return cases


def _has(result: Result, rule: str, status: str) -> bool:
    return any((finding.rule, finding.status) == (rule, status) for finding in result.findings)


def _require(condition: bool, message: str) -> None:
    if not condition:
        raise AssertionError(message)


def _array(info: onnx.ValueInfoProto, random: np.random.Generator, seed: int) -> Any:
    tensor = info.type.tensor_type
    dynamic = [3 + 2 * seed + sum(dim.dim_param.encode()) % 2 for dim in tensor.shape.dim]
    shape = [dim.dim_value if dim.dim_value > 0 else size for dim, size in zip(tensor.shape.dim, dynamic)]
    dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type)
    if dtype.kind == "b":
        return np.asarray(random.random(shape) < 0.5 if shape else seed, dtype)
    return np.asarray(random.standard_normal(shape) if dtype.kind == "f" else random.integers(0, 3, shape), dtype)

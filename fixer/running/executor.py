"""Runs versions of a model and parts of them, and remembers what each version gave."""

from __future__ import annotations

import contextlib
import dataclasses
import math
import threading
import weakref
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from .. import limits
from ..files.model_files import ModelFiles
from ..files.protos import tensors
from ..files.stored import StoredModel
from ..graph import dtypes
from ..graph.dtypes import Array
from ..graph.region import Region
from ..runtimes.installed import Runtimes
from ..runtimes.runtime import Budget, Feeds, Runs, Runtime
from ..runtimes.worker import RunError, RunLimit
from ..sizes import algebra, samples
from .samples import Sample
from .seeding import seeded

_GUESSED_SIZE = 1024
_NODES_OF_A_LOAD = 12


@dataclass(frozen=True, eq=False)
class Version:
    """The model at one point of its way."""

    stored: StoredModel
    proto: onnx.ModelProto | None
    """None for the original."""
    repairs: int = 0
    parts: tuple[Version, Version] | None = None
    """The front and the rest, which run one after the other. `proto` is then the model that they are cut from."""

    @cached_property
    def skeleton(self) -> onnx.ModelProto:
        """The model without its large weights."""
        return self.stored.skeleton(None) if self.proto is None else self.proto

    @cached_property
    def with_seeds(self) -> onnx.ModelProto:
        return seeded(self.stored.skeleton(self.proto))


@dataclass
class _Record:
    """What one version gave in one runtime."""

    load_error: RunError | None = None
    is_loaded: bool = False
    printed: str = ""
    results: dict[Sample, list[Any] | RunError] = field(default_factory=dict)
    seconds: dict[Sample, float] = field(default_factory=dict)

    def results_on(self, chosen: Sequence[Sample]) -> list[list[Any] | RunError]:
        """They end early where a run went past a limit, or the runtime did not load the model again."""
        found: list[list[Any] | RunError] = []
        for sample in chosen:
            if sample not in self.results or (found and isinstance(found[-1], RunLimit)):
                break
            found.append(self.results[sample])
        return found


class Executor:
    def __init__(
        self, stored: StoredModel, files: ModelFiles, runtimes: Runtimes, progress: Callable[[str], None]
    ) -> None:
        self.stored, self.files, self.runtimes, self.progress = stored, files, runtimes, progress
        self.budget = Budget.for_size(stored.size)
        self.preloading: threading.Thread | None = None
        """Loads the original in the second process of the baseline's runtime."""
        self.nodes_loaded: Counter[Runtime] = Counter()
        """In all loads so far, each of which counts for some nodes more."""
        self._records: weakref.WeakKeyDictionary[Version, dict[tuple[Runtime, bool], _Record]]
        self._records = weakref.WeakKeyDictionary()
        self._memories: weakref.WeakKeyDictionary[Version, dict[Any, Any]] = weakref.WeakKeyDictionary()

    def array(self, tensor: onnx.TensorProto) -> Array:
        return onnx.numpy_helper.to_array(self.stored.filled(tensor))

    def file(self, version: Version, *, seeds: bool) -> Path:
        return self.files.runnable(version.with_seeds if seeds else version.proto)

    def run_samples(
        self,
        runtime: Runtime,
        version: Version,
        chosen: Sequence[Sample],
        *,
        seeds: bool,
        optimize: bool = False,
        process: Runtime | None = None,
        seconds: float | None = None,
    ) -> Runs:
        """No sample is run twice. `process` is another child of the same runtime, and `seconds` bounds each run."""
        record = self._records.setdefault(version, {}).setdefault((runtime, optimize), _Record())
        known = record.results_on(chosen)
        is_over = record.load_error is not None or any(isinstance(result, RunLimit) for result in known)
        missing = [sample for sample in chosen if sample not in record.results]
        if not is_over and (missing or not record.is_loaded):
            self.progress(f"running in {runtime.name}")
            feeds = [sample.feeds for sample in missing]
            timed = [index for index, sample in enumerate(missing) if sample.must_run]
            budget = dataclasses.replace(self.budget, run_seconds=seconds)
            runs = self.run_feeds(
                process or runtime, version, feeds, seeds=seeds, optimize=optimize, timed_turns=timed, budget=budget
            )
            record.seconds.update({missing[index]: taken for index, taken in runs.seconds.items()})
            record.load_error, record.is_loaded, record.printed = runs.load_error, True, runs.printed
            record.results.update(zip(missing, runs.results))
        return Runs(runtime, record.load_error, record.results_on(chosen), record.printed)

    def memory(self, version: Version) -> dict[Any, Any]:
        """For what else is found out about a version."""
        return self._memories.setdefault(version, {})

    def seconds(self, runtime: Runtime, version: Version, *, optimize: bool = False) -> Mapping[Sample, float]:
        """How long the runs took that were made so far, on the samples that must run."""
        return self._records.get(version, {}).get((runtime, optimize), _Record()).seconds

    def run_feeds(
        self,
        runtime: Runtime,
        version: Version,
        feeds: Sequence[Feeds],
        *,
        seeds: bool,
        in_exact_form: bool = False,
        **request: Any,
    ) -> Runs:
        """With `seeds`, the random operators of every version draw the same numbers in every run."""
        if version.parts is not None:
            return self._run_in_a_row(
                runtime, *version.parts, feeds, seeds=seeds, in_exact_form=in_exact_form, **request
            )
        model = version.with_seeds if seeds else version.skeleton
        feeds, request = _read_by(model, feeds), {"budget": self.budget, **request}
        if (exact := _exact_form_to_run(runtime, model, request, in_exact_form)) is not None:
            return self._run_copy(runtime, exact, feeds, reload=seeds, **request)
        self.nodes_loaded[runtime] += _NODES_OF_A_LOAD + len(model.graph.node)
        if runtime.target.only_reads:
            return runtime.run(model, feeds, path=self.file(version, seeds=seeds), reload=seeds, **request)
        with self.files.private(version.with_seeds if seeds else version.proto) as path:
            return runtime.run(model, feeds, path=path, reload=seeds, **request)

    def _run_in_a_row(
        self, runtime: Runtime, front: Version, rest: Version, feeds: Sequence[Feeds], **request: Any
    ) -> Runs:
        """The front runs in `runtime`, and the rest on the CPU."""
        first = self.run_feeds(runtime, front, feeds, **request)
        crossed = {
            index: {**feeds[index], **handed_on(front.skeleton, outputs)}
            for index, outputs in enumerate(first.results)
            if isinstance(outputs, list)
        }
        second = self.run_feeds(self.runtimes.evaluators[0], rest, list(crossed.values()), **request)
        results = dict(enumerate(first.results)) | dict.fromkeys(crossed, second.load_error or RunError("no result"))
        results |= dict(zip(crossed, second.results))
        seconds = {
            index: first.seconds[index] + second.seconds[place]
            for place, index in enumerate(crossed)
            if index in first.seconds and place in second.seconds
        }
        return Runs(runtime, first.load_error, list(results.values()), first.printed, seconds)

    def run_model(
        self,
        runtime: Runtime,
        model: onnx.ModelProto,
        feeds: Sequence[Feeds],
        *,
        in_exact_form: bool = False,
        **request: Any,
    ) -> Runs:
        """Run a model that is made of this one's parts. Feeds that it does not read are left out."""
        exact = _exact_form_to_run(runtime, model, request, in_exact_form)
        return self._run_copy(runtime, exact or model, _read_by(model, feeds), is_part=True, **request)

    def _run_copy(self, runtime: Runtime, model: onnx.ModelProto, feeds: Sequence[Feeds], **request: Any) -> Runs:
        self.nodes_loaded[runtime] += _NODES_OF_A_LOAD + len(model.graph.node)
        is_light = not any(map(self.stored.is_elsewhere, tensors(model)))
        written = self.files.scratch if runtime.target.only_reads else self.files.private
        with contextlib.nullcontext() if is_light else written(model) as path:
            return runtime.run(model, feeds, path=path, **{"budget": self.budget, **request})

    def run_region(self, runtime: Runtime, region: Region, feeds: Sequence[Feeds], **request: Any) -> Runs:
        return self.run_model(runtime, region.model(), feeds, **request)

    def evaluate(self, region: Region, feeds: Sequence[Feeds]) -> list[Any]:
        """What a valid region gives on each of `feeds`, in the first runtime that runs it. None where it does not."""
        for runtime in self.runtimes.evaluators if feeds else ():
            if (runs := self.run_region(runtime, region, feeds)).ran:
                return [runs.outputs(index) for index in range(len(feeds))]
        return [None] * len(feeds)

    def inner_values(self, region: Region, names: Sequence[str], feeds: Feeds) -> dict[str, Any] | None:
        part = region.part(names)
        found = self.evaluate(part, [feeds])[0] if names else []
        return None if found is None else dict(zip(part.outputs, found))


def handed_on(front: onnx.ModelProto, outputs: Sequence[Any]) -> dict[str, Any]:
    """By name, in the declared types and shapes, which a device's interface may lose."""
    passed = {}
    for info, array in zip(front.graph.output, outputs):
        tensor = info.type.tensor_type
        shape = [dim.dim_value for dim in tensor.shape.dim]
        if isinstance(array, np.ndarray) and tensor.elem_type and array.dtype != object:
            array = dtypes.converted(array, tensor.elem_type)
            array = array.reshape(shape) if tensor.HasField("shape") and math.prod(shape) == array.size > 0 else array
        passed[info.name] = array
    return passed


def _read_by(model: onnx.ModelProto, feeds: Sequence[Feeds]) -> list[Feeds]:
    names = {info.name for info in model.graph.input}
    return [{name: array for name, array in each.items() if name in names} for each in feeds]


def in_parts(region: Region, names: Sequence[str], sizes: samples.Sizes) -> Iterator[list[str]]:
    """The names in groups whose values together fit in memory."""
    part: list[str] = []
    part_bytes = 0
    for name in names:
        fact = region.fact(name)
        dims = [algebra.evaluate(dim, sizes) or _GUESSED_SIZE for dim in fact.shape or ()]
        size = (_GUESSED_SIZE**2 if fact.shape is None else math.prod(dims)) * dtypes.to_numpy(fact.dtype or 1).itemsize
        if part and part_bytes + size > limits.PROBED_BYTES:
            yield part
            part, part_bytes = [], 0
        part.append(name)
        part_bytes += size
    if part:
        yield part


def _exact_form_to_run(
    runtime: Runtime, model: onnx.ModelProto, request: Mapping[str, Any], in_exact_form: bool
) -> onnx.ModelProto | None:
    """With the optimizer on, a model is run as its users run it, unless `in_exact_form`."""
    return runtime.form_to_run(model, exact=in_exact_form or not request.get("optimize"))

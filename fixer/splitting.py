"""`--rest`: the largest front part that meets the demands goes to OUT, and the rest to another file."""

from __future__ import annotations

import contextlib
import dataclasses
import os
from collections.abc import Iterable
from pathlib import Path

import onnx

from . import limits, pipeline
from .errors import UsageError
from .files import stored as storage
from .files.staging import staged
from .graph.build import build
from .graph.facts import RANDOM
from .options import Options, file_to_write
from .pipeline import Job
from .report.result import Result
from .results import Comparison, Finding
from .rewriter.mend import Outcome, Rewriter
from .runtimes.installed import Runtimes
from .runtimes.runtime import Feeds
from .signature.parts import Parts
from .text import counted
from .verify import arrays, compare, sampling, tolerances
from .verify.compare import ANY
from .verify.inputs import NoInput
from .verify.log import Log


def run(job: Job, rest: str | os.PathLike[str] | None, runtimes: Runtimes) -> Result:
    """Without `rest`, this is the pipeline."""
    if rest is None:
        return pipeline.run(job, runtimes)
    path = file_to_write(rest)
    if job.destination is None or job.destination.resolve() == path.resolve():
        raise UsageError("the rest needs a file of its own, beside one for the front")
    if job.options.verify != "run":
        raise UsageError("the two parts are verified by a run, which static verification does not make")
    return _Split(job, path, runtimes).run()


class _Split:
    def __init__(self, job: Job, path: Path, runtimes: Runtimes) -> None:
        self._job, self._path, self._runtimes = job, path, runtimes
        options = job.options
        self._plain = Options(
            unsafe=options.unsafe, dims=options.dims, tolerance=options.tolerance, metrics=options.metrics
        )
        self._demands = dataclasses.replace(
            options, shapes={}, pins={}, bindings={}, outputs=(), metrics=(), is_front=True
        )

    def _tried(self, source: storage.Source, options: Options, **more: object) -> Result:
        """Nothing is written or told."""
        return pipeline.run(Job(source, options, progress=self._job.progress, **more), self._runtimes)  # type: ignore[arg-type]

    def run(self) -> Result:
        job = self._job
        without_demands = dataclasses.replace(
            job.options,
            targets=self._plain.targets,
            pythons={},
            target_options={},
            opset=None,
            without=(),
            only_operators=None,
            max_rank=None,
        )
        whole = self._tried(job.source, without_demands, inputs=job.inputs, expect=job.expect)
        if not whole.ok:
            return self._told(whole)
        parts, blockers = Parts(whole.model, self._inferred(whole.model).model), dict[str, Finding]()
        for _ in range(limits.SPLITS):
            crossing = parts.crossing(blockers)
            front = self._tried(whole.model, dataclasses.replace(self._demands, outputs=crossing))
            fresh = {finding.node: finding for finding in front.findings if finding.remains and finding.node in parts}
            if front.ok or fresh.keys() <= blockers.keys() or not parts.crossing(blockers | fresh):
                break
            blockers |= fresh
        front = dataclasses.replace(front, source=whole.source, findings=(*whole.findings, *front.findings))
        return (
            self._joined(whole, front, parts.rest(crossing, front.model), blockers.values())
            if front.ok
            else self._told(front)
        )

    def _inferred(self, model: onnx.ModelProto) -> Outcome:
        stored, options = storage.load(model), Options(("spec",), verify="static")
        with pipeline.bounded_work():
            return Rewriter(build(stored.proto, stored.filled), options, self._runtimes).mend([])

    def _in_a_row(self, whole: onnx.ModelProto, front: onnx.ModelProto, rest: onnx.ModelProto) -> Log:
        """Hold the two against the model that they are cut from, which was verified against the original."""
        outcome, runtime, log = self._inferred(whole), self._runtimes.evaluators[0], Log()
        names = frozenset(info.name for info in (*whole.graph.input, *whole.graph.output))
        samples = arrays.given_samples(outcome, self._job.inputs, (), names | self._job.options.bindings.keys())
        with contextlib.suppress(NoInput):
            samples += sampling.usual(outcome, self._plain)
        feeds = [sample.feeds for sample in samples]
        wanted, crossed = runtime.run(whole, feeds), runtime.run(front, [_read_by(front, each) for each in feeds])
        usual = tolerances.between_runs(outcome.model, same_kernels=False, in_float32=True)
        for index, sample in enumerate(samples):
            if (expected := wanted.outputs(index)) is None:
                continue
            passed = dict(zip((info.name for info in front.graph.output), crossed.outputs(index) or ()))
            got = runtime.run(rest, [_read_by(rest, sample.feeds | passed)]).outputs(0)
            certain = [
                ANY if port.value.fact.marks & RANDOM else a for port, a in zip(outcome.model.main.outputs, expected)
            ]
            found = compare.outputs(got or (), certain, tolerances.chosen(self._plain, usual).in_any_type)
            matches, sizes = (
                got is not None and not compare.first_mismatch(found),
                {str(s): n for s, n in sample.sizes.items()},
            )
            log.comparisons.append(
                Comparison("the two parts in a row", "the whole", sizes, compare.largest(found), matches)
            )
        if not log.comparisons or not all(comparison.matches for comparison in log.comparisons):
            log.refuse(
                "mismatch",
                "the two parts in a row do not give what the whole gives",
                "pass --inputs, or cut it with --outputs",
            )
        return log

    def _joined(self, whole: Result, front: Result, rest: onnx.ModelProto, blockers: Iterable[Finding]) -> Result:
        """Verify the two in a row, and write both."""
        job, checked = self._job, self._tried(rest, self._plain)
        if checked.ok:
            rest = checked.model
            log = self._in_a_row(whole.model, front.model, rest)
            checked = dataclasses.replace(checked, findings=tuple(log.findings), verification=log.closed("run"))
        if not checked.ok:
            return self._told(dataclasses.replace(checked, source=whole.source))
        causes = ", ".join(dict.fromkeys(finding.operator for finding in blockers))
        inputs = ", ".join(repr(info.name) for info in rest.graph.input)
        message = (
            f"nothing replaces {causes}"
            if causes
            else "the whole model meets the demands, so the rest only passes its outputs on"
        )
        action = f"{self._path} gets {counted(len(rest.graph.node), 'node')}, and takes {inputs}"
        both = front.verification.comparisons + checked.verification.comparisons
        result = dataclasses.replace(
            front,
            destination=job.destination,
            findings=(*front.findings, Finding("rest", "repaired" if causes else "note", message, action)),
            verification=dataclasses.replace(front.verification, comparisons=both),
        )
        with (
            staged(storage.load(front.model), job.destination) as first,
            staged(storage.load(rest), self._path) as second,
        ):
            ready = [stage.prepare(None) for stage in (second, first)]
            hashes = whole._hashes()[0], storage.sha256(ready[1].pieces)
            result = self._told(dataclasses.replace(result, _hashes=lambda: hashes))
            for each in ready:
                each.publish()
        return result

    def _told(self, result: Result) -> Result:
        self._job.before_saving(result)
        return result


def _read_by(model: onnx.ModelProto, feeds: Feeds) -> Feeds:
    return {info.name: feeds[info.name] for info in model.graph.input if info.name in feeds}

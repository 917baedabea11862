"""`--export`: the target writes its own file of the result, and that file is then judged as the result was."""

from __future__ import annotations

import dataclasses
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import onnx

from ..errors import UsageError
from ..files.staging import Staging
from ..judge import policy
from ..judge.claims import IS_EXPORTED
from ..judge.evidence import Evidence, Seen
from ..legalize import emulation
from ..legalize.verdicts import refusal_by
from ..options import Options
from ..running.candidate import Candidate
from ..runtimes import targets
from ..runtimes.runtime import Feeds, Runs, Runtime
from ..text import counted
from ..verify.target_runs import TargetRun
from .contracts import Done, Phase, Skipped, State
from .work import Export, Work

_RULE = "export"
_ADVICE = "do not deploy a conversion of this model without comparing it yourself"


def offer(file: Path, options: Options) -> tuple[str, Sequence[Path]]:
    """The target and its files. Raises unless exactly one target has such a file."""
    if not file.name:
        raise UsageError("--export needs the name of the file to write")
    offered = {name: files for name in options.runtime_targets if (files := targets.named(name).exported_files(file))}
    if not offered:
        able = (name for name in sorted(targets.entries()) if targets.named(name).exported_files(file))
        raise UsageError(
            f"--export writes a runtime's own file, and the target {' and '.join(options.targets)} has none; "
            f"pass one --target of {', '.join(able)}"
        )
    if len(offered) > 1:
        raise UsageError(
            f"--export writes one runtime's file, and {' and '.join(offered)} each have one; run fix once for each"
        )
    ((target, files),) = offered.items()
    if files[0] != file:
        raise UsageError(f"{target} writes {files[0].suffix} files, so pass --export {files[0]}")
    if options.verify != "run":
        raise UsageError("the exported file is verified by a run, which static verification does not make")
    return target, files


def claimed(staging: Staging, file: Path, options: Options) -> Export:
    """Raises unless all of the files may be written."""
    target, files = offer(file, options)
    for each in files:
        staging.claim(each)
    # The runtimes take a path only as UTF-8, which the user's may not be.
    folder = Path(staging.cleanup.enter_context(tempfile.TemporaryDirectory(prefix="fix-", ignore_cleanup_errors=True)))
    written = targets.named(target).exported_files(folder / f"model{file.suffix}")
    return Export(target, dict(zip(written, files)))


class _FromTheFile(Runtime):
    """Its runner writes the file on the first load, and runs the whole model from there."""

    def __init__(self, host: Runtime, file: Path) -> None:
        super().__init__(host.target, host.python, host.worker, host.deadline)
        self.options, self._host, self._file = host.options, host, file

    def run(self, model: onnx.ModelProto, feeds: Sequence[Feeds] = (), **request: Any) -> Runs:
        self._host.forget_model()
        if not request.get("is_part"):
            request["export"] = str(self._file)
        return super().run(model, feeds, **request)


def export(work: Work, candidate: Candidate) -> Done | Skipped:
    if work.export is None:
        return Skipped()
    work.job.progress("exporting")
    runtime = _FromTheFile(candidate.runtimes.of(work.export.target), next(iter(work.export.files)))
    if candidate.is_random:
        # The runs give random operators a seed, which must not get into the file.
        usual = [sample.feeds for sample in candidate.samples if sample.is_usual]
        candidate.executor.run_feeds(
            runtime, candidate.for_the_target, usual, seeds=False, optimize=True, load_only=True
        )
    run = emulation.result_in(candidate, runtime, load_only=False)
    # The report has the result's own excuses already. The file may need one more, which --strict does not allow.
    used = (each for match in run.matches for each in match.evidence()) if candidate.options.strict else ()
    not_allowed = [each for each in used if policy.refuses([each], strict=True)]
    return Done(candidate, [*_evidence(work.export, run), *not_allowed])


def _evidence(export: Export, run: TargetRun) -> Iterator[Evidence]:
    runtime, (written, destination) = run.runtime, next(iter(export.files.items()))
    if run.failure is not None and run.failure.refuses:
        refusal = refusal_by(runtime, run.failure, _ADVICE, None)
        yield dataclasses.replace(refusal, rule=_RULE, text=f"from the exported file, {refusal.text}")
        return
    found = {path.name for path in written.parent.iterdir()}
    if found != {path.name for path in export.files}:
        text = f"{runtime} wrote {', '.join(sorted(found)) or 'nothing'}, and not the files that its target names"
        yield Evidence(IS_EXPORTED, Seen.FAULT, text, _RULE, _ADVICE)
    elif not runtime.target.runs_whole_models(runtime):
        text = f"{destination} was built by {runtime}, and not run"
        yield Evidence(IS_EXPORTED, Seen.ONLY_BUILDS, text, advice="run it where there is the hardware")
    elif run.samples_run or run.extent:
        tried = runtime.target.how_it_was_tried(runtime)
        extent = run.extent or f"on {counted(run.samples_run, 'input')}"
        subject = f"the build of {destination}" if runtime.target.is_emulated(runtime) else destination
        yield Evidence(IS_EXPORTED, Seen.RAN, f"{subject} runs in {runtime} {extent}" + (tried and f", {tried}"))
        yield Evidence(IS_EXPORTED, Seen.HOLDS)


def stage(export: Export, staging: Staging) -> None:
    for written, destination in export.files.items():
        staging.add_content(destination, written.read_bytes())


EXPORT = Phase("export", export, State.FITS_TARGETS, State.EXPORTED)

"""`--rename` and `--pixels` come before all else, so that every later check is made on the interface that is written.

The model with that interface then stands for the original, and is held against the real one here.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import onnx

from ..graph.commit import commit
from ..graph.facts import RANDOM
from ..judge import lineage, wording
from ..judge.claims import IS_VALID, MATCHES_ORIGINAL
from ..judge.compare import Compared, Expected, compare
from ..judge.elements import ANY
from ..judge.evidence import Evidence, Seen
from ..judge.matching import comparison
from ..judge.tolerance import Distance, Standard, Tolerance
from ..options import Options
from ..rewriter.mend import Rewriter
from ..rewriter.rule import BaseRule
from ..running.candidate import Candidate
from ..running.executor import Version
from ..runtimes.runtime import Feeds
from . import pixels
from .cutting import keep_only
from .pixels import Front
from .renaming import Renaming
from .shared_sizes import array_for

_SAMPLES = 2
_TERMS = Standard(Distance.OTHER_KERNELS)


class _Rename(BaseRule):
    name = "rename"


class _Pixels(BaseRule):
    name = "pixels"


@dataclass(frozen=True)
class Adapted:
    options: Options
    """With the new names, and the new layout."""
    proto: onnx.ModelProto | None = None
    """None where nothing was changed."""
    fronts: Sequence[Front] = ()
    former_names: Mapping[str, str] = field(default_factory=dict)
    notes: tuple[Evidence, ...] = ()

    def as_before(self, feeds: Feeds) -> Feeds:
        own = {**feeds, **{front.name: front.as_before(feeds[front.name]) for front in self.fronts}}
        return {self.former_names.get(name, name): array for name, array in own.items()}


def adapted(rewriter: Rewriter, options: Options) -> Adapted:
    """Raises UsageError."""
    model, former_names, notes = rewriter.model, dict[str, str](), list[Evidence]()
    if options.renames:
        renaming = Renaming(model, options)
        options = renaming.translated(options)
        for problem in renaming.problems():
            rewriter.ledger.apply(_Rename(), problem, None)
        pixels.rename_records(model, renaming.of_values)
        former_names = {new: old for old, new in renaming.of_values.items()}
        for old, new in renaming.done.items():
            text = f"the model has {new!r} already, and no {old!r}"
            notes.append(Evidence(IS_VALID, Seen.REMARK, text, "rename", "that name is left as it is"))
    if known := next(filter(None, (pixels.recorded(model, name) for name in options.pixels)), None):
        options = options if options.preprocessing.is_stated else dataclasses.replace(options, preprocessing=known)
    fronts = list(pixels.fronts(model, options))
    for front in fronts:
        rewriter.ledger.apply(_Pixels(), front.problem(), None)
    proto = commit(model) if rewriter.ledger.repaired else None
    return Adapted(pixels.in_the_new_layout(options, fronts), proto, fronts, former_names, tuple(notes))


def verify(candidate: Candidate, adapted: Adapted) -> Iterator[Evidence]:
    """The preprocessing against numpy's, and the whole against the original on the inputs that it took."""
    samples = [sample for sample in candidate.samples if sample.is_usual][:_SAMPLES]
    region, executor = candidate.region, candidate.executor
    for front in (front for front in adapted.fronts if pixels.inner_name(front.name) in region.facts):
        name = pixels.inner_name(front.name)
        for sample, got in zip(samples, executor.evaluate(region.part([name]), [each.feeds for each in samples])):
            tolerance = Tolerance.of([front.dtype], same_runtime=True)
            expected = Expected(name, front.as_before(sample.feeds[front.name]), tolerance)
            yield from _evidence("the preprocessing", "numpy", compare(sample, got or (), [expected]))
    if not all(f.name in s.feeds for f in adapted.fronts for s in samples):
        return
    if (former := _as_it_was(candidate, adapted)) is None:
        return
    runtime, lineages = candidate.own_runs.runtime, lineage.of_result(candidate)
    ours = candidate.runs(runtime, candidate.original, samples)
    theirs = candidate.run_feeds(runtime, former, [adapted.as_before(s.feeds) for s in samples])
    for index, sample in enumerate(samples):
        if (wanted := theirs.outputs(index)) is not None:
            expected_outputs = [
                Expected(
                    value.name, ANY if value.fact.marks & RANDOM else array, _TERMS.tolerance(lineages[value.name])
                )
                for value, array in zip(candidate.outputs, wanted)
            ]
            compared = compare(sample, ours.outputs(index) or (), expected_outputs)
            yield from _evidence("the new interface", f"the old one in {runtime.name}", compared)


def _as_it_was(candidate: Candidate, adapted: Adapted) -> Version | None:
    """The original under its old names, with `--set` and `--outputs` applied. None where those need the new model."""
    stored, options = candidate.executor.stored, candidate.options
    if not options.bindings and not options.outputs:
        return Version(stored, None)
    model = stored.skeleton(None)
    graph, former = model.graph, adapted.former_names
    bindings = {former.get(name, name): value for name, value in options.bindings.items()}
    for info in (info for info in graph.input if info.name in bindings):
        if not all(dim.dim_value > 0 for dim in info.type.tensor_type.shape.dim):
            return None
        graph.initializer.append(onnx.numpy_helper.from_array(array_for(info, bindings[info.name]), info.name))
    if outputs := tuple(former.get(name, name) for name in options.outputs):
        if not {name for node in graph.node for name in node.output}.issuperset(outputs):
            return None
        keep_only(graph, outputs)
    model.ir_version = max(model.ir_version, 4)
    return Version(stored, model)


def _evidence(subject: str, baseline: str, compared: Compared) -> Iterator[Evidence]:
    yield Evidence(
        MATCHES_ORIGINAL, Seen.RECORDED, detail=comparison(subject, baseline, compared, not compared.is_refused)
    )
    if compared.is_refused and compared.mismatch is not None:
        message = wording.of_difference(subject, baseline, compared.sample, compared.output, compared.mismatch)
        yield Evidence(MATCHES_ORIGINAL, compared.seen, message, "mismatch", "report it, and leave the flag out")

"""Chooses the inputs that the whole model is run on."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Iterator, Sequence

from ..inference import arithmetic
from ..inference.operators import Trait, has_trait
from ..judge import reach
from ..judge.claims import RUNS
from ..judge.elements import shows_something
from ..judge.evidence import Evidence, Seen
from ..judge.inputs import caches, signals
from ..judge.inputs.ports import NoInput
from ..judge.inputs.whole import LARGE_INPUT, LARGE_SCALES, ModelInputs
from ..running.candidate import Candidate
from ..running.patience import within_the_limit
from ..running.samples import Edge, Sample
from ..running.side_by_side import run_ahead
from ..sizes.samples import Sizes

_SMALL_MODEL = 1 << 26
_OPERATIONS_OF_A_HEAVY_RUN = 5e9
_OPERATIONS_OF_EXTRAS, _SAMPLES_FOR_TIES = 2e10, 24
_BRANCHES_RETRIED = 4
_ROUNDED = 1.001
# An unusual number may ask for a size or a loop without end. The model is then taken to fail on it.
_SECONDS_FOR_ANY_RUN, _TIMES_THE_USUAL_RUN = 5.0, 20


def choose(candidate: Candidate, given: Sequence[Sample], *, has_reference: bool) -> tuple[Candidate, list[Evidence]]:
    """The candidate with its samples: the user's, and generated ones on which the model shows something."""
    inputs, may_run = ModelInputs(candidate.outcome, candidate.options, given), candidate.options.verify == "run"
    evidence = list(_against_the_ranges(candidate, inputs, given))
    try:
        made = inputs.usual()
    except NoInput as reason:
        made = []
        if may_run and not given:
            evidence.append(
                Evidence(RUNS, Seen.NOT_RUN, f"no usable input could be generated: {reason}; pass --inputs")
            )
    if candidate.options.precision and made[1:] and is_heavy(candidate, made[0]):
        # A conversion runs each sample three times, and rounding does not depend on a batch's size.
        made = [sample for sample in made if sample is made[0] or sample.input_bytes <= made[0].input_bytes]
    candidate = candidate.with_samples([*given, *made])
    if not may_run:
        return (candidate.with_samples([*made, *inputs.at_edges(made[0])]) if made else candidate), evidence
    run_ahead(candidate)
    runs = candidate.own_runs
    if not candidate.samples or runs.is_over_limit:
        return candidate, evidence
    useful = _useful(candidate)
    if made and not runs.load_error and len(useful) < min(2, len(made)) and not (given and useful):
        candidate = _with_better_samples(candidate, useful, inputs.fallbacks(made[0]))
    candidate = _with_unusual_samples(candidate, inputs, has_reference=has_reference)
    if made and not runs.load_error and _other_targets(candidate):
        candidate = _with_roomy_samples(candidate, inputs, made)
    if candidate.options.precision and made and not given:
        candidate = _with_samples_for_rounding(candidate, inputs, made)
    if candidate.options.precision:
        candidate = _with_real_caches(candidate)
    return candidate, evidence


def _against_the_ranges(candidate: Candidate, inputs: ModelInputs, given: Sequence[Sample]) -> Iterator[Evidence]:
    """Where a `--range` cannot be the whole truth."""
    for port in (port for port in inputs.ports if port.name in candidate.options.ranges):
        low, high = candidate.options.ranges[port.name]
        spans = [reach.span(sample, port.name) for sample in given]
        if any(span.low < min(low, 0) * _ROUNDED or span.high > max(high, 0) * _ROUNDED for span in spans):
            yield Evidence(RUNS, Seen.REMARK, f"the given {port.name!r} lies outside its range of {low:g} to {high:g}")
        has_fixed_tables = all(isinstance(rows, int) for role, _ in port.uses.tables for rows in role.bounds)
        span = port.span({}) if port.is_integer and has_fixed_tables else None
        if span and (span.low > low or span.high < high):
            text = f"of its range, {port.name!r} takes only {span.low:g} to {span.high:g}"
            yield Evidence(RUNS, Seen.REMARK, text)


def _useful(candidate: Candidate) -> list[Sample]:
    runs = candidate.own_runs
    return [sample for index, sample in enumerate(candidate.samples) if shows_something(runs.outputs(index))]


def _with_better_samples(candidate: Candidate, useful: Sequence[Sample], others: Iterable[Sample]) -> Candidate:
    runs, covered = candidate.own_runs, [sample.sizes for sample in useful if sample.sizes]
    others = [sample for sample in others if sample.sizes not in covered]
    tried = candidate.run_feeds(runs.runtime, candidate.result, [sample.feeds for sample in others])
    better = [sample for index, sample in enumerate(others) if shows_something(tried.outputs(index))]
    if not better and not runs.ran:
        better = [sample for index, sample in enumerate(others) if tried.outputs(index) is not None]
    distinct: dict[object, Sample] = {}
    for sample in better:
        distinct.setdefault(tuple(sample.sizes.items()) or sample, sample)
    # Those that fail stay: a baseline may take them, and they show that the model works at some sizes only.
    first = [*(sample for sample in candidate.samples if sample.given), *useful, *list(distinct.values())[:2]]
    candidate = candidate.with_samples(list(dict.fromkeys([*first, *candidate.samples])))
    run_ahead(candidate)
    return candidate


def _with_unusual_samples(candidate: Candidate, inputs: ModelInputs, *, has_reference: bool) -> Candidate:
    runs = candidate.own_runs
    ran = [sample for index, sample in enumerate(candidate.samples) if runs.outputs(index) is not None]
    usable = [sample for sample in (*_useful(candidate), *ran, *candidate.samples) if sample.is_usual]
    base = next((sample for sample in usable if not sample.given and sample in (ran or usable)), usable[0])
    # Where even the smallest sizes are dear, other values are tried at those.
    smallest = (sample for sample in ran if sample.edge is Edge.SIZE and not base.given)
    base = next((sample for sample in smallest if is_heavy(candidate, sample)), base)
    unusual = list(_unusual(candidate, inputs, base, has_reference=has_reference))
    if not unusual or runs.load_error:
        return candidate.with_samples([*candidate.samples, *unusual])
    seconds = candidate.executor.seconds(runs.runtime, candidate.result).get(base, 0.0)
    limit = _SECONDS_FOR_ANY_RUN + _TIMES_THE_USUAL_RUN * seconds
    kept = _within_the_limit(candidate, unusual, limit)
    return candidate.with_samples([*candidate.samples, *kept, *_at_other_sizes(candidate, inputs, kept, limit)])


def _other_targets(candidate: Candidate) -> list[str]:
    """Than the baseline's runtime."""
    runtimes = candidate.runtimes
    return [name for name in candidate.options.runtime_targets if runtimes.of(name) is not runtimes.baseline]


def _with_roomy_samples(candidate: Candidate, inputs: ModelInputs, usual: Sequence[Sample]) -> Candidate:
    """A runtime has other kernels for larger tensors."""

    def is_affordable(sizes: Sizes) -> bool:
        return arithmetic.count(candidate.model.main, sizes).operations <= _OPERATIONS_OF_EXTRAS

    roomy = list(inputs.roomy(usual, is_affordable))
    runs = candidate.runs(candidate.own_runs.runtime, samples=roomy, seconds=_SECONDS_FOR_ANY_RUN)
    shown = [sample for index, sample in enumerate(roomy) if shows_something(runs.outputs(index))]
    return candidate.with_samples([*candidate.samples, *shown])


def _unusual(candidate: Candidate, inputs: ModelInputs, base: Sample, *, has_reference: bool) -> Iterator[Sample]:
    """They are worth their runs only where something is compared."""
    options, outcome, others = candidate.options, candidate.outcome, _other_targets(candidate)
    is_half = candidate.has_float16 or options.precision is not None
    is_small = candidate.executor.stored.size <= _SMALL_MODEL and base.input_bytes <= LARGE_INPUT
    # Each rewrite is tried alone on such numbers, which is enough where a run of the whole is dear.
    is_rewritten = is_small and bool(outcome.repairs or options.has_demands)
    if not (others or has_reference or is_half or is_rewritten or (options.metrics and options.has_named_targets)):
        return
    switched = list(inputs.switched(base))
    yield from switched
    is_dear = is_heavy(candidate, base)
    in_float16 = [candidate.runtimes.of(name).target.computes_in_float16 for name in others]
    is_for_a_device = options.precision is not None or (bool(others) and all(in_float16))
    varied = list(inputs.varied(base, is_thorough=is_small and not is_dear, is_for_a_device=is_for_a_device))
    if is_dear and is_for_a_device and not options.strict:
        # A device promises nothing on these, and the needs line then ends at what was run.
        varied = [sample for sample in varied if sample.values not in LARGE_SCALES]
    yield from varied
    if options.precision:
        yield from (end for each in varied if each.values in LARGE_SCALES for end in inputs.at_the_ends(each))
        yield from inputs.in_other_branches(
            switched[:_BRANCHES_RETRIED], [each for each in varied if not each.large_inputs]
        )
    yield from inputs.padded(base, varied if is_half or any(in_float16) else ())
    yield from signals.for_doubles(base, inputs.ports)
    if is_half or any(in_float16):
        yield from signals.for_float16(base, inputs.ports)
    known = [sample.sizes for sample in candidate.samples]
    for sample in inputs.at_edges(base):
        if sample.sizes not in known and (is_small or sample.edge is Edge.EMPTY_CACHE):
            yield sample


def _with_samples_for_rounding(candidate: Candidate, inputs: ModelInputs, usual: Sequence[Sample]) -> Candidate:
    """Longer ones, where errors add up and special tokens occur, and many where a near tie changes the result."""
    longer = next((each for each in inputs.longer() if _operations(candidate, each) <= _OPERATIONS_OF_EXTRAS), None)
    extra = [*([] if longer is None else [longer]), *inputs.with_special_tokens(longer or usual[0])]
    runs = candidate.runs(candidate.own_runs.runtime, samples=extra, seconds=_SECONDS_FOR_ANY_RUN)
    extra = [sample for index, sample in enumerate(extra) if shows_something(runs.outputs(index))]
    if any(op in ("ArgMax", "ArgMin") or has_trait(op, Trait.ORDERS) for op in candidate.model.operators):
        like = longer if longer is not None and longer in extra else max(usual, key=lambda sample: sample.input_bytes)
        count = min(_SAMPLES_FOR_TIES, int(_OPERATIONS_OF_EXTRAS // max(_operations(candidate, like), 1)))
        extra += [inputs.plain(like.sizes, seed) for seed in range(len(usual), len(usual) + count)]
    return candidate.with_samples([*candidate.samples, *(dataclasses.replace(each, is_extra=True) for each in extra)])


def _with_real_caches(candidate: Candidate) -> Candidate:
    empty = next((sample for sample in candidate.samples if sample.edge is Edge.EMPTY_CACHE), None)
    outputs = empty and candidate.runs(candidate.own_runs.runtime, samples=[empty]).outputs(0)
    written = caches.written_by_the_model(empty, outputs) if empty and outputs else {}
    written = {name: array for name, array in written.items() if name not in candidate.options.ranges}
    return candidate.with_samples(list(caches.with_caches(candidate.samples, written))) if written else candidate


def _operations(candidate: Candidate, sample: Sample) -> int:
    return arithmetic.count(candidate.model.main, sample.sizes).operations


def is_heavy(candidate: Candidate, sample: Sample) -> bool:
    return _operations(candidate, sample) > _OPERATIONS_OF_A_HEAVY_RUN


def _within_the_limit(candidate: Candidate, samples: Sequence[Sample], seconds: float) -> list[Sample]:
    runtime = candidate.own_runs.runtime
    return within_the_limit(samples, lambda pending: candidate.runs(runtime, samples=pending, seconds=seconds))


def _at_other_sizes(
    candidate: Candidate, inputs: ModelInputs, samples: Sequence[Sample], seconds: float
) -> list[Sample]:
    """A branch may need sizes of its own, as a sample rate needs its length of a chunk."""
    runtime, found = candidate.own_runs.runtime, []
    switched = [sample for sample in samples if sample.switches and sample.sizes]
    runs = candidate.runs(runtime, samples=switched)
    stopped = [sample for index, sample in enumerate(switched) if runs.outputs(index) is None]
    others = list(inputs.at_other_sizes()) if stopped else []
    for sample in stopped[:_BRANCHES_RETRIED]:
        tries = _within_the_limit(candidate, [inputs.set_to(other, dict(sample.switches)) for other in others], seconds)
        runs = candidate.runs(runtime, samples=tries)
        found += [each for index, each in enumerate(tries) if runs.outputs(index) is not None][:1]
    return found

"""Chooses the inputs that the whole model is run on."""

from __future__ import annotations

import contextlib
import itertools
import re
from collections.abc import Iterable, Iterator, Sequence

from ..errors import UsageError
from ..inference.operators import Trait, any_has_trait
from ..options import Options
from ..rewriter.mend import Outcome
from ..sizes import algebra, expressions, samples
from ..sizes.algebra import Expr
from ..sizes.conditions import Condition
from ..text import unknown_name
from . import compare, inputs, pixels
from .candidate import Candidate
from .inputs import NoInput, Sample
from .log import Log
from .side_by_side import run_ahead

_OTHER_SIZES = (8, 32, 64, 224)
_ORDERED_SIZES = 7
_SMALL_SIZE = 16
_SMALL_MODEL = 1 << 26
_LARGE_INPUT = 1 << 24


class SizeChooser:
    def __init__(self, outcome: Outcome, options: Options) -> None:
        self.symbols = list(outcome.symbols.inputs)
        named = {algebra.text(symbol): symbol for symbol in self.symbols}
        dims = {name: size for name, size in options.usual_dims.items() if name in named} | dict(options.dims)
        self.fixed: samples.Sizes = {}
        self._solution = outcome.solution
        self.conditions = [*outcome.conditions, *_told_by_names(outcome)]
        self.is_bound = bool(dims)
        for name, size in dims.items():
            if name not in named:
                raise UsageError(
                    f"{unknown_name('dimension', name, named)} (the inputs have {', '.join(named) or 'none'})"
                )
            meant = size if isinstance(size, int) else expressions.parse(size, named)
            if meant is None:
                raise UsageError(f"the size {size!r} of {name!r} is no whole number, and no sum of {', '.join(named)}")
            if isinstance(meant, int):
                self.fixed[named[name]] = meant
            else:
                self.conditions.append(Condition("==", named[name], meant))

    def is_free(self, symbol: Expr) -> bool:
        return symbol not in self._solution.multiples

    def near(self, wishes: samples.Sizes, also: Sequence[Condition] = ()) -> samples.Sizes | None:
        solved = self._solution.near(wishes | self.fixed)
        if (
            all(condition.met_by(solved) for condition in (*self.conditions, *also))
            and self.fixed.items() <= solved.items()
        ):
            return solved
        wishes = solved
        # A size that is a sum of others is chosen after them.
        sums = {condition.left for condition in self.conditions if condition.relation == "==" and not condition.certain}
        wishes = dict(sorted(wishes.items(), key=lambda wish: wish[0] in sums))
        found = samples.choose(wishes, [*self.conditions, *also], self.fixed)
        return found and {symbol: found[symbol] for symbol in self.symbols}


def _told_by_names(outcome: Outcome) -> Iterator[Condition]:
    """A dimension called `past + seq`, or `total` beside a past, is tried at that sum first."""
    named = outcome.symbols.named
    pasts = [symbol for name, symbol in named.items() if name.isidentifier() and "past" in name]
    news = [s for name, s in named.items() if name.isidentifier() and re.match(r"(decoder_)?(seq|new)", name)]
    for name, symbol in named.items():
        meant = outcome.symbols.parsed(name)
        if len(pasts) == len(news) == 1 and ("total" in name or meant == pasts[0] + 1):
            meant = pasts[0] + news[0]
        if meant is not None and meant != symbol:
            yield Condition("==", symbol, meant, certain=False)


def choose(candidate: Candidate, given: Sequence[Sample], log: Log) -> Candidate:
    """Give the candidate its samples: the user's, and generated ones on which the model shows something."""
    chooser, may_run = SizeChooser(candidate.outcome, candidate.options), candidate.options.verify == "run"
    try:
        made = _usual(candidate.outcome, chooser)
    except NoInput as reason:
        made = []
        if may_run and not given:
            log.not_run(f"no usable input could be generated: {reason}; pass --inputs")
    if may_run and (with_pixels := pixels.suited(candidate, made)):
        made = with_pixels
        if not given:
            log.notes.append(pixels.CAVEAT)
    candidate = candidate.with_samples([*given, *made, *_extra(candidate, made)])
    if not may_run:
        return candidate
    run_ahead(candidate)
    runs = candidate.own_runs
    useful = [
        sample
        for index, sample in enumerate(candidate.samples)
        if not sample.is_stress and compare.shows_something(runs.outputs(index))
    ]
    is_enough = len(useful) >= min(2, len(made)) or bool(given and useful)
    if is_enough or runs.load_error or runs.is_over_limit:
        return candidate
    return _with_better_samples(candidate, useful, _others(candidate.outcome, chooser, made[0].sizes))


def usual(outcome: Outcome, options: Options) -> list[Sample]:
    """Generated inputs, without any run. Raises NoInput."""
    return _usual(outcome, SizeChooser(outcome, options))


def _with_better_samples(candidate: Candidate, useful: Sequence[Sample], others: Iterable[Sample]) -> Candidate:
    runs, covered = candidate.own_runs, [sample.sizes for sample in useful if sample.sizes]
    others = [sample for sample in others if sample.sizes not in covered]
    tried = candidate.run_feeds(runs.runtime, candidate.result, [sample.feeds for sample in others])
    better = [sample for index, sample in enumerate(others) if compare.shows_something(tried.outputs(index))]
    if not better and not runs.ran:
        better = [sample for index, sample in enumerate(others) if tried.outputs(index) is not None]
    if not better:
        return candidate
    distinct: dict[object, Sample] = {}
    for sample in better:
        distinct.setdefault(tuple(sample.sizes.items()) or sample, sample)
    kept = [sample for sample in candidate.samples if sample.given or sample in useful]
    # One that fails stays, to show that the model works at some sizes only.
    failed = [sample for index, sample in enumerate(candidate.samples) if useful and runs.outputs(index) is None]
    candidate = candidate.with_samples(list(dict.fromkeys([*kept, *list(distinct.values())[:2], *failed[:1]])))
    run_ahead(candidate)
    return candidate


def _usual(outcome: Outcome, chooser: SizeChooser) -> list[Sample]:
    symbols = chooser.symbols
    chosen = [chooser.near(samples.spread(symbols, 2)), chooser.near(samples.spread(symbols[::-1], 5))]
    if len(symbols) > 1:
        chosen += _in_other_orders(chooser, [sizes for sizes in chosen if sizes])
    if outcome.same_results_if:
        chosen.append(chooser.near(samples.spread(symbols, 2), outcome.same_results_if))
    smallest = chooser.near(dict.fromkeys(symbols, 1))
    found = [sizes for index, sizes in enumerate(chosen) if sizes is not None and sizes not in chosen[:index]]
    found = found or ([] if smallest is None else [smallest])
    if not found:
        images = (chooser.near(wish) for wish in _image_sizes(outcome, chooser))
        found = list({str(sizes): sizes for sizes in images if sizes}.values())[:2]
    if not found:
        unmet = f"no sizes were found that meet {', '.join(c.brief for c in chooser.conditions[:5])}"
        raise UsageError(f"with the given dimensions, {unmet}") if chooser.is_bound else NoInput(unmet)
    made = [inputs.generate(outcome, found[0], 0)]
    # Other values at the same sizes are not worth the memory of a large input.
    others = found[1:] or found * (made[0].input_bytes <= _LARGE_INPUT)
    made += [inputs.generate(outcome, sizes, seed) for seed, sizes in enumerate(others, 1)]
    if smallest is not None and smallest not in found:
        made.append(inputs.generate(outcome, smallest, len(made), is_edge=True))
    return made


def _in_other_orders(chooser: SizeChooser, chosen: Sequence[samples.Sizes]) -> list[samples.Sizes | None]:
    """A runtime may take fewer edges than nodes, and not more. Of two free sizes, each should be the larger once."""
    free = [symbol for symbol in chooser.symbols if symbol not in chooser.fixed and chooser.is_free(symbol)]
    for one, other in itertools.permutations(free[:_ORDERED_SIZES], 2):
        if chosen and all(sizes[one] <= sizes[other] <= _SMALL_SIZE for sizes in chosen):
            return [chooser.near(chosen[0] | {one: chosen[0][other] + 1})]
    return []


def _extra(candidate: Candidate, made: Sequence[Sample]) -> Iterator[Sample]:
    """Unusual values for a target that may miscompute them, and empty inputs for a model that may change."""
    outcome, runtimes = candidate.outcome, candidate.runtimes
    if not made or candidate.executor.stored.size > _SMALL_MODEL or made[0].input_bytes > _LARGE_INPUT:
        return
    has_other_target = any(runtimes.of(name) is not runtimes.baseline for name in candidate.options.runtime_targets)
    if has_other_target:
        fills: list[inputs.Fill] = ["large", "ties"]
        fills += ["missing"] if any_has_trait(outcome.model.operators, Trait.READS_NAN) else []
        for seed, fill in enumerate(fills, 10):
            yield inputs.generate(outcome, made[1].sizes, seed, fill, is_stress=True)
    if has_other_target or outcome.repairs:
        yield from _empty(candidate, made[1].sizes)


def _empty(candidate: Candidate, sizes: samples.Sizes) -> Iterator[Sample]:
    outcome = candidate.outcome
    if any_has_trait(outcome.model.operators, Trait.UNDEFINED_WHEN_EMPTY):
        return
    # An empty cache is the first step of every decoder, and the sizes that follow from it change too.
    summed = {
        part for size in outcome.solution.multiples.values() for part in algebra.symbols_in(size) if part in sizes
    }
    for symbol in dict.fromkeys([*list(sizes)[:2], *(symbol for symbol in sizes if symbol in summed)]):
        empty = outcome.solution.near(sizes | {symbol: 0}) if symbol in summed else sizes | {symbol: 0}
        if str(symbol) not in candidate.options.dims and all(c.met_by(empty) for c in outcome.conditions if c.certain):
            yield inputs.generate(outcome, empty, 0, is_edge=True)


def _batches(outcome: Outcome) -> set[Expr]:
    return {value.fact.shape[0] for value in inputs.fed_values(outcome) if value.fact.shape and value.fact.shape[1:]}


def _image_sizes(outcome: Outcome, chooser: SizeChooser) -> list[samples.Sizes]:
    batches = _batches(outcome)
    return [{s: 1 + (size < 64) if s in batches else size for s in chooser.symbols} for size in _OTHER_SIZES]


def _others(outcome: Outcome, chooser: SizeChooser, first: samples.Sizes) -> Iterator[Sample]:
    """For a model whose needs inference does not see: plainer values, equal sizes, and the sizes of images."""
    batches = _batches(outcome)
    wishes = [dict.fromkeys(chooser.symbols, size) for size in (2, 3, 4)]
    wishes += _image_sizes(outcome, chooser)
    wishes += [{s: 0 if "past" in str(s) else 1 if s in batches else size for s in chooser.symbols} for size in (1, 4)]
    sizes = list({str(found): found for wish in wishes if (found := chooser.near(wish))}.values())
    tries: list[tuple[samples.Sizes, inputs.Fill]] = [(first, fill) for fill in ("ones", "zeros", "large")]
    tries += [(found, fill) for fill in ("usual", "ones") for found in sizes]
    for seed, (found, fill) in enumerate(tries):
        with contextlib.suppress(NoInput):
            yield inputs.generate(outcome, found, seed, fill)

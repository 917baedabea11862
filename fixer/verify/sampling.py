"""Chooses the inputs that the whole model is run on."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterator, Sequence

from ..errors import UsageError
from ..rewriter.mend import Outcome
from ..sizes import algebra, expressions, samples
from ..sizes.algebra import Expr
from ..sizes.conditions import Condition
from ..text import unknown_name
from . import compare, inputs
from .bench import Bench
from .harsh import UNDEFINED_WHEN_EMPTY
from .inputs import NoInput, Sample
from .side_by_side import run_side_by_side

_OTHER_SIZES = (8, 32, 64, 224)
_SMALL_MODEL = 1 << 26
_LARGE_INPUT = 1 << 24


class SizeChooser:
    def __init__(self, bench: Bench) -> None:
        outcome, options = bench.outcome, bench.options
        self.symbols = list(outcome.symbols.inputs)
        named = {algebra.text(symbol): symbol for symbol in self.symbols}
        dims = {name: size for name, size in options.usual_dims.items() if name in named} | dict(options.dims)
        self.fixed: samples.Sizes = {}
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

    def near(self, wishes: samples.Sizes, also: Sequence[Condition] = ()) -> samples.Sizes | None:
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


def choose(bench: Bench, given: Sequence[Sample]) -> None:
    """Give the bench its samples: the user's, and generated ones on which the model shows something."""
    outcome, chooser = bench.outcome, SizeChooser(bench)
    try:
        made = _usual(outcome, chooser)
    except NoInput as reason:
        bench.log.unchecked += (
            [] if given or not bench.may_run else [f"no usable input could be generated: {reason}; pass --inputs"]
        )
        made = []
    bench.use([*given, *made, *_extra(bench, made)])
    if not bench.may_run:
        return
    run_side_by_side(bench)
    runs = next((r for runtime in bench.runtimes.evaluators if not (r := bench.runs(runtime)).load_error), None)
    useful = [i for i, s in enumerate(bench.samples) if runs and not s.is_stress and _shows_something(runs.outputs(i))]
    if runs is None or not made or len(useful) >= min(2, len(made)) or (given and useful) or runs.is_over_limit:
        return
    others: list[Sample] = []
    for sample in _others(outcome, chooser, made[0].sizes):
        others += [sample] if sample.sizes not in [bench.samples[i].sizes for i in useful] or not sample.sizes else []
    tried = bench.run(runs.runtime, bench.result, [sample.feeds for sample in others])
    ran = [(sample, found) for index, sample in enumerate(others) if (found := tried.outputs(index)) is not None]
    better = [sample for sample, found in ran if _shows_something(found)] or [s for s, _ in ran if not runs.ran]
    if better:
        kept = [bench.samples[index] for index in useful if not bench.samples[index].given]
        failed = [sample for index, sample in enumerate(bench.samples) if useful and runs.outputs(index) is None]
        better = list({str(sample.sizes or id(sample)): sample for sample in reversed(better)}.values())[::-1][:2]
        bench.use([*given, *kept, *better, *failed[:1]])
        run_side_by_side(bench)


def _shows_something(outputs: list[object] | None) -> bool:
    return outputs is not None and (not outputs or any(map(compare.is_informative, outputs)))


def _usual(outcome: Outcome, chooser: SizeChooser) -> list[Sample]:
    symbols = chooser.symbols
    chosen = [chooser.near(samples.spread(symbols, 2)), chooser.near(samples.spread(symbols[::-1], 5))]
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
    others = found[1:] or found * (not _is_large(made[0]))
    made += [inputs.generate(outcome, sizes, seed) for seed, sizes in enumerate(others, 1)]
    if smallest is not None and smallest not in found:
        made.append(inputs.generate(outcome, smallest, len(made), is_edge=True))
    return made


def _is_large(sample: Sample) -> bool:
    return sum(getattr(array, "nbytes", 0) for array in sample.feeds.values()) > _LARGE_INPUT


def _extra(bench: Bench, made: Sequence[Sample]) -> Iterator[Sample]:
    """Unusual values for a target that may miscompute them, and empty inputs for a model that may change."""
    outcome, options = bench.outcome, bench.options
    has_other_target = any(bench.runtimes.of(name) is not bench.runtimes.baseline for name in options.runtime_targets)
    if not made or bench.stored.size > _SMALL_MODEL or _is_large(made[0]):
        return
    sizes = made[1].sizes
    if has_other_target:
        fills: list[inputs.Fill] = ["large", "ties"]
        fills += ["missing"] if any(node.is_op("IsNaN", "Imputer") for node in outcome.model.nodes()) else []
        yield from (inputs.generate(outcome, sizes, 10 + seed, fill, is_stress=True) for seed, fill in enumerate(fills))
    may_change = has_other_target or outcome.repairs
    for symbol in (
        list(sizes)[:2] if may_change and not any(n.op in UNDEFINED_WHEN_EMPTY for n in outcome.model.nodes()) else ()
    ):
        empty = sizes | {symbol: 0}
        if str(symbol) not in options.dims and all(c.met_by(empty) for c in outcome.conditions if c.certain):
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

"""The sizes at which the whole model is run."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator, Sequence

from ...errors import UsageError
from ...graph.view import Value
from ...inference.operators import Trait, any_has_trait
from ...options import Options
from ...rewriter.mend import Outcome
from ...running.candidate import fed_values
from ...running.samples import Edge
from ...sizes import algebra, expressions, samples
from ...sizes.algebra import Dim, Expr
from ...sizes.conditions import Condition
from ...text import unknown_name
from .ports import NoInput

_IMAGE_SIZES = (8, 32, 64, 224)
_LONG_SIZES = (48, 12)
_ROOMY_SIZES, _ROOM = tuple(2**power for power in range(3, 15)), 3
_ORDERED_SIZES = 7
_SMALL_SIZE = 16
_SIZES_AT_1 = 4
_BRANCHES = 8
_ITERATIONS = 3
_UNSOLVED_SIZES = _SIZES_AT_0 = 4


class SizeChooser:
    def __init__(self, outcome: Outcome, options: Options) -> None:
        self.outcome = outcome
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


def usual(chooser: SizeChooser) -> tuple[list[samples.Sizes], samples.Sizes | None]:
    """Those that the model should take, and the smallest if that is another. Raises NoInput."""
    symbols, outcome = chooser.symbols, chooser.outcome
    chosen = [chooser.near(samples.spread(symbols, 2)), chooser.near(samples.spread(symbols[::-1], 5))]
    if len(symbols) > 1:
        chosen += _in_other_orders(chooser, [sizes for sizes in chosen if sizes])
    if outcome.same_results_if:
        chosen.append(chooser.near(samples.spread(symbols, 2), outcome.same_results_if))
    smallest = chooser.near(dict.fromkeys(symbols, 1))
    found = _distinct(chosen) or _distinct([smallest]) or _distinct(list(map(chooser.near, _of_images(chooser))))[:2]
    if not found:
        unmet = f"no sizes were found that meet {', '.join(c.brief for c in chooser.conditions[:5])}"
        raise UsageError(f"with the given dimensions, {unmet}") if chooser.is_bound else NoInput(unmet)
    return found, None if smallest in found else smallest


def _free_lengths(chooser: SizeChooser) -> list[Expr]:
    """A dimension that leads the shapes of the inputs is taken for the batch, and stays small beside any other."""
    shapes = [value.fact.shape or () for value in fed_values(chooser.outcome)]
    lengths = [symbol for symbol in chooser.symbols if any(symbol in shape[1:] for shape in shapes)]
    lengths = lengths or (chooser.symbols if {"Scan", "Loop", "CumSum"} & chooser.outcome.model.operators else [])
    return [symbol for symbol in lengths if symbol not in chooser.fixed]


def longer(chooser: SizeChooser) -> list[samples.Sizes]:
    free = list(filter(chooser.is_free, _free_lengths(chooser)))
    wishes = (dict.fromkeys(chooser.symbols, 2) | samples.spread(free, size) for size in _LONG_SIZES if free)
    return _distinct(list(map(chooser.near, wishes)))


def roomy(chooser: SizeChooser, tried: Sequence[samples.Sizes]) -> list[samples.Sizes]:
    """Those at which the deepest layers have several places along each axis, unless some that were tried do.

    Behind a network's strides a small image is one pixel, on which a wrong Resize or window is right too.
    """
    lengths = _free_lengths(chooser)
    dims = {dim for value in chooser.outcome.model.main.definitions() for dim in value.fact.shape or ()}

    def wish(size: int, order: Sequence[Expr]) -> samples.Sizes:
        wider = {symbol: size + size * (index % 2) // 2 for index, symbol in enumerate(order)}
        return dict.fromkeys(chooser.symbols, 2) | wider

    def are_roomy(sizes: samples.Sizes) -> set[Dim]:
        return {dim for dim in dims if dim is not None and (algebra.evaluate(dim, sizes) or 0) >= _ROOM}

    growing = are_roomy(wish(_ROOMY_SIZES[-1], lengths)) - are_roomy(wish(1, lengths))
    if any(growing <= are_roomy(sizes) for sizes in tried):
        return []
    size = next((size for size in _ROOMY_SIZES if growing <= are_roomy(wish(size, lengths))), _ROOMY_SIZES[-1])
    return _distinct([chooser.near(wish(size, order)) for order in (lengths, lengths[::-1])])


def _distinct(chosen: Sequence[samples.Sizes | None]) -> list[samples.Sizes]:
    return [sizes for index, sizes in enumerate(chosen) if sizes is not None and sizes not in chosen[:index]]


def _in_other_orders(chooser: SizeChooser, chosen: Sequence[samples.Sizes]) -> list[samples.Sizes | None]:
    """A runtime may take fewer edges than nodes, and not more. Of two free sizes, each should be the larger once."""
    free = [symbol for symbol in chooser.symbols if symbol not in chooser.fixed and chooser.is_free(symbol)]
    for one, other in itertools.permutations(free[:_ORDERED_SIZES], 2):
        if chosen and all(sizes[one] <= sizes[other] <= _SMALL_SIZE for sizes in chosen):
            return [chooser.near(chosen[0] | {one: chosen[0][other] + 1})]
    return []


def fallbacks(chooser: SizeChooser) -> list[samples.Sizes]:
    """For a model whose needs inference does not see: equal sizes, and the sizes of images and of sound."""
    batches = _batches(chooser.outcome)
    wishes = [dict.fromkeys(chooser.symbols, size) for size in (2, 3, 4)]
    wishes += _of_images(chooser)
    wishes += [{s: 0 if "past" in str(s) else 1 if s in batches else size for s in chooser.symbols} for size in (1, 4)]
    wishes += [
        {s: 1 if s in batches else size for s in chooser.symbols} for size in (288, 576) if _has_one_length(chooser)
    ]
    return _distinct(list(map(chooser.near, wishes)))


def _has_one_length(chooser: SizeChooser) -> bool:
    return len(set(chooser.symbols) - _batches(chooser.outcome)) <= 2


def _batches(outcome: Outcome) -> set[Expr]:
    return {value.fact.shape[0] for value in fed_values(outcome) if value.fact.shape and value.fact.shape[1:]}


def _of_images(chooser: SizeChooser) -> list[samples.Sizes]:
    batches = _batches(chooser.outcome)
    return [{s: 1 + (size < 64) if s in batches else size for s in chooser.symbols} for size in _IMAGE_SIZES]


def edges(chooser: SizeChooser, usual_sizes: samples.Sizes) -> Iterator[tuple[samples.Sizes, Edge]]:
    """Each size at 1 while the others are not, those that take another branch or go round a Loop, and empty ones."""
    free = [symbol for symbol in usual_sizes if symbol not in chooser.fixed and chooser.is_free(symbol)]
    wishes = [chooser.near(usual_sizes | {symbol: 1}) for symbol in free[:_SIZES_AT_1]]
    guards = dict.fromkeys(scope.guard for scope in chooser.outcome.model.main.nested())
    branches = [Condition(">=", guard, 1) for guard in guards if guard is not None and not isinstance(guard, int)]
    branches += [Condition(">=", count, _ITERATIONS) for count in _trip_counts(chooser.outcome)]
    unmet = [branch for branch in branches if branch.on_inputs and not branch.met_by(usual_sizes)]
    wishes += [chooser.near(usual_sizes, [branch]) for branch in unmet[:_BRANCHES]]
    yield from ((sizes, Edge.SIZE) for sizes in _distinct([usual_sizes, *wishes])[1:])
    yield from ((sizes, Edge.OUTSIDE) for sizes in _against_their_names(chooser, usual_sizes))
    yield from ((sizes, Edge.UNSOLVED) for sizes in _unsolved(chooser, usual_sizes))
    yield from _empty(chooser, usual_sizes)


def _trip_counts(outcome: Outcome) -> list[Expr]:
    """Of the Loops whose count follows from sizes."""
    loops = (scope.owner for scope in outcome.model.main.nested() if scope.owner and scope.owner.is_op("Loop"))
    known = (count.fact.value for loop in loops if (count := loop.input(0)) and count.fact.value is not None)
    items = (item for each in known for item in each.ravel().tolist())
    return list(dict.fromkeys(item for item in items if item is not None and not isinstance(item, int | float)))


def _unsolved(chooser: SizeChooser, usual_sizes: samples.Sizes) -> list[samples.Sizes]:
    found = chooser.outcome.solution.others_near(usual_sizes).values()
    allowed = [sizes for each in found for sizes in each if chooser.fixed.items() <= sizes.items()]
    return _distinct(allowed)[:_UNSOLVED_SIZES]


def _against_their_names(chooser: SizeChooser, usual_sizes: samples.Sizes) -> Iterator[samples.Sizes]:
    """That `total` is a sum is only a guess, unlike a name that spells the sum out."""
    guessed = (condition.left for condition in _told_by_names(chooser.outcome) if str(condition.left).isidentifier())
    for symbol in (symbol for symbol in guessed if symbol in usual_sizes and symbol not in chooser.fixed):
        sizes = usual_sizes | {symbol: usual_sizes[symbol] + 1}
        if all(condition.met_by(sizes) for condition in chooser.conditions if condition.certain):
            yield sizes


def left_out(chooser: SizeChooser, usual_sizes: samples.Sizes) -> list[samples.Sizes]:
    """Each size at 1, where the model's own conditions do not allow that."""
    wishes = (usual_sizes | {symbol: 1} for symbol in usual_sizes if symbol not in chooser.fixed)
    conditions = [each for each in chooser.outcome.conditions if len(each.symbols) == 1]
    return [sizes for sizes in wishes if not all(each.met_by(sizes) for each in conditions)][:_SIZES_AT_1]


def _empty(chooser: SizeChooser, sizes: samples.Sizes) -> Iterator[tuple[samples.Sizes, Edge]]:
    outcome = chooser.outcome
    caches = _caches(chooser)
    others = [] if any_has_trait(outcome.model.operators, Trait.UNDEFINED_WHEN_EMPTY) else list(sizes)[:_SIZES_AT_0]
    # All layers of a decoder start with an empty cache at once, and the sizes that follow from it change too.
    wishes = [(dict.fromkeys(caches, 0), Edge.EMPTY_CACHE)] if caches else []
    tied = dict.fromkeys(_tied_to(symbol, outcome.conditions) for symbol in others if symbol not in caches)
    wishes += [(dict.fromkeys(symbols & sizes.keys(), 0), Edge.EMPTY) for symbols in tied]
    for zeros, edge in wishes:
        empty = outcome.solution.near(sizes | zeros) if edge is Edge.EMPTY_CACHE else sizes | zeros
        empty |= _sums_at(chooser, empty) if edge is Edge.EMPTY_CACHE else {}
        is_met = all(condition.met_by(empty) for condition in outcome.conditions if condition.certain)
        if is_met and zeros.keys().isdisjoint(chooser.fixed) and 0 in empty.values():
            yield empty, edge


def _tied_to(symbol: Expr, conditions: Sequence[Condition]) -> frozenset[Expr]:
    """With those that must be equal to it, or broadcast against it."""
    pairs = [each.symbols for each in conditions if each.relation in ("==", "~") and len(each.symbols) == 2]
    return frozenset([symbol]).union(*(pair for pair in pairs if symbol in pair))


def _sums_at(chooser: SizeChooser, sizes: samples.Sizes) -> samples.Sizes:
    sums = (c for c in chooser.conditions if c.relation == "==" and not c.certain and c.left in sizes)
    return {c.left: size for c in sums if (size := algebra.evaluate(c.right, sizes)) is not None}


def _caches(chooser: SizeChooser) -> list[Expr]:
    """The dimensions along which something new is appended to an input."""
    found = (symbol for value in fed_values(chooser.outcome) for symbol in _appended_along(value))
    return [symbol for symbol in dict.fromkeys(found) if algebra.is_input_symbol(symbol)]


def _appended_along(start: Value) -> Iterator[Expr]:
    pending = [start]
    for value in pending:
        for node in value.readers:
            past = node.input("past_key") or node.input("past") or (node.input(3) if "Attention" in node.op else None)
            shape = value.fact.shape or ()
            if node.is_op("Concat") and node.inputs[0] is value and len(node.inputs) > 1 and shape:
                yield from shape[node.attr("axis") % len(shape) :][:1] if _is_new(node.inputs[-1], start) else ()
            elif past is value:
                yield from shape[-2:-1]
            elif node.is_op("Identity", "Cast", "Transpose", "Gather", "Squeeze", "Split") and node.inputs[0] is value:
                pending += [each for each in node.outputs if each not in pending and len(pending) < 64]


def _is_new(appended: Value, cache: Value) -> bool:
    """Not a constant, as a class token or a padding is."""
    return appended.constant is None and appended.stored_tensor is None and appended is not cache

"""Proves that one model refines another: wherever the original runs, it runs and gives the same."""

import itertools
from dataclasses import dataclass
from functools import partial

import numpy as np
import z3

from fixer.graph import dtypes

from . import terms
from .evaluator import Evaluator, Stops
from .terms import NotModelled, Tensor

SIZES, _FEWER_SIZES = (0, 1, 2, 3), (0, 1, 2)
_STEERING_NUMBERS = range(-3, 5)
_MOST_PATHS = 300
_MILLISECONDS = 120_000


class Refuted(AssertionError):
    pass


@dataclass
class _Outside(Exception):
    """An operand that decides a size is too far from 0."""

    bounds: list


class _Path:
    """One way through the graphs. The example decides each operand that steers, such as a count or a mask."""

    def __init__(self, example):
        self._example, self.conditions, self.is_bounded = example, [], True

    def decided(self, tensor):
        if tensor.is_known:
            return tensor
        values = terms.each(lambda term: self._example.eval(term, model_completion=True), tensor.array)
        numbers = terms.each(lambda value: terms.value_of(value, tensor.dtype), values)
        if tensor.dtype in dtypes.FLOATS:
            raise NotModelled("a float that steers the run")
        if self.is_bounded and not all(number in _STEERING_NUMBERS for number in numbers.flat):
            raise _Outside([z3.Or([term == n for n in _STEERING_NUMBERS]) for term in tensor.array.flat])
        self.conditions += terms.same(tensor.array, values)
        return Tensor(numbers.astype(dtypes.to_numpy(tensor.dtype)), tensor.dtype)


def inputs_of(model, sizes):
    weights = {tensor.name for tensor in model.graph.initializer}
    for info in (info for info in model.graph.input if info.name not in weights):
        tensor = info.type.tensor_type
        dims = enumerate(tensor.shape.dim)
        shape = [d.dim_value if d.HasField("dim_value") else sizes[d.dim_param or (info.name, a)] for a, d in dims]
        yield info.name, terms.unknown(info.name, shape, tensor.elem_type)


def _symbols(model):
    dims = ((info, *pair) for info in model.graph.input for pair in enumerate(info.type.tensor_type.shape.dim))
    return list(dict.fromkeys(d.dim_param or (info.name, a) for info, a, d in dims if not d.HasField("dim_value")))


def prove(original, result, sizes=None):
    """At every choice of the dynamic sizes. Returns on how many paths the original ran. Raises Refuted."""
    symbols, proved = _symbols(original), 0
    for choice in itertools.product(sizes or (SIZES if len(symbols) < 3 else _FEWER_SIZES), repeat=len(symbols)):
        chosen = dict(zip(symbols, choice))
        for claims, assumptions in _paths(original, chosen, partial(_claims, result)):
            for fault, claim in claims:
                if (example := counterexample(claim, assumptions)) is not None:
                    raise Refuted(f"at {chosen}, {fault}, on {example}")
            proved += 1
    return proved


def paths_of(model, sizes):
    """For each way through the model, its outputs and what is known on that way."""
    return _paths(model, sizes, lambda outputs, *_: outputs)


def _paths(original, sizes, follow):
    feeds, open_paths = dict(inputs_of(original, sizes)), z3.Solver()
    floats = (term for tensor in feeds.values() if tensor.dtype in dtypes.FLOATS for term in tensor.array.flat)
    finite = [z3.And(term >= -terms.LARGEST, term <= terms.LARGEST) for term in floats]
    for _ in range(_MOST_PATHS):
        if open_paths.check() == z3.unsat:
            return
        path = _Path(open_paths.model())
        evaluator = Evaluator(original, path.decided)
        try:
            outputs = evaluator.outputs(feeds)
        except _Outside as outside:
            open_paths.add(outside.bounds)
            continue
        except Stops:
            pass
        else:
            path.is_bounded = False
            found, assumptions = follow(outputs, path, feeds), [*path.conditions, *evaluator.requirements]
            # A path on which the original cannot run proves nothing.
            if counterexample(z3.BoolVal(False), assumptions) is not None:
                yield found, [*finite, *assumptions]
        open_paths.add(z3.Not(z3.And(path.conditions)))
    raise NotModelled("too many paths")


def _claims(result, wanted, path, feeds):
    """Each with what it means if it fails."""
    evaluator = Evaluator(result, path.decided)
    try:
        equal = [claim for pair in zip(evaluator.outputs(feeds), wanted) for claim in _equal(*pair)]
    except Stops as stop:
        return [(f"it stops: {stop}", z3.BoolVal(False))]
    return [*(("the values differ", claim) for claim in equal), *(("it stops", c) for c in evaluator.requirements)]


def counterexample(claim, assumptions):
    if z3.is_true(claim := z3.simplify(claim)):
        return None
    solver = z3.Solver()
    solver.set(timeout=_MILLISECONDS)
    solver.add(*assumptions, z3.Not(claim))
    if (answer := solver.check()) == z3.unknown:
        raise NotModelled("the solver gave up")
    return solver.model() if answer == z3.sat else None


def _equal(got, wanted):
    if (got.dtype, np.shape(got.array)) != (wanted.dtype, np.shape(wanted.array)):
        raise Stops(f"it gives {got.array.shape} of {dtypes.name(got.dtype)}, not {wanted.array.shape}")
    return terms.same(got.terms, wanted.terms)

"""Puts a random demand on a random graph, and holds the result against the original at odd sizes and extreme values."""

import functools
import random
import re

import numpy as np
import onnx
from onnx.reference import ReferenceEvaluator

import fixer
from fixer.graph import dtypes
from fixer.inference.operators import Trait, any_has_sums, any_has_trait

from .lowering_examples import LOWERINGS
from .schema_graphs import USUAL, schema_graph
from .support import in_onnxruntime

ODD_SIZES = [
    *USUAL,
    {"n": 1, "m": 1, "h": 1, "w": 1},
    {"n": 5, "m": 1, "h": 7, "w": 3},
    {"n": 1, "m": 4, "h": 2, "w": 13},
    *(USUAL[0] | dict.fromkeys(names, 0) for names in ("nm", "h", "w")),
]
_CRASHING_WHEN_EMPTY = {"InstanceNormalization", "Unique"}
TOLERANCES = {np.dtype(np.float16): 2e-2, np.dtype(np.float32): 1e-3}
WRONG, MISWRITTEN, REFUSED, RIGHT = "wrong", "refused for a wrong rewrite", "refused", "right"


def demand_for(model, chance):
    own = sorted({node.op_type for node in model.graph.node} & _lowered_operators()) or ["Einsum"]
    ports = (*model.graph.input, *model.graph.output)
    types = sorted({dtypes.name(info.type.tensor_type.elem_type) for info in ports} - {"float", "int32"}) or own
    weighted = [
        ({"without": chance.choice(own)}, 6),
        ({"without": chance.sample(own, min(len(own), 3))}, 2),
        ({"opset": chance.choice([11, 11, 12, 13, 17, 21])}, 4),
        ({"without": chance.choice(types)}, 3),
        ({"max_rank": 4}, 1 + 3 * (len(model.graph.input[0].type.tensor_type.shape.dim) > 4)),
        ({"free": True}, 2),
        ({"target": "tract"}, 1),
    ]
    return chance.choices(*zip(*weighted))[0]


@functools.cache
def _lowered_operators():
    """Nearly every lowering needs some of the plainest, so a demand to do without those only gets refusals."""
    named = {op for lowering in LOWERINGS.values() for op in lowering.operators}
    defined = {schema.name for schema in onnx.defs.get_all_schemas() if schema.has_function}
    return (named | defined) - {"Cast", "Add", "Sub", "Mul", "Div", "Reshape", "Transpose", "Concat", "Shape", "Gather"}


def _numbers(kind, generator, needs, has_sums):
    def draw(name, dtype, shape):
        if dtype in dtypes.FLOATS:
            top = 3e4 if dtype == dtypes.FLOAT16 else 1e18
            extremes = [0, 1e-3, -1e-3, 30, -30, *([] if has_sums else [top, -top, 1 / top, 100, -100])]
            ways = {"ordinary": generator.standard_normal(shape), "ties": generator.integers(-5, 6, shape) / 2}
            return ways.get(kind, generator.choice(extremes, shape))
        if dtype == dtypes.BOOL:
            return generator.integers(0, 2, shape)
        limits = np.iinfo(dtypes.to_numpy(dtype))
        stated = [1 << int(found[1]) for each in needs if (found := re.fullmatch(rf"{name} < 2\^(\d+)", each))]
        top = min([limits.max, 300 if has_sums else 2**31 - 1, *(bound - 1 for bound in stated)])
        numbers = [top, top - 1, top // 3, 0, 1, -1, -top, -(top // 3)] if kind == "extreme" else range(-4, 5)
        return generator.choice([number for number in numbers if number >= limits.min and abs(number) <= top], shape)

    return draw


def _in_types_of(model, feeds):
    types = {info.name: info.type.tensor_type.elem_type for info in model.graph.input}
    return {name: dtypes.converted(array, types[name]) for name, array in feeds.items()}


def _run(model, feeds):
    """The output, or the error."""
    try:
        return in_onnxruntime(model, _in_types_of(model, feeds))[0]
    except Exception as error:
        return error


def _difference(got, wanted, run_again, tolerance):
    """What a last bit of the inputs does to the original, no other way of computing it can avoid."""
    if isinstance(got, Exception) or got.shape != wanted.shape:
        return f"it stops: {got}" if isinstance(got, Exception) else f"shape {got.shape}, not {wanted.shape}"
    if wanted.dtype == np.int64 and got.dtype == np.int32:
        # The end of one type stands for that of the other.
        wanted = np.where(np.isin(wanted, [-(2**63), 2**63 - 1]), np.clip(wanted, -(2**31), 2**31 - 1), wanted)
    if wanted.dtype.kind != "f":
        return None if np.array_equal(got, wanted) else f"{got.ravel()[:6]}, not {wanted.ravel()[:6]}"
    got, wanted, shaken = (np.asarray(each, np.float64) for each in (got, wanted, run_again()))
    is_defined = np.isfinite(wanted)
    noise = np.nan_to_num(abs(shaken - wanted), nan=np.inf) if shaken.shape == wanted.shape else np.inf
    allowed = tolerance * (abs(wanted) + min(abs(wanted[is_defined]).max(initial=0), 1) + 1e-2) + 10 * noise
    is_off = is_defined & ~(abs(got - wanted) <= allowed)
    return f"{got[is_off][:4]}, not {wanted[is_off][:4]}" if is_off.any() else None


def _differs_from_the_reference(model, feeds, got, tolerance):
    try:
        (exact,) = ReferenceEvaluator(model).run(None, feeds)
    except Exception:
        return True
    return not np.isfinite(exact).all() or _difference(got, np.asarray(exact), lambda: exact, tolerance)


def _is_the_value_in_double(model, feeds, got):
    """Where terms cancel, the original's own order of summing may be what is off."""
    wide = {name: array.astype(np.float64) if array.dtype.kind == "f" else array for name, array in feeds.items()}
    try:
        (exact,) = ReferenceEvaluator(model).run(None, wide)
    except Exception:
        return False
    return np.shape(got) == np.shape(exact) and np.allclose(got, exact, 1e-6, 0)


def _breaks_a_need(model, feeds, needs):
    """Whether a value inside is past what a needs line states of it."""
    inner = {name for node in model.graph.node for name in node.output}
    stated = (re.fullmatch(r"(\S+) < 2\^(\d+)", each) for each in needs)
    for name, bits in (found.groups() for found in stated if found and found[1] in inner):
        cut = onnx.ModelProto.FromString(model.SerializeToString())
        cut.graph.output[0].CopyFrom(onnx.ValueInfoProto(name=name))
        if (abs(np.float64(_run(cut, feeds))) >= 2 ** int(bits)).any():
            return True
    return False


def _is_nan_by_the_spec(traced, shapes, feeds):
    """What onnxruntime makes of a NaN in a maximum depends on the layout, so it is not right there in any batch."""
    if not any(node.op_type in ("ReduceMax", "ReduceMin") for node in traced.graph.node):
        return False
    rows = (feeds | {name: feeds[name][[row]] for name in shapes} for row in range(len(feeds[next(iter(shapes))])))
    try:
        return any(np.isnan(ReferenceEvaluator(traced).run(None, row)[0]).any() for row in rows)
    except Exception:
        return False


def _traced(model):
    """At a batch of 1."""
    traced = onnx.ModelProto.FromString(model.SerializeToString())
    shapes = {}
    for info in traced.graph.input:
        dims = info.type.tensor_type.shape.dim
        if dims and dims[0].dim_param in ("n", "m"):
            shapes[info.name] = ["n", *(dim.dim_param or dim.dim_value for dim in dims[1:])]
            dims[0].dim_value = 1
    return traced, shapes


def _row_by_row(traced, shapes, feeds, got):
    """What each row gives alone, joined along the axis on which the result has the batch."""
    count = len(feeds[next(iter(shapes))])
    rows = [_run(traced, feeds | {name: feeds[name][[row]] for name in shapes}) for row in range(count)]
    if any(isinstance(each, Exception) for each in rows) or not rows:
        return ValueError()
    axes = (axis for axis, (own, one) in enumerate(zip(np.shape(got), rows[0].shape)) if own != one)
    if (axis := next(axes, None)) is None or len({each.shape for each in rows}) > 1:
        return rows[-1] if all(np.array_equal(each, rows[0]) for each in rows) else ValueError()
    joined, woven = np.concatenate(rows, axis), np.stack(rows, axis + 1)
    is_woven = woven.size == got.size and np.allclose(woven.reshape(got.shape), got, 1e-3, 1e-4, equal_nan=True)
    return woven.reshape(got.shape) if is_woven else joined


def verdict(seed, *, targets=True):
    """The verdict, the model, the demand and the reason."""
    chance, generator = random.Random(seed), np.random.default_rng(seed)
    graph, model = schema_graph(chance)
    demand, shapes = demand_for(model, chance), None
    if "free" in demand:
        model, shapes = _traced(model)
        demand = {"shape": shapes}
    try:
        result = fixer.fix(model, **({} if "target" in demand and not targets else demand))
    except fixer.NotMendedError as error:
        left = next(finding for finding in error.result.findings if finding.remains)
        is_ours = left.rule == "mismatch" or left.action.startswith("pass --ignore")
        return MISWRITTEN if is_ours else REFUSED, model, demand, f"{left.rule}: {left.message}"
    with np.errstate(all="ignore"):
        reason = next(_differences(graph, model, result, shapes, generator), None)
    return WRONG if reason else RIGHT, model, demand, reason


def _defined_sizes(model):
    """At the others, onnxruntime crashes, leaves an output unwritten, or forgives a window longer than its axis."""
    operators = {node.op_type for node in model.graph.node}
    may_be_empty = not (operators & _CRASHING_WHEN_EMPTY or any_has_trait(operators, Trait.UNDEFINED_WHEN_EMPTY))
    pools = any(op.endswith("Pool") for op in operators)
    windows = re.findall(r"\b([nmhw]) >= (\d+)", " ".join(fixer.infer(model).conditions)) if pools else []
    fitting = (sizes for sizes in ODD_SIZES if all(sizes[name] >= int(least) for name, least in windows))
    return [sizes for sizes in fitting if may_be_empty or all(sizes.values())]


def _differences(graph, model, result, shapes, generator):
    types = {value.dtype for value in graph.values} | {each.type.tensor_type.elem_type for each in graph.inputs}
    tolerance = TOLERANCES[np.dtype(np.float16 if dtypes.FLOAT16 in types else np.float32)]
    has_sums = any_has_sums(node.op_type for node in model.graph.node)
    for sizes in _defined_sizes(model):
        sizes = sizes | {"m": sizes["n"]} if shapes else sizes
        for kind in ("ordinary", "ties", "extreme"):
            feeds = graph.feeds(sizes, generator, _numbers(kind, generator, result.conditions, has_sums))
            # A double that is to go is given numbers that float32 holds.
            feeds = _in_types_of(model, _in_types_of(result.model, feeds))
            if not shapes and isinstance(_run(model, feeds), Exception):
                continue
            got = _run(result.model, feeds)

            def original(feeds, got=got):
                return _row_by_row(model, shapes, feeds, got) if shapes else _run(model, feeds)

            def shaken(feeds=feeds, original=original):
                last_bit = 1 + tolerance / 2000
                found = original({k: v * last_bit if v.dtype.kind == "f" else v for k, v in feeds.items()})
                return np.nan if isinstance(found, Exception) else found

            wanted = original(feeds)
            found = not isinstance(wanted, Exception) and _difference(got, wanted, shaken, tolerance)
            if not found:
                continue
            if shapes:
                is_wrong = isinstance(got, Exception) or not _is_nan_by_the_spec(model, shapes, feeds)
            else:
                # A kernel of onnxruntime may itself be off.
                is_exact = np.asarray(got).dtype.kind == "f" and _is_the_value_in_double(model, feeds, got)
                is_off = not is_exact and _differs_from_the_reference(model, feeds, got, tolerance)
                is_wrong = is_off and not _breaks_a_need(model, feeds, result.conditions)
            if is_wrong:
                yield f"on {kind} numbers at {sizes}: {found}"

"""Corrects the declared sizes that inference cannot judge and a run refutes."""

import copy
from collections.abc import Iterator, Mapping, Sequence
from functools import partial

import onnx

from fixer.plugin import Context, Dim, Edit, Port, Problem, Repair, RunContext, algebra, declared_text

Seen = tuple[Mapping[Dim, int], tuple[int, ...]]
"""The sizes of the inputs' dimensions in one run, and the shape that a value had."""


def refuted_declarations(runs: RunContext) -> Iterator[Problem]:
    main = runs.model.main
    ports = [port for port in (*main.outputs, *main.annotations) if _is_doubtful(port, runs.context)]
    shapes = runs.shapes([port.value for port in ports]) if ports else []
    for port in ports:
        assert port.info is not None
        seen = [(sample.sizes, each[port.value]) for sample, each in zip(runs.samples, shapes) if port.value in each]
        seen = [(sizes, shape) for sizes, shape in seen if not _has_its_size_broadcast(port, sizes, runs.context)]
        declared = copy.deepcopy(port.info.type)
        if (example := _correct(declared.tensor_type.shape, seen, runs.context)) is not None:
            message = f"it is declared {declared_text(port.info.type)}, and a run gives {list(example)}"
            declare = partial(Edit.declare, port=port, declared=declared)
            yield Problem(message, Repair(f"declare it {declared_text(declared)}", declare), subject=port.value.name)


def _is_doubtful(port: Port, context: Context) -> bool:
    """Whether it declares a number, or an input's size, where only a run tells."""
    value = port.value
    if port.info is None or value.removed or not value.producer or not port.info.type.tensor_type.HasField("shape"):
        return False
    if value.fact.shape is None or value.exports:
        return bool(value.exports)
    return any(
        (stated.HasField("dim_value") or stated.dim_param in context.symbols.named) and not algebra.on_inputs(dim)
        for stated, dim in zip(port.info.type.tensor_type.shape.dim, value.fact.shape)
    )


def _has_its_size_broadcast(port: Port, sizes: Mapping[Dim, int], context: Context) -> bool:
    """A size that is declared as one of two which broadcast says that only the other is meant to be 1."""
    assert port.info is not None
    for stated, dim in zip(port.info.type.tensor_type.shape.dim, port.value.fact.shape or ()):
        symbol = context.symbols.named.get(stated.dim_param)
        if sizes.get(symbol) == 1 and isinstance(dim, algebra.Max) and symbol in dim.args:
            return True
    return False


def _correct(declared: onnx.TensorShapeProto, seen: Sequence[Seen], context: Context) -> tuple[int, ...] | None:
    """Clear what the runs refute. Returns a shape that refutes it."""
    ranks = {len(shape) for _, shape in seen}
    # A rank that changes from run to run cannot be declared at all.
    if len(ranks) == 1 and ranks != {len(declared.dim)}:
        del declared.dim[:]
        declared.dim.extend(onnx.TensorShapeProto.Dimension() for _ in seen[0][1])
        return seen[0][1]
    example = None
    for sizes, shape in seen:
        for dim, size in zip(declared.dim, shape) if len(shape) == len(declared.dim) else ():
            if _stated_size(dim, sizes, context) not in (None, size):
                dim.ClearField("value")
                example = shape
    return example


def _stated_size(dim: onnx.TensorShapeProto.Dimension, sizes: Mapping[Dim, int], context: Context) -> int | None:
    if dim.HasField("dim_value"):
        return dim.dim_value
    is_sum = dim.dim_param and context.symbols.parsed(dim.dim_param) is not None
    return None if is_sum else sizes.get(context.symbols.named.get(dim.dim_param))

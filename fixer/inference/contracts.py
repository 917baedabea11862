"""Holds a node against its schema, and against the operand ranks that schemas do not state."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from onnx import AttributeProto

from ..graph import dtypes, schemas
from ..graph.facts import Fact
from ..graph.schemas import Formal, Schema
from ..graph.view import Fault, Node


@dataclass(frozen=True)
class Operand:
    """`forgiven` is what the checker and onnxruntime take besides: one element at rank 0 or 1, or any rank."""

    rank: int
    forgiven: Literal["nothing", "single", "any"] = "nothing"
    single: bool = False
    """Whether a vector must hold exactly one element."""


_SCALAR, _SCALAR_OR_SINGLE, _ANY_SCALAR = Operand(0), Operand(0, "single"), Operand(0, "any")
_VECTOR, _VECTOR_OR_SINGLE, _ANY_VECTOR = Operand(1), Operand(1, "single"), Operand(1, "any")
_REDUCTIONS = "L1 L2 LogSum LogSumExp Max Mean Min Prod Sum SumSquare"
_ROWS: list[tuple[str, str, Operand]] = [
    ("Clip", "min max", _SCALAR_OR_SINGLE),
    ("CumSum CumProd", "axis", _SCALAR_OR_SINGLE),
    ("Range", "start limit delta", _SCALAR_OR_SINGLE),
    ("Trilu", "k", _SCALAR_OR_SINGLE),
    ("OneHot", "depth", _SCALAR_OR_SINGLE),
    ("OneHot", "values", _VECTOR),
    ("Pad", "constant_value", _ANY_SCALAR),
    ("Pad", "pads axes", _VECTOR),
    ("If", "cond", _ANY_SCALAR),
    ("Loop", "M", _ANY_SCALAR),
    ("Loop", "cond", _SCALAR_OR_SINGLE),
    ("STFT", "frame_step", _SCALAR_OR_SINGLE),
    ("STFT", "frame_length", _SCALAR),
    ("STFT", "window", _VECTOR),
    ("DFT", "dft_length axis", _SCALAR),
    ("Dropout", "ratio training_mode", _SCALAR),
    ("HannWindow HammingWindow BlackmanWindow", "size", _SCALAR),
    ("MelWeightMatrix", "num_mel_bins dft_length", _SCALAR),
    ("MelWeightMatrix", "sample_rate lower_edge_hertz upper_edge_hertz", _SCALAR_OR_SINGLE),
    ("NonMaxSuppression", "max_output_boxes_per_class iou_threshold score_threshold", _ANY_SCALAR),
    ("SequenceAt SequenceInsert SequenceErase", "position", _ANY_SCALAR),
    ("QuantizeLinear", "y_scale y_zero_point", _VECTOR_OR_SINGLE),
    ("DequantizeLinear", "x_scale x_zero_point", _VECTOR_OR_SINGLE),
    ("QLinearConv", "x_scale x_zero_point y_scale y_zero_point", _SCALAR_OR_SINGLE),
    ("QLinearConv", "w_scale w_zero_point", _VECTOR_OR_SINGLE),
    ("ConvInteger", "x_zero_point w_zero_point", _VECTOR_OR_SINGLE),
    ("Conv ConvTranspose QLinearConv", "B", _VECTOR),
    ("Unsqueeze", "axes", _VECTOR_OR_SINGLE),
    (" ".join(f"Reduce{name}" for name in _REDUCTIONS.split()) + " Squeeze", "axes", _VECTOR),
    ("Reshape CenterCropPad", "shape", _VECTOR),
    ("Slice", "starts ends axes steps", _VECTOR),
    ("Split", "split", _VECTOR),
    ("Tile", "repeats", _VECTOR),
    ("TopK", "K", Operand(1, single=True)),
    ("BatchNormalization", "scale B mean var input_mean input_var", _VECTOR),
    ("InstanceNormalization", "scale B", _VECTOR),
    ("GroupNormalization", "scale bias", _VECTOR),
    ("RNN GRU LSTM ReverseSequence", "sequence_lens", _VECTOR),
    ("RoiAlign", "batch_indices", _VECTOR),
    ("Col2Im", "image_shape block_shape", _VECTOR),
    ("AffineGrid", "size", _VECTOR),
    ("ConstantOfShape", "input", _VECTOR),
    ("Expand", "shape", _ANY_VECTOR),
    ("Resize Upsample", "roi scales sizes", _ANY_VECTOR),
    ("Attention", "nonpad_kv_seqlen", _VECTOR),
    ("MaxUnpool", "output_shape", _VECTOR),
    ("Unpack", "count", _SCALAR),
    ("Compress", "condition", _ANY_VECTOR),
]
OPERANDS: dict[str, dict[str, Operand]] = {}
for _ops, _names, _operand in _ROWS:
    for _op in _ops.split():
        OPERANDS.setdefault(_op, {}).update(dict.fromkeys(_names.split(), _operand))


def rank_mismatches(node: Node) -> Iterator[tuple[int, Operand, bool]]:
    """Each input whose rank is not the stated one: its index, its contract, and whether that is forgiven."""
    schema = node.schema
    if schema is None or node.attr("block_size") or node.attr("spatial") == 0:
        return
    for name, operand in OPERANDS.get(node.op, {}).items():
        value = node.input(name)
        if value is None or (shape := value.fact.shape) is None:
            continue
        several = (operand.single or operand.rank == 0) and any(isinstance(d, int) and d != 1 for d in shape)
        if len(shape) != operand.rank or several:
            forgiven = operand.forgiven == "any" or (operand.forgiven == "single" and len(shape) <= 1)
            yield schema.input_index[name], operand, forgiven and not several


bends = rank_mismatches
"""Its released name."""


def operand_fault(node: Node, index: int, operand: Operand) -> Fault:
    assert node.schema is not None
    value = node.inputs[index]
    wanted = "a scalar" if operand.rank == 0 else "a vector of one element" if operand.single else "a vector"
    return Fault(
        "operand", f"{node.schema.input(index).name} {value.name!r} is {value.fact}, and must be {wanted}", index
    )


def form_fault(node: Node, schema: Schema) -> Fault | None:
    kinds = tuple((name, stored[1].type if (stored := node.stored_attrs.get(name)) else None) for name in node.attrs)
    message = _form_message(schema, kinds, tuple([bool(value.name) for value in node.inputs]), len(node.outputs))
    counts_parts = schema.op == "Split" and schema.since >= 18
    if message is None and counts_parts and (node.input("split") is None) == ("num_outputs" not in node.attrs):
        message = "takes either the input 'split' or the attribute 'num_outputs'"
    return None if message is None else Fault("form", f"{node.op} at opset {node.opset} {message}")


@functools.lru_cache(maxsize=1 << 12)
def _form_message(
    schema: Schema, kinds: tuple[tuple[str, int | None], ...], given: tuple[bool, ...], outputs: int
) -> str | None:
    for name, kind in kinds:
        spec = schema.attributes.get(name)
        if spec is None and not name.startswith("__"):
            return f"has no attribute {name!r}"
        if spec is not None and kind not in (None, spec.kind):
            found, wanted = (AttributeProto.AttributeType.Name(k or 0).lower() for k in (kind, spec.kind))
            return f"takes its attribute {name!r} as {wanted}, not as {found}"
    for name in schema.required:
        if name not in dict(kinds):
            return f"needs the attribute {name!r}"
    if len(given) not in schema.input_counts:
        return f"does not take {len(given)} inputs: its inputs are {', '.join(schema.input_index) or 'none'}"
    if outputs not in schema.output_counts:
        return f"does not give {outputs} outputs"
    for index, present in enumerate(given):
        if not present and not schema.input(index).optional:
            return f"needs its input {schema.input(index).name!r}, whose name is empty"
    return None


TypeKey = int | str | None


def type_key(fact: Fact | None) -> TypeKey:
    """A tensor's element type, or the name of another kind of type."""
    return None if fact is None else (fact.dtype or None) if fact.kind == "tensor" else fact.type_name


def allows(formal: Formal, key: TypeKey) -> bool:
    if isinstance(key, str):
        # Schemas write a map's values without "tensor".
        return key in formal.types or ("map(" in key and key.replace("tensor(", "").replace(")", "", 1) in formal.types)
    return key is None or key in formal.dtypes


@functools.lru_cache(maxsize=1 << 12)
def bind_types(schema: Schema, keys: tuple[TypeKey, ...], outputs: int) -> tuple[Fault | None, tuple[int, ...]]:
    """The first fault in the input types, and each output's element type where the schema settles it."""
    fault: Fault | None = None
    bound: dict[str | None, tuple[int, TypeKey]] = {}
    for index, key in enumerate(keys):
        formal = schema.input(index)
        if key is None:
            continue
        if not allows(formal, key):
            fault = fault or Fault("type", f"{schema.op} does not take {_name(key)} as {formal.name}", index)
        first, known = bound.setdefault(formal.variable, (index, key))
        if formal.variable and known != key:
            pair = f"{schema.input(first).name} is {_name(known)} and {formal.name} is {_name(key)}"
            fault = fault or Fault("type", f"the operands of {schema.op} must share a type, but {pair}", index)
            bound[formal.variable] = first, 0
    results = []
    for formal in map(schema.output, range(outputs)):
        key = bound[formal.variable][1] if formal.variable and formal.variable in bound else None
        only = next(iter(formal.dtypes), 0) if len(formal.types) == 1 else 0
        results.append(only or (key if isinstance(key, int) else 0))
    return fault, tuple(results)


def _name(key: TypeKey) -> str:
    return dtypes.name(key) if isinstance(key, int) else str(key)


def operator_fault(node: Node, schema: Schema | None) -> Fault | None:
    if schema is not None:
        return Fault("operator", f"{node.op} is deprecated at opset {node.opset}") if schema.deprecated else None
    if node.domain not in schemas.STANDARD_DOMAINS:
        return None
    if versions := schemas.history(node.op, node.domain):
        return Fault(
            "operator", f"{node.op} exists from opset {versions[0].since}, and the model declares {node.opset}"
        )
    domain = f"the domain {node.domain}" if node.domain else "the default domain"
    return Fault("operator", f"no opset of {domain} has an operator {node.op!r}, and the model does not define it")

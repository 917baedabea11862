"""What the targets share that have a converter, and whose files hold fewer types than ONNX."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

from . import devices

if TYPE_CHECKING:
    import onnx

    from fixer.plugin import Node

_ALSO_IN_INT32 = ("CumSum", "Div", "Mod", "ReduceMax", "ReduceMin", "ReduceSum", "TopK")


def keeps_integers(node: Node) -> bool:
    """Whether it was seen to be computed in int32, and not by way of floats."""
    return devices.is_plain_on_integers(node) or node.is_op(*_ALSO_IN_INT32)


def conformed(got: Any, wanted: Any) -> Any:
    """For a runtime that keeps neither the width of a type nor the axes of size 1."""
    if not hasattr(wanted, "shape") or got.squeeze().shape != wanted.squeeze().shape:
        return got
    # A cast would hide a fraction where an integer belongs, and a 2 where a bool does.
    held = got.astype(wanted.dtype)
    is_lossy = wanted.dtype.kind in "biu" and (held != got).any()
    return (got if is_lossy else held).reshape(wanted.shape)


def ports(model: onnx.ModelProto) -> Iterator[tuple[str, onnx.ValueInfoProto]]:
    """The inputs that are fed and the outputs, each with the word for its side."""
    weights = {tensor.name for tensor in model.graph.initializer}
    yield from (("input", info) for info in model.graph.input if info.name not in weights)
    yield from (("output", info) for info in model.graph.output)


def type_of(info: onnx.ValueInfoProto) -> str:
    """As numpy calls it."""
    import onnx

    number = info.type.tensor_type.elem_type
    return str(onnx.helper.tensor_dtype_to_np_dtype(number)) if number else ""


def on_types(runtime: str, held: Mapping[tuple[str, str], tuple[str, str]]) -> Iterator[str]:
    """`held` has the declared type and the runtime's, by side and name."""
    names: dict[tuple[str, str, str], list[str]] = {}
    for (side, name), (declared, its_type) in held.items():
        if declared != its_type:
            names.setdefault((side, declared, its_type), []).append(repr(name))
    for (side, declared, its_type), listed in names.items():
        subject = f"the {side} {listed[0]} is" if len(listed) == 1 else f"the {side}s {', '.join(listed)} are"
        yield f"in {runtime} {subject} {its_type}, and not {declared}"

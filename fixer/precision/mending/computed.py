"""Constants that nodes compute, such as a transposed weight or a zero point from a ConstantOfShape."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import onnx

from ...graph.dtypes import Array
from ...graph.region import reads
from ...inference.traits import Trait, has_trait
from ...running.executor import Executor
from .draft import DEQUANTIZE, QUANTIZE, MixDraft
from .scopes import is_quantized, subgraphs


def names(draft: MixDraft) -> list[str]:
    """What a DequantizeLinear gives is left out, as a cure may change it."""
    found: dict[str, None] = {}
    for node in draft.nodes:
        if node.op_type == DEQUANTIZE or has_trait(node.op_type, Trait.RANDOM) or any(subgraphs(node)):
            continue
        if all(name in draft.constants or name in found for name in reads(node)):
            found.update({name: None for name in node.output if name and name not in draft.constants})
    return list(found)


def quantized_operands(draft: MixDraft) -> list[str]:
    """Those that may be integer weights, scales or zero points."""
    has_rescaling = any(node.op_type.endswith("Integer") for node in draft.nodes)

    def is_wanted(name: str) -> bool:
        readers = {reader.op_type for reader in draft.readers(name)}
        if draft.producer(name, QUANTIZE) or (has_rescaling and "Mul" in readers):
            return True
        return any(map(is_quantized, readers))

    return list(filter(is_wanted, names(draft)))


def evaluated(executor: Executor, draft: MixDraft, wanted: Sequence[str]) -> dict[str, Array]:
    """A value that the runtime cannot hand over, such as one of 4 bits, is left out."""
    if not wanted:
        return {}
    nodes = list(draft.in_order(wanted))
    made = {name for node in nodes for name in node.output}
    read = dict.fromkeys(name for node in nodes for name in node.input if name and name not in made)
    outputs = [onnx.ValueInfoProto(name=name) for name in wanted]
    graph = onnx.helper.make_graph(nodes, "constants", [], outputs, [draft.constants[name] for name in read])
    source = draft.model
    model = onnx.helper.make_model(
        graph, opset_imports=source.opset_import, functions=source.functions, ir_version=max(source.ir_version, 4)
    )
    arrays = executor.run_model(executor.runtimes.evaluators[0], model, [{}]).outputs(0)
    if arrays is not None:
        return {name: array for name, array in zip(wanted, arrays) if _is_whole(draft, name, array)}
    if len(wanted) == 1:
        return {}
    middle = len(wanted) // 2
    return evaluated(executor, draft, wanted[:middle]) | evaluated(executor, draft, wanted[middle:])


def _is_whole(draft: MixDraft, name: str, array: object) -> bool:
    """onnxruntime hands a float8 over as its bytes."""
    if not isinstance(array, np.ndarray) or array.dtype.kind not in "iuf":
        return False
    own = onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
    return bool(draft.types.get(name, own) == own)

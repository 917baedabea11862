"""A float16 model computed in float32, where chosen values keep the range of float16.

A CPU computes most float16 operators in float32, and so hides what a GPU would do. Here nothing is left to it.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Collection, Iterator, Mapping

import numpy as np
import onnx
from onnx.helper import make_node

from ..files.protos import copied
from ..graph import dtypes
from ..graph.dtypes import Array
from ..graph.region import Region
from ..running.executor import Executor
from ..runtimes.runtime import Feeds

ROUNDS_TO_INFINITY = 65520.0
SMALLEST_NORMAL = 2.0**-14
_SMALLEST = 2.0**-24
# Adding this to a float32 below it rounds that to a whole number.
_WHOLE = 3 * 2.0**22


def widened(executor: Executor, region: Region, constants: Mapping[str, Array]) -> Region:
    """Every value keeps its name. `constants` are put in the place of stored ones."""
    stored, nodes = dict(region.constants), []
    for name, tensor in region.constants.items():
        if tensor.data_type == dtypes.FLOAT16 and name not in constants:
            stored[f"{name}/stored"] = stored.pop(name)
            nodes.append(make_node("Cast", [f"{name}/stored"], [name], to=dtypes.FLOAT))
    stored |= {name: onnx.numpy_helper.from_array(array.astype(np.float32)) for name, array in constants.items()}
    nodes += [
        _widen(executor, copied(node)) for node in region.nodes if not any(name in constants for name in node.output)
    ]
    facts = {
        n: fact.with_dtype(dtypes.FLOAT) if fact.dtype == dtypes.FLOAT16 else fact for n, fact in region.facts.items()
    }
    functions = list(map(copied, region.functions))
    for node in (node for function in functions for node in function.node):
        _widen(executor, node)
    return dataclasses.replace(region, nodes=nodes, constants=stored, facts=facts, functions=functions)


def widened_feeds(feeds: Feeds) -> Feeds:
    return {name: a.astype(np.float32) if getattr(a, "dtype", None) == np.float16 else a for name, a in feeds.items()}


def _widen(executor: Executor, node: onnx.NodeProto) -> onnx.NodeProto:
    for attribute in node.attribute:
        if attribute.name in ("to", "dtype", "output_dtype") and attribute.i == dtypes.FLOAT16:
            attribute.i = dtypes.FLOAT
        body = attribute.g
        for tensor in (attribute.t, *body.initializer):
            if tensor.data_type == dtypes.FLOAT16:
                tensor.CopyFrom(onnx.numpy_helper.from_array(executor.array(tensor).astype(np.float32), tensor.name))
        for info in (*body.input, *body.output, *body.value_info):
            if info.type.tensor_type.elem_type == dtypes.FLOAT16:
                info.type.tensor_type.elem_type = dtypes.FLOAT
        for inner in body.node:
            _widen(executor, inner)
    return node


def with_half_range(region: Region, names: Collection[str]) -> Region:
    """These values become infinite past the largest float16, and round to its steps near 0."""
    nodes, stored = list[onnx.NodeProto](), dict(region.constants)
    numbers = {"top": ROUNDS_TO_INFINITY, "inf": np.inf, "normal": SMALLEST_NORMAL, "step": _SMALLEST, "whole": _WHOLE}
    stored |= {f"half/{key}": onnx.numpy_helper.from_array(np.array(n, np.float32)) for key, n in numbers.items()}
    for name in (name for name in names if name in stored):
        stored[f"{name}/exact"] = stored.pop(name)
        nodes += _limited(name)
    for node in region.nodes:
        limited = [name for name in node.output if name in names]
        nodes.append(copied(node) if limited else node)
        if limited:
            nodes[-1].output[:] = [f"{name}/exact" if name in names else name for name in node.output]
        nodes += [step for name in limited for step in _limited(name)]
    return dataclasses.replace(region, nodes=nodes, constants=stored)


def _limited(name: str) -> Iterator[onnx.NodeProto]:
    steps = {
        "size": ("Abs", "exact"),
        "steps": ("Div", "exact", "half/step"),
        "shifted": ("Add", "steps", "half/whole"),
        "count": ("Sub", "shifted", "half/whole"),
        "rounded": ("Mul", "count", "half/step"),
        "is_small": ("Less", "size", "half/normal"),
        "low": ("Where", "is_small", "rounded", "exact"),
        "is_in_range": ("Less", "size", "half/top"),
        "infinite": ("Mul", "exact", "half/inf"),
        "": ("Where", "is_in_range", "low", "infinite"),
    }
    for result, (op, *operands) in steps.items():
        inputs = [each if "/" in each else f"{name}/{each}" for each in operands]
        yield make_node(op, inputs, [f"{name}/{result}" if result else name])

"""The sums inside one operator, which a GPU may keep in float16 although the result is small."""

from __future__ import annotations

import dataclasses
from collections.abc import Collection, Iterator

import numpy as np
import onnx
from onnx.helper import make_node

from ..files.protos import copied
from ..graph import dtypes
from ..graph.region import Region, integer_attribute
from ..running.executor import Executor
from ..runtimes.runtime import Feeds
from .widened import ROUNDS_TO_INFINITY

_MEANS = ("ReduceMean", "GlobalAveragePool")


def overflowing(executor: Executor, region: Region, names: Collection[str], feeds: Feeds) -> dict[str, float]:
    """`region` computes in float32. Of these values, each whose node has a sum past float16, with that sum's size."""
    due = set(names)
    steps = {node.output[0]: list(_sum_of(node)) for node in region.nodes if node.output and node.output[0] in due}
    peaks = [
        node
        for name, nodes in steps.items()
        if nodes
        for node in (*nodes, make_node("ReduceMax", [f"{name}/sum"], [f"{name}/largest sum"], keepdims=0))
    ]
    measured = [name for name, nodes in steps.items() if nodes]
    with_sums = dataclasses.replace(region, nodes=[*region.nodes, *peaks])
    found = executor.inner_values(with_sums, [f"{name}/largest sum" for name in measured], feeds) or {}
    sizes = {name: float(found.get(f"{name}/largest sum", 0)) for name in measured}
    return {name: size for name, size in sizes.items() if ROUNDS_TO_INFINITY <= size < np.inf}


def with_overflows(region: Region, names: Collection[str]) -> Region:
    """These values are NaN where the sum inside their node leaves float16."""
    nodes, stored = list[onnx.NodeProto](), dict(region.constants)
    numbers = {"sum/top": ROUNDS_TO_INFINITY, "sum/lost": np.nan}
    stored |= {name: onnx.numpy_helper.from_array(np.array(number, np.float32)) for name, number in numbers.items()}
    for node in region.nodes:
        if not node.output or (name := node.output[0]) not in names:
            nodes.append(node)
            continue
        whole = copied(node)
        whole.output[0] = f"{name}/whole"
        fits = make_node("Less", [f"{name}/sum", "sum/top"], [f"{name}/fits"])
        nodes += [whole, *_sum_of(node, whole.output[0]), fits]
        nodes.append(make_node("Where", [fits.output[0], whole.output[0], "sum/lost"], [name]))
    return dataclasses.replace(region, nodes=nodes, constants=stored)


def _sum_of(node: onnx.NodeProto, result: str = "") -> Iterator[onnx.NodeProto]:
    """The nodes that give the magnitude of its sum, as NAME/sum. None for an operator whose sum is its result."""
    name, op = node.output[0], node.op_type
    result = result or name

    def step(op: str, *inputs: str, output: str = "", **attributes: object) -> onnx.NodeProto:
        return make_node(op, inputs, [f"{name}/{output or op}"], **attributes)  # type: ignore[arg-type]

    if op in _MEANS:
        yield from (step("Size", node.input[0], output="all"), step("Size", result, output="results"))
        yield from (step("Div", f"{name}/all", f"{name}/results"), step("Cast", f"{name}/Div", to=dtypes.FLOAT))
        yield from (step("Abs", result), step("Mul", f"{name}/Abs", f"{name}/Cast", output="sum"))
    elif op == "AveragePool":
        (window,) = (attribute.ints for attribute in node.attribute if attribute.name == "kernel_shape")
        yield step("Constant", value=onnx.numpy_helper.from_array(np.array(np.prod(window), np.float32)))
        yield from (step("Abs", result), step("Mul", f"{name}/Abs", f"{name}/Constant", output="sum"))
    elif op == "ReduceL2" or (op in ("LpPool", "GlobalLpPool") and integer_attribute(node, "p", 2) == 2):
        yield step("Mul", result, result, output="sum")
    elif op == "ReduceLogSum":
        yield step("Exp", result, output="sum")
    elif op == "LpNormalization" and integer_attribute(node, "p", 2) == 2:
        # Each input is its result times the norm, and a zero tells nothing.
        yield from (step("Div", node.input[0], result), step("IsNaN", f"{name}/Div"))
        yield step("Where", f"{name}/IsNaN", result, f"{name}/Div")
        yield step("Mul", f"{name}/Where", f"{name}/Where", output="sum")

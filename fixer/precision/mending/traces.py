"""The kernels that onnxruntime goes through in one run, once its optimizer has fused what it can."""

from __future__ import annotations

import json
import math
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import onnx
from onnx import GraphProto, NodeProto, TensorProto

from ...files.protos import bodies, copied
from ...running.executor import Executor
from ...runtimes.runtime import Feeds, Runs, Runtime

_Shape = tuple[int, ...]


@dataclass(frozen=True)
class Step:
    """One call of a kernel. A node in a loop has one for each turn."""

    node: NodeProto
    inputs: Sequence[_Shape]
    """Without the weights that the kernel has packed."""
    outputs: Sequence[_Shape]
    constants: Mapping[int, TensorProto]
    """By their place among the node's inputs, and without their elements."""

    @property
    def elements(self) -> int:
        return sum(map(math.prod, self.outputs))


def traced(
    executor: Executor,
    runtime: Runtime,
    model: onnx.ModelProto,
    feeds: Feeds,
    others: Sequence[Feeds] = (),
    *,
    optimize: bool = True,
) -> tuple[list[Step], Runs | None]:
    """The steps on `feeds`, and timed runs on `others`, with one load. Nothing where the runtime does not tell."""
    with tempfile.TemporaryDirectory(prefix="fix-", ignore_cleanup_errors=True) as folder:
        runs = executor.run_model(
            runtime,
            _with_names(model),
            [feeds, *others],
            in_exact_form=True,
            optimize=optimize,
            timed=True,
            trace=folder,
        )
        profile = next(Path(folder).glob("profile*.json"), None)
        if runs.outputs(0) is None or profile is None:
            return [], None
        graph = onnx.load(Path(folder, "optimized.onnx"), load_external_data=False)
        steps = list(_steps(graph, profile.read_text("utf-8", "replace")))
    seconds = {index - 1: taken for index, taken in runs.seconds.items() if index}
    return steps, Runs(runtime, None, runs.results[1:], seconds=seconds)


def _with_names(model: onnx.ModelProto) -> onnx.ModelProto:
    """The profile knows a node only by its name, and does not escape that."""
    model = copied(model)
    for number, node in enumerate(node for body in bodies(model) for node in body.node):
        node.name = f"node{number}"
    return model


def _steps(model: onnx.ModelProto, profile: str) -> Iterator[Step]:
    graphs = [body for body in bodies(model) if isinstance(body, GraphProto)]
    nodes = {(node.name, node.op_type): node for graph in graphs for node in graph.node}
    stored = {
        tensor.name: TensorProto(dims=tensor.dims, data_type=tensor.data_type)
        for graph in graphs
        for tensor in graph.initializer
    }
    try:
        events = json.loads(profile, strict=False)
    except json.JSONDecodeError:
        # The optimizer names some nodes after values, whose names may hold a quote.
        return
    for event in events:
        if event["cat"] != "Node" or not event["name"].endswith("_kernel_time"):
            continue
        op = event["args"]["op_name"]
        # A copy, as a node keeps its whole model in memory.
        node = copied(nodes.get((event["name"].removesuffix("_kernel_time"), op), NodeProto(op_type=op)))
        inputs, outputs = (
            [tuple(shape) for typed in event["args"].get(side, ()) for shape in typed.values()]
            for side in ("input_type_shape", "output_type_shape")
        )
        yield Step(node, inputs, outputs, {i: stored[name] for i, name in enumerate(node.input) if name in stored})

"""Converts with onnx2tf, and runs the file in LiteRT's interpreter."""

from __future__ import annotations

import contextlib
import functools
import gc
import importlib
import io
import json
import os
import re
import tempfile
from collections.abc import Callable
from importlib import metadata
from pathlib import Path
from typing import Any

os.environ["TQDM_DISABLE"] = os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import layouts
import numpy as np
import onnx
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType
from onnx2tf.onnx2tf import convert

# The converter collects garbage twice a call, which would walk all of its modules each time.
importlib.import_module("onnx2tf.tflite_builder")
gc.freeze()


def version() -> str:
    return metadata.version("ai-edge-litert")


def load(path: str, request: dict[str, Any]) -> Callable[[dict[str, Any]], list[Any]]:
    model, names = onnx.load(path), request["inputs"]
    shapes = [_declared_shape(info) for info in model.graph.output]
    if request.get("is_part"):
        _keep_hidden_layouts(model, shapes)
        if not names:
            # LiteRT loads no model without an input.
            model.graph.input.append(onnx.helper.make_tensor_value_info("unread", onnx.TensorProto.FLOAT, [1]))
    file = Path(request["export"]) if "export" in request else None
    content = file.read_bytes() if file and file.exists() else _converted(model.SerializeToString(), tuple(names))
    _require_built_in_operators(content)
    if file:
        file.write_bytes(content)
    interpreter = Interpreter(model_content=content, num_threads=1)
    inputs, outputs = interpreter.get_input_details(), interpreter.get_output_details()
    if (len(inputs), len(outputs)) != (max(len(names), 1), len(shapes)):
        raise RuntimeError(f"the converted model has {len(inputs)} inputs and {len(outputs)} outputs")
    if request["shapes"]:
        _allocate(interpreter, content, [request["shapes"][0][name] for name in names])
    are_moved = [layouts.is_moved(shape, _converted_shape(port)) for shape, port in zip(shapes, outputs)]
    described = map(_described, [*inputs, *outputs], [False] * len(inputs) + are_moved)
    print(f"\ninterface {json.dumps(list(described))}", flush=True)

    def run(feeds: dict[str, Any]) -> list[Any]:
        _allocate(interpreter, content, [feeds[name].shape for name in names])
        for name, port in zip(names, inputs):
            interpreter.set_tensor(
                port["index"], feeds[name].astype(port["dtype"]).reshape(feeds[name].shape or port["shape"])
            )
        try:
            interpreter.invoke()
        except RuntimeError as error:
            raise _with_its_node(error, content) from None
        values = (interpreter.get_tensor(port["index"]) for port in outputs)
        return [np.moveaxis(value, -1, 1) if is_moved else value for value, is_moved in zip(values, are_moved)]

    return run


@functools.lru_cache(maxsize=1)
def _converted(model: bytes, inputs: tuple[str, ...]) -> bytes:
    """The converter overwrites its input, so it gets a copy. It prints only its progress."""
    with tempfile.TemporaryDirectory(dir=".") as folder, contextlib.chdir(folder):
        Path("model.onnx").write_bytes(model)
        with contextlib.redirect_stdout(io.StringIO()):
            convert(
                input_onnx_file_path="model.onnx",
                output_folder_path="out",
                # It looks for them after it has replaced the colons.
                keep_shape_absolutely_input_names=[name.replace(":", "__") for name in inputs],
                not_use_onnxsim=True,
                verbosity="error",
            )
        return Path("out", "model_float32.tflite").read_bytes()


def _keep_hidden_layouts(model: onnx.ModelProto, shapes: list[layouts.Shape]) -> None:
    """What the rule `kept-layout` does for a whole model. Inside it, these values would have their own layout."""
    kept = {node.output[0] for node in model.graph.node if node.op_type in layouts.KEEP_A_LAYOUT}
    for info, shape in zip(model.graph.output, shapes):
        if info.name not in kept and layouts.would_hide_a_move(shape):
            model.graph.node.append(onnx.helper.make_node("Identity", [info.name], [f"{info.name}/kept"]))
            info.name += "/kept"


def _require_built_in_operators(content: bytes) -> None:
    """A Flex operator is a custom one too."""
    model = schema.Model.GetRootAs(content)
    codes = [model.OperatorCodes(index).CustomCode() for index in range(model.OperatorCodesLength())]
    graphs = [model.Subgraphs(index) for index in range(model.SubgraphsLength())] if any(codes) else []
    operators = ((graph, graph.Operators(index)) for graph in graphs for index in range(graph.OperatorsLength()))
    custom = [
        (code.decode(), _result_of(graph, each)) for graph, each in operators if (code := codes[each.OpcodeIndex()])
    ]
    if custom:
        raise RuntimeError(f"not built in {json.dumps(custom)}")


def _result_of(graph: Any, operator: Any) -> str:
    return str(graph.Tensors(operator.Outputs(0)).Name().decode())


def _allocate(interpreter: Any, content: bytes, shapes: list[tuple[int, ...]]) -> None:
    try:
        _resize(interpreter, shapes)
    except RuntimeError as error:
        # XNNPACK, which is on by default, names no node. The built-in kernels do.
        plain = OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
        try:
            _resize(Interpreter(model_content=content, experimental_op_resolver_type=plain), shapes)
        except RuntimeError as plain_error:
            raise _with_its_node(plain_error, content) from None
        raise RuntimeError(f"{error} (it loads without XNNPACK)") from None


def _resize(interpreter: Any, shapes: list[tuple[int, ...]]) -> None:
    for shape, port in zip(shapes, interpreter.get_input_details()):
        if shape and tuple(port["shape"]) != tuple(shape):
            interpreter.resize_tensor_input(port["index"], shape, strict=True)
    interpreter.allocate_tensors()


def _with_its_node(error: RuntimeError, content: bytes) -> RuntimeError:
    """LiteRT numbers its nodes. The converter names most results as the ONNX model does."""
    sentence, graph = " ".join(str(error).split()), schema.Model.GetRootAs(content).Subgraphs(0)
    numbers = re.findall(r"Node number (\d+)", sentence)
    if not numbers or int(numbers[-1]) >= graph.OperatorsLength():
        return RuntimeError(sentence)
    result = _result_of(graph, graph.Operators(int(numbers[-1])))
    return RuntimeError(f"{sentence.removesuffix('.')}, which gives {json.dumps(result)}")


def _declared_shape(info: onnx.ValueInfoProto) -> layouts.Shape:
    return [dim.dim_value or None for dim in info.type.tensor_type.shape.dim]


def _converted_shape(port: dict[str, Any]) -> layouts.Shape:
    return [int(size) if size >= 0 else None for size in port["shape_signature"]]


def _described(port: dict[str, Any], has_channels_last: bool) -> dict[str, Any]:
    shape, dtype = port["shape_signature"].tolist(), np.dtype(port["dtype"]).name
    return {"name": port["name"], "type": dtype, "shape": shape, "has_channels_last": has_channels_last}

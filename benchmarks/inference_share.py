"""Compares shape inferences by the share of dimensions that they resolve rightly, and by those that they get wrong.

python -m benchmarks.inference_share [MODEL...]

A dimension is resolved if it is a number or an expression of the inputs' dimensions. It is held against every
node output of the main graph in onnxruntime, at two sizes. Each tool gets the model without its annotations.
"""

import ast
import contextlib
import copy
import io
import logging
import math
import operator
import sys
import tempfile
import warnings
from fractions import Fraction
from pathlib import Path

import onnx

import fixer
from tests.support import in_onnxruntime

from . import published

_OPERATIONS = {
    ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul, ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv, ast.Mod: operator.mod, ast.Pow: operator.pow, ast.USub: operator.neg,
    "floor": math.floor, "ceiling": math.ceil, "ceil": math.ceil, "min": min, "max": max, "mod": operator.mod,
}  # fmt: skip


def _evaluated(tree, sizes):
    match tree:
        case ast.Constant(value):
            return Fraction(value)
        case ast.Name(name):
            return Fraction(sizes[name])
        case ast.BinOp(left, op, right):
            return _OPERATIONS[type(op)](_evaluated(left, sizes), _evaluated(right, sizes))
        case ast.UnaryOp(op, operand):
            return _OPERATIONS[type(op)](_evaluated(operand, sizes))
        case ast.Call(ast.Name(name), arguments):
            return _OPERATIONS[name.lower()](*(_evaluated(argument, sizes) for argument in arguments))
    raise KeyError(tree)


def _size(dim, sizes):
    if dim.HasField("dim_value"):
        return dim.dim_value
    with contextlib.suppress(KeyError, SyntaxError):
        return _evaluated(ast.parse(dim.dim_param, mode="eval").body, sizes)


def _from_annotations(model):
    types = {info.name: info.type.tensor_type for info in (*model.graph.output, *model.graph.value_info)}
    shapes = {name: found.shape.dim for name, found in types.items() if found.HasField("shape")}
    return lambda name, sizes: [_size(dim, sizes) for dim in shapes[name]] if name in shapes else None


def _onnxruntime(model):
    from onnxruntime.tools.symbolic_shape_infer import SymbolicShapeInference

    # Where it stops, what it found so far still counts.
    inference = SymbolicShapeInference(2**31 - 1, True, False, 0)
    with contextlib.suppress(Exception):
        inference._preprocess(model)
        while inference.run_:
            inference._infer_impl()
    return _from_annotations(inference.out_mp_)


def _onnx_shape_inference(model):
    import onnx_ir
    from onnx_shape_inference import infer_symbolic_shapes

    program = onnx_ir.from_proto(model)
    with contextlib.suppress(Exception):
        infer_symbolic_shapes(program)
    return _from_annotations(onnx_ir.to_proto(program))


TOOLS = {
    "fixer": lambda model: fixer.infer(model).shape_at,
    "onnx": lambda model: _from_annotations(onnx.shape_inference.infer_shapes(model, data_prop=True)),
    "onnxruntime": _onnxruntime,
    "onnx-shape-inference": _onnx_shape_inference,
}


def subject(name):
    """The model without annotations, and two sets of inputs."""
    if name in published.FILES:
        model, samples = onnx.load(published.download(name)), [published.feeds(name, length) for length in (4, 11)]
    else:
        from . import torch_models

        exporter, _, kind = name.partition(".")
        with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()):
            samples = [
                feeds for feeds, _ in torch_models.export(kind, Path(folder, "m.onnx"), dynamo=exporter == "dynamo")
            ]
            model = onnx.load(Path(folder, "m.onnx"))
    model.graph.ClearField("value_info")
    for info in model.graph.output:
        info.type.tensor_type.ClearField("shape")
    return model, samples


def real_shapes(model, feeds):
    """The sizes of the inputs' dimensions, and the shape of each node output."""
    probe = copy.deepcopy(model)
    names = [name for node in model.graph.node if "Sequence" not in node.op_type for name in node.output if name]
    probe.graph.ClearField("output")
    for name in names:
        probe.graph.node.append(onnx.helper.make_node("Shape", [name], [f"{name}/real"]))
        probe.graph.output.add(name=f"{name}/real")
    dims = ((info.type.tensor_type.shape.dim, feeds[info.name].shape) for info in model.graph.input)
    sizes = {dim.dim_param: size for claims, shape in dims for dim, size in zip(claims, shape) if dim.dim_param}
    return sizes, dict(zip(names, in_onnxruntime(probe, feeds)))


def score(shape_at, runs):
    right = wrong = total = 0
    for name, first in runs[0][1].items():
        said = [shape_at(name, sizes) for sizes, _ in runs]
        total += len(first)
        if said[0] is not None and len(said[0]) != len(first):
            wrong += max(len(first), 1)
        elif said[0] is not None:
            for axis in range(len(first)):
                if all(shape[axis] is not None for shape in said):
                    holds = all(shape[axis] == real[name][axis] for shape, (_, real) in zip(said, runs))
                    right, wrong = right + holds, wrong + (not holds)
    return f"{right / total:.1%}, {wrong} wrong"


def main(*names):
    warnings.simplefilter("ignore")
    logging.disable(logging.ERROR)
    exports = [f"{by}.{kind}" for kind in ("cached-attention", "strided-net") for by in ("torchscript", "dynamo")]
    print(f"| model | {' | '.join(TOOLS)} |\n|---|{'---|' * len(TOOLS)}")
    for name in names or ("kokoro", "piper", "minilm", *exports):
        model, samples = subject(name)
        runs = [real_shapes(model, feeds) for feeds in samples]
        print(
            f"| {name} | {' | '.join(score(tool(copy.deepcopy(model)), runs) for tool in TOOLS.values())} |", flush=True
        )


if __name__ == "__main__":
    main(*sys.argv[1:])

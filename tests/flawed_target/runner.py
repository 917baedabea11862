"""onnxruntime, with a flaw in all that it gives, so that no rewrite gets around it, or without an operator."""

from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnx.numpy_helper import from_array, to_array


def first_set_to(array, number):
    changed = array.copy()
    changed.flat[:1] = number
    return changed


def rounded(array):
    return array.astype(np.float16).astype(np.float32) if array.dtype == np.float32 else array


IN_FLOATS = {
    "sign": lambda y: -y,
    "gain": lambda y: y * y.dtype.type(1.15),
    "nan": lambda y: first_set_to(y, np.nan),
    "leak": lambda y: y + y.dtype.type(5e-7) * np.abs(y).max(initial=0),
    "large": lambda y: np.minimum(y, 100),
    "spike": lambda y: first_set_to(y, 3),
}

ON_SOME_INPUTS = {"silence": lambda x: not x.any(), "roomy": lambda x: min(x.shape[2:]) > 32}


def round_each_value(model):
    """Real float16, where an overflow is infinite."""
    graph = onnx.shape_inference.infer_shapes(model).graph
    infos = (*graph.input, *graph.value_info, *graph.output)
    floats = {info.name for info in infos if info.type.tensor_type.elem_type == onnx.TensorProto.FLOAT}
    floats |= {tensor.name for tensor in graph.initializer if tensor.data_type == onnx.TensorProto.FLOAT}
    nodes = []
    for place, node in enumerate(graph.node):
        for index, name in enumerate(node.input):
            if name in floats:
                half, node.input[index] = f"{place}/{index}/half", f"{place}/{index}"
                nodes.append(onnx.helper.make_node("Cast", [name], [half], to=onnx.TensorProto.FLOAT16))
                nodes.append(onnx.helper.make_node("Cast", [half], [node.input[index]], to=onnx.TensorProto.FLOAT))
        nodes.append(node)
    del model.graph.node[:]
    model.graph.node.extend(nodes)


def version():
    return "1.0"


def exported(path, file, flaw):
    model = onnx.load(path)
    if flaw == "wrong-file":
        model.graph.node[-1].op_type = "Abs"
    if flaw == "file-without-nan":
        model.graph.node[0].input[0] = "magnitude"
        model.graph.node.insert(0, onnx.helper.make_node("Abs", ["x"], ["magnitude"]))
    if flaw == "second-file":
        file.with_suffix(".weights").touch()
    if flaw != "no-file" and not file.exists():
        file.write_bytes(b"broken" if flaw == "broken-file" else model.SerializeToString())
    return model if flaw == "no-file" else onnx.load_from_string(file.read_bytes())


def load(path, request):
    options, flaw = onnxruntime.SessionOptions(), request["options"]["flaw"]
    model = exported(path, Path(request["export"]), flaw) if "export" in request else onnx.load(path)
    graph = model.graph
    if any(node.op_type == flaw for node in graph.node):
        raise ValueError(f"{flaw} is not supported")
    if flaw == "huge" and any(np.abs(to_array(each)).max() > 65504 for each in graph.initializer):
        raise ValueError("a constant is past the range of float16")
    for tensor in graph.initializer if flaw == "rounded" else ():
        tensor.CopyFrom(from_array(rounded(to_array(tensor)), tensor.name))
    if flaw == "half":
        round_each_value(model)
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)

    def flawed(output):
        if output.dtype.kind == "f":
            return IN_FLOATS.get(flaw, np.asarray)(output)
        return first_set_to(output, output.flat[:1] == 0) if flaw == "label" else output

    def run(feeds):
        if flaw == "size-1" and any(array.shape[:1] == (1,) for array in feeds.values()):
            raise ValueError("a batch of one row is not supported")
        if flaw == "rate" and feeds["rate"] == 16000:
            raise ValueError("this rate is not supported")
        if flaw.endswith("-if-odd") and any(size % 2 and size > 1 for array in feeds.values() for size in array.shape):
            if flaw.startswith("stops"):
                raise ValueError("an odd size is not supported")
            feeds = {name: -array for name, array in feeds.items()}
        if flaw == "rounded":
            feeds = {name: rounded(array) for name, array in feeds.items()}
        if flaw in ON_SOME_INPUTS and all(map(ON_SOME_INPUTS[flaw], feeds.values())):
            return [IN_FLOATS["sign"](output) for output in session.run(None, feeds)]
        if flaw == "negative":
            feeds = {name: np.maximum(array, array.dtype.type(0)) for name, array in feeds.items()}
        return [flawed(output) for output in session.run(None, feeds)]

    return run

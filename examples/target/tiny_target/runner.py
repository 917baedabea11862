import onnx
from onnx.reference import ReferenceEvaluator

OPERATORS = {"Constant", "Identity", "Add", "Sub", "Mul", "Div", "MatMul", "Exp", "Sqrt", "ReduceMax", "ReduceSum"}


def version():
    return "1.0"


def load(path, request):
    """Raise where the runtime refuses. Return what runs the model on a dict of arrays."""
    model = onnx.load(path)
    for node in model.graph.node:
        if node.op_type not in OPERATORS:
            raise ValueError(f"node {node.name!r} is a {node.op_type}, which is not supported")
    evaluator = ReferenceEvaluator(model)
    return lambda feeds: evaluator.run(request["outputs"], feeds)

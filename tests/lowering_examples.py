"""The examples on the lowerings' pages, and a rule that forces one lowering."""

import re

import numpy as np
import onnx

import fixer
from fixer.plugin import Inapplicable, Problem, Repair, Rule, replacing
from fixer.rewriter import registry

from .support import parse

LOWERINGS = {name: each for name, each in registry.lowerings().items() if each.__module__.startswith("fixer_rules")}
DOMAINS = {"com.microsoft": 1, "ai.onnx.ml": 3, "org.pytorch.aten": 1, "local": 1}


def examples_of(lowering):
    """The opset and the text of each."""
    found = re.findall(r"^example(?: at opset (\d+))?: (.*(?:\n +.*)*)", lowering.page, re.MULTILINE)
    return [(int(opset or 18), text) for opset, text in found]


EXAMPLES = {
    f"{name}-{number}": (lowering, *example)
    for name, lowering in LOWERINGS.items()
    for number, example in enumerate(examples_of(lowering))
}


def array_for(info, random, sizes):
    tensor = info.type.tensor_type
    shape = [
        sizes.setdefault(dim.dim_param, 3 + len(sizes)) if dim.dim_param else dim.dim_value for dim in tensor.shape.dim
    ]
    kind = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type)
    return np.asarray(
        random.standard_normal(shape) if kind.kind == "f" else random.integers(0, 2 if kind.kind == "b" else 4, shape),
        kind,
    )


def built(text, opset, random, change=lambda model: None):
    """The model, with its last node named `example`, and inputs for it."""
    imports = {"": opset} | {domain: version for domain, version in DOMAINS.items() if f"{domain}." in text}
    model = parse(text, imports=", ".join(f'"{domain}": {version}' for domain, version in imports.items()))
    model.graph.node[-1].name, feeds, sizes = "example", {}, {}
    for info in list(model.graph.input):
        feeds[info.name] = array_for(info, random, sizes)
        if info.name.startswith("w"):
            model.graph.initializer.append(onnx.numpy_helper.from_array(feeds.pop(info.name), info.name))
            model.graph.input.remove(info)
    change(model)
    return with_declared_outputs(model), feeds


def with_declared_outputs(model):
    values = fixer.infer(model).values
    for info in model.graph.output:
        found = values[info.name]
        if not info.type.WhichOneof("value") and found.type:
            dtype = onnx.TensorProto.DataType.Value(found.type[len("tensor(") : -1].upper())
            info.CopyFrom(onnx.helper.make_tensor_value_info(info.name, dtype, [None] * len(found.shape or ())))
    return model


class Unsuited(fixer.FixerError):
    """The lowering, or this variant of it, gives up on the node."""


def forcing(lowering, arguments):
    """A rule that applies the lowering to the node named `example`."""

    def write(op, node):
        try:
            return type(lowering).write(op, node, *arguments)
        except Inapplicable as reason:
            raise Unsuited(reason) from None

    class Forced(Rule):
        name, order = "forced", 0

        def match(self, node, context):
            if node.name != "example" or node.made_by:
                return None
            meaning = lowering.meaning and (lambda *arrays: lowering.meaning(node, *arrays))
            repair = Repair(
                "lower it",
                replacing(node, lambda op: write(op, node)),
                lowering.unsafe,
                meaning=meaning,
                error=lowering.error,
            )
            return Problem("it is the example", repair, by=lowering)

    return Forced


def variants_of(lowering):
    return [(variant,) for variant in lowering.variants] or [()]

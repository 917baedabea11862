"""Damages one random layer of each converted model, and counts how often `--against` names it first.

python -m benchmarks.damage [COUNT] [SEED]
"""

import io
import sys
import warnings
from collections import Counter

import numpy as np
import onnx
import torch
from onnx import numpy_helper
from torch import nn

import fixer

from . import conversions

WIDTH = 32
NETWORKS = {
    "perceptron": lambda: (
        nn.Sequential(*(part for _ in range(5) for part in (nn.Linear(WIDTH, WIDTH), nn.Tanh()))),
        (3, WIDTH),
    ),
    "convolutions": lambda: (
        nn.Sequential(*(part for _ in range(4) for part in (nn.Conv2d(8, 8, 3, padding=1), nn.LeakyReLU(0.3)))),
        (8, 9, 9),
    ),
    "encoder": lambda: (
        nn.Sequential(*(nn.TransformerEncoderLayer(WIDTH, 4, WIDTH, batch_first=True) for _ in range(2))),
        (6, WIDTH),
    ),
}
DAMAGES = {
    "float16": ("transposed", "overflow", "scale"),
    "dynamic": ("transposed", "scale"),
    "static": ("transposed", "scale"),
}


def exported(name, random):
    network, shape = NETWORKS[name]()
    for weight in (weight for weight in network.parameters() if weight.ndim > 1):
        nn.init.kaiming_normal_(weight, nonlinearity="linear")
    buffer = io.BytesIO()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(network.eval(), (torch.randn(4, *shape),), buffer, input_names=["x"], dynamo=False)
    return onnx.load_from_string(buffer.getvalue()), [
        {"x": random.standard_normal((4, *shape), np.float32)} for _ in range(16)
    ]


def damage(model, reference, kind, random):
    """Returns the name of the layer."""
    stored = {tensor.name: tensor for tensor in model.graph.initializer}
    square = {
        tensor.name
        for tensor in reference.graph.initializer
        if len(tensor.dims) > 1 and tensor.dims[0] == tensor.dims[1]
    }
    layers = [
        node for node in reference.graph.node if node.op_type in ("Gemm", "MatMul", "Conv") and node.input[1] in square
    ]
    layers = [node for node in layers if {node.input[1], f"{node.input[1]}_quantized"} & stored.keys()]
    layer = layers[random.integers(len(layers))]
    name = layer.input[1]
    weight = stored.get(f"{name}_quantized", stored.get(name))
    tensor = stored.get(f"{name}_scale", weight) if kind == "scale" else weight
    array = numpy_helper.to_array(tensor)
    changed = array.swapaxes(0, 1) if kind == "transposed" else array * array.dtype.type(3 if kind == "scale" else 5e4)
    tensor.CopyFrom(numpy_helper.from_array(np.asarray(changed), tensor.name))
    return layer.name


def first_named(model, reference):
    """None where the model passes."""
    try:
        fixer.fix(model, against=reference)
    except fixer.NotMendedError as error:
        return next(finding.node for finding in error.result.findings if finding.remains)
    return None


def main(count="50", seed="0"):
    counts = Counter()
    for number in range(int(count)):
        random = np.random.default_rng([int(seed), number])
        torch.manual_seed(int(random.integers(1 << 30)))
        network, way = (str(random.choice(list(options))) for options in (NETWORKS, DAMAGES))
        reference, rows = exported(network, random)
        if way == "float16":
            model = list(conversions.FLOAT16.values())[number % 2](reference)
        else:
            model = conversions.quantized(reference, rows if way == "static" else None)
        healthy = first_named(model, reference)
        kind = str(random.choice(DAMAGES[way]))
        with np.errstate(over="ignore"):
            layer = damage(model, reference, kind, random)
        named = first_named(model, reference)
        # The quantizer names what it writes after the layer.
        is_right = named is not None and named.startswith(layer) and not named[len(layer) :][1:2].isdigit()
        counts.update(
            {"named first": is_right, "not noticed": named is None, "healthy ones failed": healthy is not None}
        )
        if healthy or not is_right:
            print(
                f"{network}, {way}, {kind} at {layer}: {named} is named; the healthy model: {healthy or 'passes'}",
                flush=True,
            )
    print(f"of {count}:", ", ".join(f"{number} {what}" for what, number in counts.items()))


if __name__ == "__main__":
    main(*sys.argv[1:])

"""Large models with known faults."""

import numpy as np
import onnx
from onnx import helper

_WIDTH = 2048
_HEADER = '<ir_version: 9, opset_import: ["": 17]>'


def _nodes(count):
    """Blocks of eight nodes with symbolic shapes, and a traced shape declared on half of the values."""
    blocks = range(count // 8)
    body = "".join(
        f"p{i} = MatMul(v{i}, mix) q{i} = Relu(p{i}) shape{i} = Shape(q{i}) rows{i} = Gather(shape{i}, front) "
        f"target{i} = Concat<axis = 0>(rows{i}, tail) r{i} = Reshape(q{i}, target{i}) s{i} = Sub(r{i}, v{i}) "
        f"v{i + 1} = Sigmoid(s{i}) "
        for i in blocks
    )
    stale = ", ".join(f"float[1,16,2] {letter}{i}" for i in blocks for letter in "pqrs")
    weights = "float[2,2] mix = {0, 1, 1, 0}, int64[1] front = {0}, int64[2] tail = {-1, 2}"
    return f"(float[batch,time,2] v0) => (float[1,16,2] v{len(blocks)}) <{weights}, {stale}> {{ {body} }}"


def _faults(count, layers=0):
    """A chain of STFTs whose signal lacks its last axis, and then MatMuls."""
    body = "".join(
        f"spectrum{i} = STFT(v{i}, one, , one) real{i} = Gather<axis = -1>(spectrum{i}, zero) "
        f"v{i + 1} = Gather<axis = -1>(real{i}, zero) "
        for i in range(count)
    )
    body += "".join(f"v{i + 1} = MatMul(v{i}, weight{i}) " for i in range(count, count + layers))
    signal = f"float[batch,{_WIDTH}]"
    return f"({signal} v0) => ({signal} v{count + layers}) <int64 one = {{1}}, int64 zero = {{0}}> {{ {body} }}"


def _bools(count):
    body = " ".join(f"v{i + 1} = Mul(v{i}, v0)" for i in range(count))
    return f"(bool[n,4] v0) => (bool[n,4] v{count}) {{ {body} }}"


def _branches(count):
    def branch(op, i):
        return f"{op} () => (float[n,4] {op}{i}) {{ {op}{i} = {op}(v{i}, one) }}"

    ifs = (
        f"v{i + 1} = If(c) <then_branch = {branch('Mul', i)}, else_branch = {branch('Add', i)}>" for i in range(count)
    )
    return f"(float[n,4] v0, bool c) => (float[n,4] v{count}) <double one = {{1}}> {{ {' '.join(ifs)} }}"


def _integers(count):
    outputs = ", ".join(f"int64[n,4] v{i + 1}" for i in range(count))
    body = " ".join(f"v{i + 1} = Add(v{i}, v0)" for i in range(count))
    return f"(int32[n,4] x) => ({outputs}) {{ v0 = Cast<to = 7>(x) {body} }}"


def _symbols(count):
    inputs, outputs = (", ".join(f"float[n{i},1] {side}{i}" for i in range(count)) for side in "xy")
    return f"({inputs}) => ({outputs}) {{ {' '.join(f'y{i} = Relu(x{i})' for i in range(count))} }}"


def _wide(mebibytes):
    """A stale declaration, so that the original runs too."""
    return f"(float[{mebibytes},{2**18}] x) => (float[{mebibytes},?] y) <float[1,1] h> {{ h = Relu(x) y = Neg(h) }}"


_TEXTS = {
    "nodes": _nodes,
    "bools": _bools,
    "branches": _branches,
    "integers": _integers,
    "symbols": _symbols,
    "wide": _wide,
}


def write(kind, amount, folder):
    """`amount` counts the nodes or the faults, or the MiB of the weights or the input."""
    layers = amount * 2**20 // (4 * _WIDTH**2) if kind in ("embedded", "external") else 0
    text = _TEXTS[kind](amount) if kind in _TEXTS else _faults(1 if layers else amount, layers)
    model, random = onnx.parser.parse_model(f"{_HEADER} {kind} {text}"), np.random.default_rng(0)
    for layer in range(1, layers + 1):
        data = ((random.random((_WIDTH, _WIDTH), np.float32) - 0.5) / 13).tobytes()
        model.graph.initializer.append(helper.make_tensor(f"weight{layer}", 1, [_WIDTH, _WIDTH], data, raw=True))
    folder.mkdir(parents=True, exist_ok=True)
    onnx.save(model, folder / "model.onnx", save_as_external_data=kind == "external", location="model.onnx.data")
    return folder / "model.onnx"

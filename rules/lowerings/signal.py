"""Fourier transforms of constant length, as products with their matrices."""

from __future__ import annotations

import numpy as np

from fixer.plugin import Array, Builder, Edit, Form, Node, Value, dtypes, known, lowering, require, step_down, step_up

_LONGEST = 4096


@step_up("HammingWindow", 29)
def _old_coefficients(edit: Edit, node: Node) -> None:
    """They became attributes, with other defaults."""
    for name, coefficient in (("alpha", 25 / 46), ("beta", 21 / 46)):
        edit.set_attr(node, name, node.attrs.get(name, coefficient))


@step_down("HammingWindow", 29)
def _fixed_coefficients(form: Form) -> None:
    found = [form.attrs.pop(name, form.node.attr(name)) for name in ("alpha", "beta")]
    require(np.allclose(found, [25 / 46, 21 / 46], 0, 1e-7), "before opset 29 a HammingWindow has other coefficients")


@step_down("DFT", 20)
def _stated_axis(form: Form) -> None:
    if form.node.input("axis") is None:
        form.attrs["axis"] = -2


def _waves(given: int, length: int, bins: int, sign: int = -1) -> Array:
    """What each of the given samples adds to each bin. Samples beyond the length add nothing."""
    require(length <= _LONGEST, f"a length of {length} needs too large a matrix")
    waves = np.exp(sign * 2j * np.pi * (np.outer(np.arange(given), np.arange(bins)) % length) / length)
    waves[length:] = 0
    return np.asarray(waves)


def _real(waves: Array, parts: int) -> Array:
    """A complex matrix as a real one, from interleaved parts to interleaved parts."""
    rows = np.stack([waves, 1j * waves][:parts], 1).reshape(-1, waves.shape[1])
    return np.stack([rows.real, rows.imag], -1).reshape(len(rows), -1)


@lowering("DFT")
def dft_by_matrix(op: Builder, node: Node) -> Value:
    """A DFT of constant length becomes a MatMul.

    example: (float[n,8,1] x) => (y) { y = DFT<axis = 1, onesided = 1>(x) }
    """
    x, rank = node.inputs[0], op.rank(node.inputs[0])
    axis = (known(node.integers("axis"), "the axis") if node.input("axis") else [node.attr("axis", -2)])[0] % rank
    given, parts = op.static(x, axis), op.static(x, -1)
    is_inverse, is_onesided = node.attr("inverse"), node.attr("onesided")
    default = 2 * (given - 1) if is_inverse and is_onesided else given
    length = known(node.integers("dft_length"), "the length")[0] if node.input(1) else default
    bins = length // 2 + 1 if is_onesided and not is_inverse else length
    waves = _waves(given, length, bins, 1) / length if is_inverse else _waves(given, length, bins)
    if is_inverse and is_onesided:
        # Each bin between the first and the middle one also stands for its mirror image.
        waves[1 : (length + 1) // 2] *= 2
        waves[length // 2 + 1 :] = 0
    matrix = _real(waves, parts)[:, :: 2 if is_inverse and is_onesided else 1]
    moved = op.move_axis(x, axis, -2)
    batch = op.sizes(moved)[:-2]
    product = op.MatMul(op.reshape(moved, [*batch, given * parts]), matrix)
    return op.move_axis(op.reshape(product, [*batch, bins, matrix.shape[1] // bins]), -2, axis)


@lowering("STFT")
def stft_by_convolution(op: Builder, node: Node) -> Value:
    """An STFT with a constant frame length and step becomes a strided Conv, at any signal length.

    example: (float[n,20,1] x, float[8] w) => (y) <int64 step = {4}> { y = STFT(x, step, w) }
    """
    signal, window = node.inputs[0], node.input("window")
    step, parts = known(node.integers("frame_step"), "the step")[0], op.static(signal, 2)
    length = op.static(window, 0) if window else known(node.integers("frame_length"), "the frame length")[0]
    bins = length // 2 + 1 if node.attr("onesided") else length
    filters = _real(_waves(length, length, bins), parts).reshape(length, parts, 2 * bins).transpose(2, 1, 0)
    if window is None or window.constant is not None:
        weight = op.like(signal, filters * (1 if window is None else op.array(window).astype(np.float64)))
    else:
        weight = op.Mul(op.like(signal, filters), window)
    spectrum = op.Conv(op.transpose(signal, (0, 2, 1)), weight, kernel_shape=[length], strides=[step])
    return op.Reshape(op.transpose(spectrum, (0, 2, 1)), [0, 0, bins, 2])


@lowering("MelWeightMatrix")
def mel_triangles(op: Builder, node: Node) -> Value:
    """MelWeightMatrix becomes its triangles, also where its operands are computed.

    example: () => (y) <int64 m = {6}, int64 k = {64}, int64 rate = {8000}, float a = {100}, float b = {3000}> { y =
        MelWeightMatrix(m, k, rate, a, b) }
    """
    bands, length = (op.cast(op.reshape(value, []), dtypes.INT64) for value in node.inputs[:2])
    rate, low, high = (op.cast(op.reshape(value, []), dtypes.FLOAT) for value in node.inputs[2:])
    # The constant factors of the mel scale cancel.
    low, high = (op.Log(op.Add(op.Div(edge, 700), 1)) for edge in (low, high))
    count = op.Add(bands, 2)
    step = op.Div(op.Sub(high, low), op.cast(count, dtypes.FLOAT))
    hertz = op.Mul(op.Sub(op.Exp(op.Add(op.Mul(op.cast(op.Range(0, count, 1), dtypes.FLOAT), step), low)), 1), 700)
    edges = op.Floor(op.Div(op.Mul(hertz, op.cast(op.Add(length, 1), dtypes.FLOAT)), rate))
    left, centre, right = op.slice(edges, 0, 0, -2), op.slice(edges, 0, 1, -1), op.slice(edges, 0, 2)
    bins = op.unsqueeze(op.cast(op.Range(0, op.Add(op.Div(length, 2), 1), 1), dtypes.FLOAT), [1])
    rising = op.Div(op.Sub(bins, left), op.Max(op.Sub(centre, left), 1))
    falling = op.Div(op.Sub(right, bins), op.Max(op.Sub(right, centre), 1))
    peaks = op.Where(op.Equal(bins, centre), 1, op.Relu(op.Min(rising, falling)))
    return op.cast(peaks, node.attr("output_datatype"))

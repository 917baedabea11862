"""Fourier transforms and their windows."""

from __future__ import annotations

from ...graph.facts import Fact, Shape
from ...sizes import algebra
from ...sizes.algebra import Dim
from ..call import Call, infers, replaced, shaped


def _check_channels(call: Call, shape: Shape) -> None:
    if isinstance(shape[-1], int) and shape[-1] not in (1, 2):
        call.fail("rank", f"the last axis of {call.describe(0)} must be 1 for a real signal or 2 for a complex one", 0)


def _bins(length: Dim) -> Dim:
    return algebra.add(algebra.floordiv(length, 2), 1)


@infers("STFT")
def stft(call: Call) -> Fact:
    if call.fact(0).shape is None:
        return shaped([call.fresh(), call.fresh(), call.fresh(), 2])
    shape = call.ranked(0, 3, 3)
    _check_channels(call, shape)
    window, step = call.given(2), call.size(1)
    width = window.shape[0] if window and window.shape else None
    frame = call.scalar(3)
    if width is not None and frame is not None:
        frame = call.same(width, frame, "the window's length must equal frame_length")
    elif window is None and call.given(3) is None:
        frame = shape[1]
    frame = call.or_fresh(width if frame is None else frame)
    call.need(step, ">=", 1, "frame_step must be positive")
    call.need(shape[1], ">=", frame, "the signal must hold one frame")
    frames = algebra.add(algebra.floordiv(algebra.sub(shape[1], frame), step), 1)
    return shaped([shape[0], frames, _bins(frame) if call.attr("onesided") else frame, 2])


@infers("DFT")
def dft(call: Call) -> Fact:
    shape = call.ranked(0, 2)
    _check_channels(call, shape)
    to_real = call.attr("inverse") and call.attr("onesided")
    axis = call.scalar("axis") if call.has("axis") else -2
    if not isinstance(axis, int):
        return shaped([*(call.fresh() for _ in shape[1:]), 1 if to_real else 2])
    if axis in (-1, len(shape) - 1):
        call.fail("rank", f"axis {axis} of {call.describe(0)} is the last, which holds the real and imaginary parts", 0)
    axis = call.axis(axis, len(shape))
    length = call.size(1) if call.given(1) else algebra.mul(algebra.sub(shape[axis], 1), 2) if to_real else shape[axis]
    length = _bins(length) if call.attr("onesided") and not to_real else length
    return shaped([*replaced(shape, axis, length)[:-1], 1 if to_real else 2])


@infers("HannWindow HammingWindow BlackmanWindow")
def window_function(call: Call) -> Fact:
    return shaped([call.size(0)], dtype=call.attr("output_datatype"))


@infers("MelWeightMatrix")
def mel_weight_matrix(call: Call) -> Fact:
    return shaped([_bins(call.size(1)), call.size(0)], dtype=call.attr("output_datatype"))

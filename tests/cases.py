"""Reads the rules' fixtures. docs/writing-a-rule.md describes their format."""

import numpy as np

from fixer.testing import read_cases

from .support import ROOT


def pairs(spectrum):
    return np.stack([spectrum.real, spectrum.imag], -1)


def stft(signal, window, step):
    frames = np.lib.stride_tricks.sliding_window_view(signal, len(window), -1)[..., ::step, :]
    return pairs(np.fft.rfft(frames * window))


def softmax(x, axis=-1):
    powers = np.exp(x - x.max(axis, keepdims=True))
    return powers / powers.sum(axis, keepdims=True)


CASES = read_cases(ROOT / "fixtures" / "rules", {"pairs": pairs, "stft": stft, "softmax": softmax})


def of_kind(*kinds):
    return [case for case in CASES if case.kind in kinds]

import filecmp
import os

import numpy as np
import onnx
import pytest

import fixer
from benchmarks import published

from .support import assert_close, command, in_onnxruntime, in_tract

pytestmark = pytest.mark.skipif(
    "FIXER_SLOW_TESTS" not in os.environ, reason="set FIXER_SLOW_TESTS=1 to download 600 MB of published models"
)


@pytest.mark.parametrize("name", ["kokoro", "kokoro-quantized"])
def test_kokoro_is_mended_and_gives_the_same_audio(name, tmp_path):
    source, fixed, feeds = published.download(name).resolve(), tmp_path / "out.onnx", published.feeds(name)
    ended = command(source, fixed)
    assert ended.returncode == 0 and "stft-signal" in ended.stdout
    onnx.checker.check_model(fixed, full_check=True)
    assert np.array_equal(in_onnxruntime(fixed, feeds)[0], in_onnxruntime(source, feeds)[0])


@pytest.mark.parametrize("name", ["minilm", "minilm-quantized", "piper"])
def test_a_sound_model_comes_out_byte_for_byte(name, tmp_path):
    assert command(published.download(name), tmp_path / "out.onnx").returncode == 0
    assert filecmp.cmp(published.download(name), tmp_path / "out.onnx", shallow=False)


@pytest.mark.parametrize("name", ["minilm", "piper"])
def test_tract_agrees_with_onnxruntime(name, tmp_path):
    source, samples = published.download(name).resolve(), [published.feeds(name, length) for length in (3, 20)]
    fixer.fix(source, tmp_path / "out.onnx", target="tract")
    for feeds, outputs in zip(samples, in_tract(tmp_path / "out.onnx", samples)):
        assert_close(outputs, in_onnxruntime(source, feeds), 1e-3)

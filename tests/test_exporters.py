"""Real exports, mended by the library and held against torch and scikit-learn."""

import io

import numpy as np
import onnx
import pytest

import fixer

from .support import assert_close, in_onnxruntime, in_tract

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.filterwarnings("ignore")


class Spectrum(torch.nn.Module):
    def __init__(self, center):
        super().__init__()
        self.center = center
        self.register_buffer("window", torch.hann_window(16))

    def forward(self, audio):
        return torch.stft(audio, 16, 4, window=self.window, center=self.center, return_complex=False).square().sum(-1)


def assert_runs_like(path, inputs, expected):
    onnx.checker.check_model(path, full_check=True)
    feeds = [{"x": x} for x in inputs]
    for feed, from_tract, wanted in zip(feeds, in_tract(path, feeds), expected):
        assert_close(in_onnxruntime(path, feed), wanted, 1e-3)
        assert_close(from_tract, wanted, 1e-3)


@pytest.mark.parametrize("center", [False, True])
@pytest.mark.parametrize("batch", [(), (2,)])
def test_stft_of_the_older_exporter(tmp_path, batch, center):
    torch.manual_seed(0)
    model, example, buffer = Spectrum(center), torch.randn(*batch, 64), io.BytesIO()
    axes = {"x": {len(batch): "samples"}}
    torch.onnx.export(model, (example,), buffer, input_names=["x"], dynamic_axes=axes, dynamo=False)
    result = fixer.fix(buffer, tmp_path / "out.onnx", target="tract", inputs=(example,), expect=model(example))
    assert "stft-signal" in {finding.rule for finding in result.repairs}
    assert "the expected outputs" in {comparison.baseline for comparison in result.verification.comparisons}
    inputs = [torch.randn(*batch, length) for length in (40, 101)]
    assert_runs_like(result.destination, [x.numpy() for x in inputs], [[model(x).numpy()] for x in inputs])


def test_the_program_of_the_newer_exporter():
    pytest.importorskip("onnxscript")
    model, example = torch.nn.Linear(4, 2).eval(), torch.randn(3, 4, requires_grad=True)
    program = torch.onnx.export(model, (example,), dynamo=True, verbose=False)
    assert fixer.fix(program, inputs=(example,), expect=model(example)).sound
    with pytest.raises(fixer.VerificationError):
        fixer.fix(program, inputs=(example,), expect=model(example) + 1)


@pytest.mark.parametrize("opset", [10, 17])
@pytest.mark.parametrize("estimator", ["DecisionTreeClassifier", "DecisionTreeRegressor"])
def test_sk2torch_trees_predict_as_scikit_learn_does(tmp_path, estimator, opset):
    sk2torch, trees = pytest.importorskip("sk2torch"), pytest.importorskip("sklearn.tree")
    random = np.random.default_rng(0)
    data = random.standard_normal((80, 4))
    tree = getattr(trees, estimator)(max_depth=4, random_state=0).fit(data, np.digitize(data.sum(1), [-1, 1]))
    path, axes = tmp_path / "tree.onnx", {"x": {0: "batch"}}
    example = (torch.from_numpy(data[:3]),)
    torch.onnx.export(
        sk2torch.wrap(tree), example, path, input_names=["x"], dynamic_axes=axes, opset_version=opset, dynamo=False
    )
    # The regressor also holds the size of the traced batch. At opset 10 the exporter widens to int64 itself.
    result = fixer.fix(path, path, target="tract", unsafe="Regressor" in estimator)
    assert ("narrow-type" if opset > 10 else "int64-matmul") in {finding.rule for finding in result.repairs}
    inputs = [random.standard_normal((rows, 4)) for rows in (1, 50)]
    assert_runs_like(path, inputs, [[tree.predict(x)] for x in inputs])


@pytest.mark.parametrize("name", ["positions", "circular-pad", "flip", "diagonal", "cached-attention"])
def test_torch_models_run_in_tract(tmp_path, name):
    from benchmarks import torch_models

    feeds, expected = zip(*torch_models.export(name, tmp_path / "model.onnx", dynamo=False))
    fixer.fix(tmp_path / "model.onnx", tmp_path / "out.onnx", target="tract")
    for outputs, wanted in zip(in_tract(tmp_path / "out.onnx", feeds), expected):
        assert_close(outputs, wanted)

"""Reads the rules' fixtures. docs/writing-a-rule.md describes their format."""

import tomllib
from dataclasses import dataclass, field

import numpy as np
import onnx

from fixer.rewriter import registry

from .support import ROOT, parse, save


def pairs(spectrum):
    return np.stack([spectrum.real, spectrum.imag], -1)


def stft(signal, window, step):
    frames = np.lib.stride_tricks.sliding_window_view(signal, len(window), -1)[..., ::step, :]
    return pairs(np.fft.rfft(frames * window))


@dataclass
class Case:
    rule: str
    kind: str
    name: str
    model: str
    expect: str = ""
    opset: int = 18
    imports: str | None = None
    edit: str = ""
    feed: str = ""
    external: bool = False
    refused_by: str = ""
    options: dict = field(default_factory=dict)

    def __str__(self):
        return f"{self.rule}-{self.name}"

    @property
    def arguments(self):
        rule = registry.named(self.rule)
        target = "onnxruntime" if rule.target == "spec" else rule.target
        return {"target": target, "extend_select": [] if rule.default else [self.rule]} | self.options

    def build(self):
        model = parse(self.model, self.opset, self.imports)
        exec(self.edit, {"model": model, "onnx": onnx})
        return model

    def write(self, model, path):
        for tensor in model.graph.initializer if self.external else ():
            tensor.CopyFrom(onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(tensor), tensor.name))
        return save(model, path, save_as_external_data=self.external, size_threshold=0)

    def samples(self):
        """Inputs at two sizes, each with the outputs that numpy computes."""
        graph = self.build().graph
        weights = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in graph.initializer}
        for seed in (0, 1):
            random = np.random.default_rng(seed)
            names = {"np": np, "random": random, "pairs": pairs, "stft": stft}
            fed = (info for info in graph.input if info.name not in weights)
            feeds = eval(self.feed, names) if self.feed else {i.name: _array(i, random, seed) for i in fed}
            expected = eval(self.expect, names | weights | feeds)
            yield feeds, expected if isinstance(expected, tuple) else (expected,)


def _array(info, random, seed):
    tensor = info.type.tensor_type
    dynamic = [3 + 2 * seed + sum(dim.dim_param.encode()) % 2 for dim in tensor.shape.dim]
    shape = [dim.dim_value if dim.dim_value > 0 else size for dim, size in zip(tensor.shape.dim, dynamic)]
    dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type)
    if dtype.kind == "b":
        return np.asarray(random.random(shape) < 0.5 if shape else seed, dtype)
    return np.asarray(random.standard_normal(shape) if dtype.kind == "f" else random.integers(0, 3, shape), dtype)


CASES = [
    Case(path.stem, kind, name, **fields)
    for path in sorted((ROOT / "fixtures" / "rules").glob("*.toml"))
    for kind, table in tomllib.loads(path.read_text("utf-8")).items()
    for name, fields in table.items()
]


def of_kind(*kinds):
    return [case for case in CASES if case.kind in kinds]

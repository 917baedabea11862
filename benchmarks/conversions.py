"""The converters and quantizers that models go through before they ship."""

import copy
import logging
import tempfile
import warnings
from pathlib import Path

import onnx


def by_onnxconverter(model):
    from onnxconverter_common import float16

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return float16.convert_float_to_float16(copy.deepcopy(model), keep_io_types=True)


def by_onnxruntime(model):
    from onnxruntime.transformers import float16

    return float16.convert_float_to_float16(copy.deepcopy(model), keep_io_types=True)


def quantized(model, rows=None, **options):
    """Statically where rows for the calibration are given, and dynamically otherwise."""
    from onnxruntime import quantization

    class Reader(quantization.CalibrationDataReader):
        remaining = iter(rows or ())

        def get_next(self):
            return next(self.remaining, None)

    logging.disable(logging.WARNING)
    with tempfile.TemporaryDirectory() as folder:
        source, result = Path(folder, "in.onnx"), Path(folder, "out.onnx")
        onnx.save(model, source)
        if rows:
            quantization.quantize_static(source, result, Reader(), **options)
        else:
            quantization.quantize_dynamic(source, result, **options)
        return onnx.load(result)


FLOAT16 = {"onnxconverter-common": by_onnxconverter, "onnxruntime": by_onnxruntime}

"""An int32 bias has the product of the scales of its node's input and weight, and follows them."""

from __future__ import annotations

import numpy as np
from onnx import NodeProto

from ...graph import dtypes
from ...graph.dtypes import Array
from .draft import DEQUANTIZE, MixDraft, operand
from .originals import Originals
from .quantizers import dequantized, has_8_bits, is_stored


class Biases:
    def __init__(self, draft: MixDraft, originals: Originals) -> None:
        self._real: dict[str, Array] = {}
        self._scales: dict[str, list[str] | None] = {}
        self.results: set[str] = set()
        for node in (node for node in draft.nodes if node.op_type in ("Conv", "ConvTranspose", "Gemm")):
            end = draft.producer(operand(node, 2), DEQUANTIZE)
            stored = draft.constants.get(end.input[0]) if end else None
            if end is not None and stored is not None and stored.data_type == dtypes.INT32 and is_stored(draft, end):
                real, step = dequantized(draft, end, draft.array(end.input[0]))
                original = originals.weight(end.input[0], real, step)
                self._real[node.output[0]] = real if original is None else originals.read(original).astype(real.dtype)
                self._scales[node.output[0]] = _scales(draft, node)
                self.results.add(end.output[0])

    def follow(self, draft: MixDraft) -> None:
        for result, real in self._real.items():
            node = draft.producer(result)
            assert node is not None
            scales, name = _scales(draft, node), node.input[2]
            if scales == self._scales[result]:
                continue
            if draft.producer(node.input[0], DEQUANTIZE) is None or real.dtype != np.float32:
                draft.rewire(node, 2, draft.constant(f"{name}/in-float", real))
                continue
            scale = np.outer(*map(draft.array, scales)).astype(real.dtype).squeeze() if scales else None
            if scale is None or scale.shape not in ((), real.shape[-1:]) or not (np.abs(real) < scale * 2.0**31).all():
                # onnxruntime would quantize a float bias at the product of the scales, and overflow.
                scale = np.asarray(max(np.abs(real).max() / (1 << 30), np.finfo(real.dtype).tiny), real.dtype)
            arrays = np.rint(real / scale.astype(float)).astype(np.int32), scale
            inputs = [draft.constant(f"{name}/{kind}", array) for kind, array in zip(("values", "scale"), arrays)]
            axis, domain = real.ndim - 1 if scale.ndim else None, draft.domain_for(8, per_channel=bool(scale.ndim))
            draft.rewire(node, 2, draft.add(DEQUANTIZE, inputs, draft.fresh(name), axis=axis, domain=domain))


def _scales(draft: MixDraft, node: NodeProto) -> list[str] | None:
    """Of its input and its weight, where an integer kernel can take both."""
    ends = [draft.producer(name, DEQUANTIZE) for name in node.input[:2]]
    scales = [end.input[1] for end in ends if end is not None and has_8_bits(draft, end)]
    return scales if len(scales) == 2 and all(name in draft.constants for name in scales) else None

"""Published models, with inputs that suit them. Each is downloaded once."""

from pathlib import Path

import numpy as np

_KOKORO, _MINILM = "onnx-community/Kokoro-82M-v1.0-ONNX", "Xenova/all-MiniLM-L6-v2"
FILES = {
    "kokoro": (_KOKORO, "onnx/model.onnx"),
    "kokoro-quantized": (_KOKORO, "onnx/model_quantized.onnx"),
    "minilm": (_MINILM, "onnx/model.onnx"),
    "minilm-quantized": (_MINILM, "onnx/model_quantized.onnx"),
    "piper": ("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"),
}


def download(name):
    from huggingface_hub import hf_hub_download

    return Path(hf_hub_download(*FILES[name]))


def feeds(name, length=12):
    random = np.random.default_rng(length)
    tokens = random.integers(1, 100, (1, length))
    if name.startswith("kokoro"):
        style = 0.15 * random.standard_normal((1, 256), np.float32)
        return {"input_ids": tokens, "style": style, "speed": np.ones(1, np.float32)}
    if name == "piper":
        # The first and the last scale are those of the noise.
        return {"input": tokens, "input_lengths": np.array([length]), "scales": np.array([0, 1, 0], np.float32)}
    tokens = tokens.repeat(1 + length % 3, 0)
    return {"input_ids": tokens, "attention_mask": np.ones_like(tokens), "token_type_ids": np.zeros_like(tokens)}

"""Mends two published decoders with a cache for tract, and decodes 20 tokens there and in onnxruntime.

python -m benchmarks.decoding FOLDER [smollm2] [whisper]
"""

import sys
import time
from pathlib import Path

import numpy as np
import onnxruntime
import tract
from huggingface_hub import hf_hub_download

import fixer

TOKENS = 20
LANGUAGE_MODEL, WHISPER = "HuggingFaceTB/SmolLM2-135M-Instruct", "Xenova/whisper-tiny"
LAYERS, HEADS, WIDTH = 30, 3, 64
CACHE = [f"past.{layer}.{part}" for layer in range(LAYERS) for part in ("key", "value")]


def in_onnxruntime(path):
    session = onnxruntime.InferenceSession(path)
    return lambda feeds: session.run(None, {info.name: feeds[info.name] for info in session.get_inputs()})


def in_tract(path):
    model = tract.onnx().load(str(path))
    names, runnable = [model.input_name(i) for i in range(model.input_count())], model.into_model().into_runnable()
    return lambda feeds: [value.to_numpy().copy() for value in runnable.run([feeds[name] for name in names])]


def export_language_model(path):
    import torch
    import transformers

    class Cached(torch.nn.Module):
        def __init__(self):
            super().__init__()
            options = {"dtype": torch.float32, "attn_implementation": "eager"}
            self.model = transformers.AutoModelForCausalLM.from_pretrained(LANGUAGE_MODEL, **options)

        def forward(self, ids, mask, *past):
            cache = transformers.DynamicCache(list(zip(past[::2], past[1::2])))
            logits = self.model(input_ids=ids, attention_mask=mask, past_key_values=cache).logits
            return logits, *(tensor for layer in cache.layers for tensor in (layer.keys, layer.values))

    example = torch.ones(2, 3).long(), torch.ones(2, 7).long(), *(torch.randn(2, HEADS, 4, WIDTH) for _ in CACHE)
    axes = {"input_ids": {0: "batch", 1: "length"}, "attention_mask": {0: "batch", 1: "total"}}
    axes |= {name: {0: "batch", 2: "past"} for name in CACHE}
    torch.onnx.export(Cached().eval(), example, path, input_names=list(axes), dynamic_axes=axes, dynamo=False)


def decode_text(run):
    tokens, fresh, past = [504, 3575, 282, 4649, 314], 5, [np.zeros((1, HEADS, 0, WIDTH), np.float32)] * len(CACHE)
    for _ in range(TOKENS):
        feeds = {"input_ids": np.array([tokens[-fresh:]]), "attention_mask": np.ones((1, len(tokens)), np.int64)}
        logits, *past = run(feeds | dict(zip(CACHE, past)))
        tokens, fresh = [*tokens, int(logits[0, -1].argmax())], 1
    return tokens


def decode_speech(run):
    """The merged decoder fills its cache of the encoder's states in the first step."""
    names = [
        f"past_key_values.{n}.{side}.{part}"
        for n in range(4)
        for side in ("decoder", "encoder")
        for part in ("key", "value")
    ]
    past = dict.fromkeys(names, np.zeros((1, 6, 0, 64), np.float32))
    tokens, states = [50258, 50259, 50359, 50363], np.random.default_rng(0).standard_normal((1, 1500, 384), np.float32)
    for step in range(TOKENS):
        feeds = {"input_ids": np.array([tokens[-1:] if step else tokens]), "use_cache_branch": np.array([step > 0])}
        logits, *present = run(feeds | past | {"encoder_hidden_states": states})
        past |= {name: array for name, array in zip(names, present) if not step or ".decoder." in name}
        tokens.append(int(logits[0, -1].argmax()))
    return tokens


def mended(source, path, **options):
    start = time.monotonic()
    result = fixer.fix(source, path, target="tract", **options)
    print(f"{path.name}: {len(result.repairs)} repairs in {time.monotonic() - start:.0f} s", flush=True)
    return in_tract(path)


def smollm2(folder):
    source = folder / "smollm2-cached.onnx"
    if not source.exists():
        export_language_model(source)
    return decode_text(mended(source, folder / "smollm2-tract.onnx")), decode_text(in_onnxruntime(source))


def whisper(folder):
    source = hf_hub_download(WHISPER, "onnx/decoder_model_merged.onnx")
    ways = [mended(source, folder / f"whisper-{way}.onnx", set={"use_cache_branch": way}) for way in (False, True)]
    return decode_speech(lambda feeds: ways[feeds["use_cache_branch"].item()](feeds)), decode_speech(
        in_onnxruntime(source)
    )


if __name__ == "__main__":
    Path(sys.argv[1]).mkdir(exist_ok=True)
    for name in sys.argv[2:] or ("smollm2", "whisper"):
        got, wanted = {"smollm2": smollm2, "whisper": whisper}[name](Path(sys.argv[1]))
        print(f"{name}: {'the same' if got == wanted else 'other'} {TOKENS} tokens", flush=True)

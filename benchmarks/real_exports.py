"""Exports of published weights, and of small random models of the same architectures."""

import contextlib
import io
import logging
import warnings

import torch
import transformers

LANGUAGE_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


class ByName(torch.nn.Module):
    """Passes the inputs as keywords, and returns the first output."""

    def __init__(self, model, names):
        super().__init__()
        self.model, self.names = model.eval(), names

    def forward(self, *inputs):
        return self.model(**dict(zip(self.names, inputs)))[0]


class WithCache(torch.nn.Module):
    """A decoder that takes and returns its keys and values as plain tensors."""

    def __init__(self, model):
        super().__init__()
        self.model = model.eval()

    def forward(self, input_ids, attention_mask, *past):
        cache = transformers.DynamicCache()
        for layer, (keys, values) in enumerate(zip(past[::2], past[1::2])):
            cache.update(keys, values, layer)
        found = self.model(input_ids=input_ids, attention_mask=attention_mask, past_key_values=cache, use_cache=True)
        return found.logits, *(part for layer in found.past_key_values.layers for part in (layer.keys, layer.values))


def text(rows, length=9, vocabulary=90):
    mask = (torch.arange(length) < torch.randint(length // 2, length, (rows, 1))).long()
    return {"input_ids": torch.randint(5, vocabulary, (rows, length)), "attention_mask": mask}


def images(rows, side=224):
    return {"pixel_values": torch.randn(rows, 3, side, side)}


def speech(rows):
    return {"input_features": torch.randn(rows, 80, 3000), "decoder_input_ids": torch.randint(5, 90, (rows, 4))}


PUBLISHED = {
    "minilm": ("sentence-transformers/all-MiniLM-L6-v2", "AutoModel", text),
    "vit": ("google/vit-base-patch16-224", "AutoModelForImageClassification", images),
    "resnet-50": ("microsoft/resnet-50", "AutoModelForImageClassification", images),
    "detr": ("facebook/detr-resnet-50", "AutoModelForObjectDetection", images),
    "whisper-tiny": ("openai/whisper-tiny", "AutoModelForSpeechSeq2Seq", speech),
    "distilgpt2": ("distilbert/distilgpt2", "AutoModelForCausalLM", text),
    "smollm2": (LANGUAGE_MODEL, "AutoModelForCausalLM", text),
}


def published(name):
    """The model, and what makes its inputs for a number of rows."""
    repository, kind, make_inputs = PUBLISHED[name]
    model = getattr(transformers, kind).from_pretrained(repository, dtype=torch.float32)
    model.config.use_cache = False
    return ByName(model, list(make_inputs(1))), make_inputs


def export(model, inputs, path, *, dynamo=False, axes=None, outputs=None):
    """`axes` names the dynamic axes of each input."""
    dynamic = {"dynamic_shapes": {"inputs": tuple(axes.values())}} if axes and dynamo else {"dynamic_axes": axes}
    options = {"external_data": False, "verbose": False} if dynamo else {"opset_version": 18}
    logging.disable(logging.ERROR)
    with warnings.catch_warnings(), contextlib.redirect_stdout(io.StringIO()), torch.no_grad():
        warnings.simplefilter("ignore")
        example = tuple(inputs.values())
        torch.onnx.export(
            model.eval(),
            example,
            path,
            input_names=list(inputs),
            output_names=outputs,
            dynamo=dynamo,
            **dynamic,
            **options,
        )
    return path


def export_with_cache(path):
    model = transformers.AutoModelForCausalLM.from_pretrained(LANGUAGE_MODEL, dtype=torch.float32)
    config = model.config
    names = [f"past.{layer}.{part}" for layer in range(config.num_hidden_layers) for part in ("key", "value")]
    past = {name: torch.randn(2, config.num_key_value_heads, 3, config.head_dim) for name in names}
    inputs = {"input_ids": torch.randint(5, 90, (2, 4)), "attention_mask": torch.ones(2, 7, dtype=torch.int64)} | past
    axes = {"input_ids": {0: "batch", 1: "sequence"}, "attention_mask": {0: "batch", 1: "total"}}
    return export(WithCache(model), inputs, path, axes=axes | {name: {0: "batch", 2: "past"} for name in names})


_TEXT = {
    "vocab_size": 100,
    "hidden_size": 16,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "intermediate_size": 32,
}
_VISION = _TEXT | {"image_size": 32, "patch_size": 8}
SMALL = {
    **dict.fromkeys(("roberta", "albert", "electra", "mpnet", "deberta-v2", "gpt_neox", "roformer"), _TEXT),
    "distilbert": {"vocab_size": 100, "dim": 16, "n_layers": 2, "n_heads": 2, "hidden_dim": 32},
    "gpt2": {"vocab_size": 100, "n_embd": 16, "n_layer": 2, "n_head": 2},
    "llama": _TEXT | {"num_key_value_heads": 1},
    "bloom": {"vocab_size": 100, "hidden_size": 16, "n_layer": 2, "n_head": 2},
    "opt": _TEXT | {"ffn_dim": 32, "word_embed_proj_dim": 16},
    "clip_text_model": _TEXT,
    **dict.fromkeys(("deit", "beit", "dinov2", "clip_vision_model"), _VISION),
    "swin": {
        "image_size": 32,
        "patch_size": 2,
        "embed_dim": 8,
        "depths": [2, 2],
        "num_heads": [2, 2],
        "window_size": 4,
    },
    "convnext": {"hidden_sizes": [8, 8, 8, 8], "depths": [1, 1, 1, 1]},
    "segformer": {"hidden_sizes": [8, 8, 10, 8], "depths": [1, 1, 1, 1]},
    "mobilevit": {
        "initializer_range": 0.3,
        "image_size": 32,
        "hidden_sizes": [8, 8, 8],
        "neck_hidden_sizes": [4, 4, 4, 4, 4, 4, 8],
    },
    "poolformer": {"hidden_sizes": [8, 8, 8, 8], "depths": [1, 1, 1, 1]},
}


def small(name):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(name, **SMALL[name], use_cache=False)
    model = transformers.AutoModel.from_config(config)
    make_inputs = text if model.main_input_name == "input_ids" else lambda rows: images(rows, 32)
    return ByName(model, list(make_inputs(1))), make_inputs

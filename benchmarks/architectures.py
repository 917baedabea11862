"""Whole architectures at tiny widths, with random weights and dynamic sizes, for `benchmarks.survey --whole`."""

import functools
from collections.abc import Callable
from dataclasses import dataclass

import torch
import torchvision
import transformers

from . import real_exports
from .real_exports import ByName, WithCache

WIDTHS = {
    "vocab_size": 100,
    "hidden_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "intermediate_size": 48,
    "max_position_embeddings": 128,
    "initializer_range": 0.2,
    "pad_token_id": 0,
}
GROUPED = WIDTHS | {"num_key_value_heads": 2, "head_dim": 8}
SEQUENCE_TO_SEQUENCE = {
    "vocab_size": 100,
    "d_model": 32,
    "max_position_embeddings": 128,
    "init_std": 0.2,
    "pad_token_id": 0,
    "decoder_start_token_id": 1,
    **dict.fromkeys(("encoder_layers", "decoder_layers"), 1),
    **dict.fromkeys(("encoder_attention_heads", "decoder_attention_heads"), 4),
    **dict.fromkeys(("encoder_ffn_dim", "decoder_ffn_dim"), 48),
}
PATCHES = WIDTHS | {"image_size": 32, "patch_size": 8}
WAVES = WIDTHS | {
    "conv_dim": [8, 8],
    "conv_stride": [5, 2],
    "conv_kernel": [10, 3],
    "num_conv_pos_embeddings": 16,
    "num_conv_pos_embedding_groups": 2,
}
STAGES = {"hidden_sizes": [8, 8, 16, 16], "depths": [1, 1, 1, 1], "initializer_range": 0.2}

DECODERS = {
    **dict.fromkeys(("qwen2", "qwen3", "gemma", "gemma2", "mistral", "olmo2", "starcoder2"), GROUPED),
    "mixtral": GROUPED | {"num_local_experts": 4, "experts_implementation": "batched_mm"},
    "phi": WIDTHS,
    "gpt_neox": WIDTHS,
    "gptj": WIDTHS | {"rotary_dim": 4},
    "opt": WIDTHS | {"ffn_dim": 48, "word_embed_proj_dim": 32},
    "bloom": {"vocab_size": 100, "hidden_size": 32, "n_layer": 2, "n_head": 4, "initializer_range": 0.2},
    "falcon": WIDTHS,
}
ENCODERS = {
    **dict.fromkeys(("roberta", "mpnet", "modernbert", "clip_text_model"), WIDTHS),
    "deberta-v2": WIDTHS | {"relative_attention": True, "pos_att_type": ["p2c", "c2p"], "position_buckets": 8},
    "distilbert": {"vocab_size": 100, "dim": 32, "n_layers": 2, "n_heads": 4, "hidden_dim": 48},
}
TRANSLATORS = dict.fromkeys(("bart", "marian", "m2m_100"), SEQUENCE_TO_SEQUENCE)
OF_ONE_SIZE = {
    **dict.fromkeys(("vit", "clip_vision_model"), PATCHES),
    "yolos": PATCHES | {"image_size": [32, 32], "num_detection_tokens": 5},
    "swinv2": real_exports.SMALL["swin"],
    "mobilevit": real_exports.SMALL["mobilevit"],
}
OF_ANY_SIZE = {
    "convnext": STAGES,
    "poolformer": STAGES,
    "segformer": STAGES | {"num_attention_heads": [1, 1, 2, 2]},
    "swin2sr": {"image_size": 32, "embed_dim": 8, "depths": [2], "num_heads": [2], "window_size": 4},
}
LISTENERS = dict.fromkeys(("hubert", "wavlm", "wav2vec2-conformer"), WAVES)

SIZES = (
    {"batch": 2, "length": 5, "past": 3, "target": 4, "height": 64, "width": 96, "samples": 400},
    {"batch": 1, "length": 1, "past": 7, "target": 1, "height": 32, "width": 32, "samples": 250},
    {"batch": 3, "length": 9, "past": 2, "target": 6, "height": 96, "width": 64, "samples": 731},
)


@dataclass
class Architecture:
    model: torch.nn.Module
    shapes: dict[str, tuple[str | int, ...]]


class ByPosition(torch.nn.Module):
    """Flattens what the model returns."""

    def __init__(self, model):
        super().__init__()
        self.model = model.eval()

    def forward(self, *inputs):
        return tuple(torch.utils._pytree.tree_leaves(self.model(*inputs)))


def from_transformers(name, settings, shapes):
    config = transformers.AutoConfig.for_model(name, **settings, use_cache=False)
    return Architecture(ByName(transformers.AutoModel.from_config(config), list(shapes)), shapes)


def decoder(name, settings):
    model = transformers.AutoModelForCausalLM.from_config(transformers.AutoConfig.for_model(name, **settings)).eval()
    shapes = {"input_ids": ("batch", "length"), "attention_mask": ("batch", "total")}
    for index, layer in enumerate(model(torch.ones(1, 2, dtype=torch.int64)).past_key_values.layers):
        _, heads, _, width = layer.keys.shape
        shapes |= {f"past.{index}.{part}": ("batch", heads, "past", width) for part in ("key", "value")}
    return Architecture(WithCache(model), shapes)


def from_torchvision(name, settings, shape):
    model = torchvision.models.get_model(name, **settings)
    # Untrained statistics would let the values die out within a few layers.
    for module in model.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = 1.0
            module.register_forward_pre_hook(set_statistics_once)
    return Architecture(ByPosition(model), {"image": shape})


def set_statistics_once(norm, inputs):
    norm.running_var.fill_(inputs[0].detach().square().mean() + 1e-3)
    norm._forward_pre_hooks.clear()


def builders() -> dict[str, Callable[[], Architecture]]:
    text = {"input_ids": ("batch", "length"), "attention_mask": ("batch", "length")}
    any_image = ("batch", 3, "height", "width")
    families = (
        (ENCODERS, text),
        (TRANSLATORS, text | {"decoder_input_ids": ("batch", "target")}),
        (OF_ONE_SIZE, {"pixel_values": ("batch", 3, 32, 32)}),
        (OF_ANY_SIZE, {"pixel_values": any_image}),
        (LISTENERS, {"input_values": ("batch", "samples")}),
    )
    found = {name: functools.partial(decoder, name, settings) for name, settings in DECODERS.items()}
    for family, shapes in families:
        found |= {name: functools.partial(from_transformers, name, family[name], shapes) for name in family}
    untrained = {"weights_backbone": None, "num_classes": 3}
    for name, settings, shape in (
        ("shufflenet_v2_x0_5", {"num_classes": 10}, any_image),
        ("efficientnet_b0", {"num_classes": 10}, any_image),
        ("deeplabv3_mobilenet_v3_large", untrained, any_image),
        ("ssdlite320_mobilenet_v3_large", untrained | {"detections_per_img": 5}, (1, 3, "height", "width")),
    ):
        found[name] = functools.partial(from_torchvision, name, settings, shape)
    return found


def make_inputs(shapes, sizes):
    sizes = sizes | {"total": sizes["past"] + sizes["length"]}
    inputs = {}
    for name, dims in shapes.items():
        shape = [sizes.get(dim, dim) for dim in dims]
        if name.endswith("_ids"):
            inputs[name] = torch.randint(5, 90, shape)
        elif name.endswith("_mask"):
            inputs[name] = torch.ones(shape, dtype=torch.int64)
            inputs[name][1:, -1] = 0
        else:
            inputs[name] = torch.randn(shape)
    return inputs


def export(build, path):
    """Write the model, and return its inputs and torch's outputs at each of SIZES."""
    torch.manual_seed(0)
    architecture = build()
    runs = [make_inputs(architecture.shapes, sizes) for sizes in SIZES]
    with torch.no_grad():
        results = [torch.utils._pytree.tree_leaves(architecture.model(*inputs.values())) for inputs in runs]
    axes = {
        name: {axis: dim for axis, dim in enumerate(dims) if isinstance(dim, str)}
        for name, dims in architecture.shapes.items()
    }
    real_exports.export(architecture.model, runs[0], path, dynamo=False, axes=axes)
    return [
        ({name: tensor.numpy() for name, tensor in inputs.items()}, [tensor.numpy() for tensor in outputs])
        for inputs, outputs in zip(runs, results)
    ]


def exports():
    for name, build in builders().items():
        yield name, functools.partial(export, build)

"""Small torch models of many kinds, each with the shapes of its inputs. A name in a shape is a dynamic size."""

import torch
from torch import nn
from torch.nn import functional as F


class Program(nn.Module):
    """A function of some layers and the inputs."""

    def __init__(self, compute, *layers):
        super().__init__()
        self.compute, self.layers = compute, nn.ModuleList(layers)

    def forward(self, *inputs):
        return self.compute(*self.layers, *inputs)


class CachedAttention(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.project, self.out = nn.LayerNorm(8), nn.Linear(8, 24), nn.Linear(8, 8)

    def forward(self, x, past_keys, past_values):
        batch, length, _ = x.shape
        query, keys, values = self.project(self.norm(x)).view(batch, length, 3, 2, 4).permute(2, 0, 3, 1, 4).unbind(0)
        keys, values = torch.cat([past_keys, keys], 2), torch.cat([past_values, values], 2)
        total = keys.shape[2]
        hidden = torch.arange(total)[None] > torch.arange(total - length, total)[:, None]
        weights = (query @ keys.transpose(2, 3) / 2).masked_fill(hidden, -1e4).softmax(-1)
        return x + self.out((weights @ values).transpose(1, 2).reshape(batch, length, 8)), keys, values


def strided_net():
    return nn.Sequential(
        nn.Conv2d(3, 4, 3, 2, 1),
        nn.BatchNorm2d(4),
        nn.ReLU(),
        nn.MaxPool2d(3, 2, 1),
        nn.Conv2d(4, 6, 3, 2, 2, dilation=2),
        nn.ConvTranspose2d(6, 4, 4, 2, 1),
        nn.Upsample(scale_factor=2),
        nn.Conv2d(4, 2, 1),
        nn.Flatten(2),
    )


def positions(table, tokens):
    mask = tokens.ne(0).long()
    return table(mask.cumsum(1) * mask)


def mean_pooling(table, tokens):
    mask = (tokens > 0).unsqueeze(-1).to(table.weight.dtype)
    return F.normalize((table(tokens) * mask).sum(1) / mask.sum(1).clamp(min=1e-9), dim=1)


def rotary(x):
    angles = torch.arange(x.shape[1], dtype=x.dtype)[:, None] * torch.tensor([1.0, 0.1, 0.01, 0.001], dtype=x.dtype)
    left, right = x.chunk(2, -1)
    return torch.cat([left * angles.cos() - right * angles.sin(), left * angles.sin() + right * angles.cos()], -1)


def spectrogram(x):
    window = torch.hann_window(16, dtype=x.dtype)
    return torch.stft(x, 16, 4, window=window, center=False, return_complex=False).pow(2).sum(-1)


def length_mask(x):
    lengths = (x[..., 0] > 0).sum(1)
    return x * (torch.arange(x.shape[1])[None] < lengths[:, None]).unsqueeze(-1)


def assigned(x):
    x = x.clone()
    x[:, :, 1] = 2.0
    return x


TABLE, SEQUENCE, IMAGE = ("batch", 8), ("batch", "time", 8), ("batch", 3, "height", "width")
ON_SEQUENCES = {
    "any": lambda x: (x > 1).any(1),
    "argsort": lambda x: x.argsort(2),
    "sort-time": lambda x: x.sort(1).values,
    "atan2": lambda x: torch.atan2(x, x.flip(2)),
    "bucketize": lambda x: (x[..., None] > torch.tensor([-1.0, 0.0, 1.0])).sum(-1),
    "chunk": lambda x: x.chunk(2, 1)[1],
    "cosine": lambda x: F.cosine_similarity(x, x.flip(1), 2),
    "cross": lambda x: torch.cross(x[..., :3], x[..., 3:6], dim=2),
    "einsum-scores": lambda x: torch.einsum("btd,bsd->bts", x, x),
    "einsum-three": lambda x: torch.einsum("btd,bsd,bse->bte", x, x, x),
    "floor-divide": lambda x: torch.div((x * 5).long(), 2, rounding_mode="floor"),
    "fmod": lambda x: torch.fmod(x, 0.7) + torch.remainder(x, 0.7),
    "gather": lambda x: x.gather(2, x.argmax(2, keepdim=True)),
    "glu": lambda x: F.glu(x),
    "index-select": lambda x: x.index_select(2, torch.tensor([3, 0, 3])),
    "is-finite": lambda x: torch.nan_to_num(x.log()).clamp(-5, 5),
    "log-sum-exp": lambda x: x.logsumexp(1),
    "log-sigmoid": lambda x: F.logsigmoid(x) + F.mish(x) + F.celu(x) + F.selu(x),
    "masked-fill": lambda x: x.masked_fill(x < 0, 0.5),
    "masked-select": lambda x: x[x > 0],
    "max-places": lambda x: x.max(1)[1],
    "meshgrid": lambda x: x[..., 0, None] + torch.arange(x.shape[1])[:, None] * torch.arange(3),
    "norms": lambda x: x.norm(1, 2) + x.norm(2, 2),
    "product": lambda x: x.prod(2),
    "repeat-interleave": lambda x: x.repeat_interleave(2, 1),
    "round": lambda x: (x * 3).round() + x.sign() + x.trunc(),
    "scatter": lambda x: torch.zeros_like(x).scatter(2, x.argmax(2, keepdim=True), 1.0),
    "scatter-add": lambda x: torch.zeros_like(x).scatter_add(2, (x > 0).long(), x),
    "shrinks": lambda x: F.softshrink(x) + F.hardshrink(x) + F.softsign(x) + F.hardtanh(x),
    "steps": lambda x: x[:, ::2],
    "triangle": lambda x: (x @ x.transpose(1, 2)).tril() + (x @ x.transpose(1, 2)).triu(1),
    "variance": lambda x: x.var(2) + x.var(2, unbiased=False),
    "xor": lambda x: (x > 0) ^ (x.flip(2) > 0),
    "linear-resize": lambda x: F.interpolate(x.transpose(1, 2), scale_factor=2, mode="linear"),
    "half": lambda x: (x.half() * 2).float().round(),
}
ON_IMAGES = {
    "bicubic": lambda x: F.interpolate(x, scale_factor=2, mode="bicubic"),
    "corners": lambda x: F.interpolate(x, (9, 7), mode="bilinear", align_corners=True),
    "nearest": lambda x: F.interpolate(x, (9, 7)),
    "grid-sample": lambda x: F.grid_sample(x, x[:, :2].permute(0, 2, 3, 1).tanh(), align_corners=False),
    "ceil-pool": lambda x: F.max_pool2d(x, 3, 2, ceil_mode=True),
    "average-pool": lambda x: F.avg_pool2d(x, 3, 2, 1, count_include_pad=False),
    "global-max": lambda x: x.amax((2, 3)),
    "channel-shuffle": lambda x: torch.cat([x, -x], 1).unflatten(1, (2, 3)).transpose(1, 2).flatten(1, 2),
    "softmax-channels": lambda x: x.softmax(1),
    "unshuffle": lambda x: F.pixel_unshuffle(x[:, :, :8, :8], 2),
}
IMAGE_LAYERS = {
    "depthwise": lambda: nn.Conv2d(3, 6, 3, groups=3, padding="same", dilation=2),
    "response-norm": lambda: nn.LocalResponseNorm(3),
    "power-pool": lambda: nn.LPPool2d(2, 2),
    "edge-pad": lambda: nn.ReplicationPad2d((1, 2, 0, 1)),
    "grouped-deconvolution": lambda: nn.ConvTranspose2d(3, 6, 3, 2, 1, 1, groups=3),
    "volume": lambda: Program(lambda conv, x: conv(x[:, None]), nn.Conv3d(1, 2, 2)),
}
TOKENS, CACHE = ("tokens", "batch", "time"), ("batch", 2, "past", 4)

MODELS = {
    "mlp": (lambda: nn.Sequential(nn.Linear(8, 6), nn.ReLU(), nn.Linear(6, 3), nn.Softmax(1)), TABLE),
    "logistic": (lambda: nn.Sequential(nn.Linear(8, 1), nn.Sigmoid()), TABLE),
    "tanh-net": (lambda: nn.Sequential(nn.Linear(8, 6), nn.Tanh(), nn.Linear(6, 3), nn.LogSoftmax(1)), TABLE),
    "activations": (lambda: nn.Sequential(nn.SiLU(), nn.LeakyReLU(), nn.GELU(), nn.ELU(), nn.Softplus()), TABLE),
    "layer-norm": (lambda: nn.Sequential(nn.Linear(8, 8), nn.LayerNorm(8)), SEQUENCE),
    "classifier": (lambda: Program(lambda linear, x: linear(x).argmax(1), nn.Linear(8, 3)), TABLE),
    "threshold": (lambda: Program(lambda x: (x > 0).long()), TABLE),
    "count": (lambda: Program(lambda x: (x > 0).sum(1)), TABLE),
    "one-hot": (lambda: Program(lambda x: F.one_hot(x.argmax(1), 8).to(x.dtype)), TABLE),
    "top-k": (lambda: Program(lambda x: x.topk(3).values), TABLE),
    "distances": (lambda: Program(lambda x: (x[:, None] - x[None]).pow(2).sum(-1)), TABLE),
    "outer": (lambda: Program(lambda x: torch.einsum("bi,bj->bij", x, x)), TABLE),
    "squeeze": (lambda: Program(lambda linear, x: linear(x).squeeze(-1), nn.Linear(8, 1)), SEQUENCE),
    "diagonal": (lambda: Program(lambda x: x.diagonal(dim1=1, dim2=2)), ("batch", 3, 3)),
    "strided-net": (strided_net, IMAGE),
    "image-classifier": (
        lambda: nn.Sequential(nn.Conv2d(3, 4, 3), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(4, 2)),
        IMAGE,
    ),
    "patches": (lambda: Program(lambda conv, x: conv(x).flatten(2).transpose(1, 2), nn.Conv2d(3, 4, 2, 2)), IMAGE),
    "pixel-shuffle": (lambda: nn.Sequential(nn.Conv2d(3, 4, 1), nn.PixelShuffle(2)), IMAGE),
    "bilinear": (lambda: nn.Upsample(scale_factor=2, mode="bilinear"), IMAGE),
    "group-norm": (lambda: nn.Sequential(nn.Conv2d(3, 4, 1), nn.GroupNorm(2, 4)), IMAGE),
    "instance-norm": (lambda: nn.InstanceNorm2d(3, affine=True), IMAGE),
    "flatten": (lambda: nn.Flatten(), IMAGE),
    "reflect-pad": (lambda: nn.ReflectionPad2d(2), IMAGE),
    "circular-pad": (lambda: nn.CircularPad2d((1, 2, 1, 0)), IMAGE),
    "crop-pad": (lambda: Program(lambda x: F.pad(x, (-1, 2, 1, -2))), SEQUENCE),
    "causal-conv": (
        lambda: Program(lambda conv, x: conv(F.pad(x.transpose(1, 2), (2, 0))), nn.Conv1d(8, 4, 3)),
        SEQUENCE,
    ),
    "lstm": (lambda: Program(lambda rnn, x: rnn(x)[0], nn.LSTM(8, 4, batch_first=True)), SEQUENCE),
    "gru": (lambda: Program(lambda rnn, x: rnn(x)[0], nn.GRU(8, 4, batch_first=True, bidirectional=True)), SEQUENCE),
    "encoder": (lambda: nn.TransformerEncoderLayer(8, 2, 16, batch_first=True), SEQUENCE),
    "causal-attention": (
        lambda: Program(lambda x: F.scaled_dot_product_attention(*[x[:, None]] * 3, is_causal=True)),
        SEQUENCE,
    ),
    "cached-attention": (CachedAttention, SEQUENCE, CACHE, CACHE),
    "rotary": (lambda: Program(rotary), SEQUENCE),
    "positions": (lambda: Program(positions, nn.Embedding(64, 4)), TOKENS),
    "mean-pooling": (lambda: Program(mean_pooling, nn.Embedding(8, 4)), TOKENS),
    "length-mask": (lambda: Program(length_mask), SEQUENCE),
    "last-step": (lambda: Program(lambda x: x[:, -1] - x[:, 0]), SEQUENCE),
    "differences": (lambda: Program(lambda x: x[:, 1:] - x[:, :-1]), SEQUENCE),
    "flip": (lambda: Program(lambda x: x.flip(1).cumsum(1)), SEQUENCE),
    "roll": (lambda: Program(lambda x: x.roll(1, 1)), SEQUENCE),
    "repeat": (lambda: Program(lambda x: x.repeat(1, 2, 1)), SEQUENCE),
    "unbind": (lambda: Program(lambda x: torch.stack(x.unbind(2)[:3], 1)), SEQUENCE),
    "standardize": (lambda: Program(lambda x: (x - x.mean(1, keepdim=True)) / x.std(1, keepdim=True)), SEQUENCE),
    "assigned": (lambda: Program(assigned), SEQUENCE),
    **{name: (lambda f=compute: Program(f), SEQUENCE) for name, compute in ON_SEQUENCES.items()},
    **{name: (lambda f=compute: Program(f), IMAGE) for name, compute in ON_IMAGES.items()},
    **{name: (layer, IMAGE) for name, layer in IMAGE_LAYERS.items()},
    "embedding-bag": (lambda: nn.EmbeddingBag(8, 4), TOKENS),
    "rnn": (lambda: Program(lambda rnn, x: rnn(x)[0], nn.RNN(8, 4, 2, batch_first=True)), SEQUENCE),
    "two-way-lstm": (lambda: Program(lambda rnn, x: rnn(x)[1][0], nn.LSTM(8, 4, bidirectional=True)), SEQUENCE),
    "bilinear-layer": (lambda: Program(lambda layer, x: layer(x, x), nn.Bilinear(8, 8, 3)), TABLE),
    "rms-norm": (lambda: nn.RMSNorm(8), SEQUENCE),
    "decoder": (
        lambda: Program(lambda layer, x: layer(x, x), nn.TransformerDecoderLayer(8, 2, 16, batch_first=True)),
        SEQUENCE,
    ),
    "spectrogram": (lambda: Program(spectrogram), ("batch", "samples")),
}
IN_DOUBLE = ("mlp", "logistic", "tanh-net", "layer-norm", "classifier", "distances", "outer", "diagonal", "rotary")
SIZES = (
    {"batch": 2, "time": 5, "height": 12, "width": 14, "past": 3, "samples": 40},
    {"batch": 3, "time": 7, "height": 17, "width": 11, "past": 6, "samples": 55},
)


def make_inputs(shapes, sizes, dtype):
    return tuple(
        torch.randint(8, [sizes[dim] for dim in shape[1:]])
        if shape[0] == "tokens"
        else torch.randn([sizes.get(dim, dim) for dim in shape], dtype=dtype)
        for shape in shapes
    )


def export(name, path, *, dynamo, dtype=torch.float32):
    """Write the model, and return its inputs and torch's outputs at each of SIZES."""
    torch.manual_seed(0)
    build, *shapes = MODELS[name]
    model = Program(lambda inner, *inputs: inner(*inputs), build()).to(dtype).eval()
    runs = [make_inputs(shapes, sizes, dtype) for sizes in SIZES]
    names = [f"input{index}" for index in range(len(shapes))]
    axes = [
        {axis: dim for axis, dim in enumerate(shape[shape[0] == "tokens" :]) if isinstance(dim, str)}
        for shape in shapes
    ]
    dynamic = {"dynamic_shapes": {"inputs": tuple(axes)}} if dynamo else {"dynamic_axes": dict(zip(names, axes))}
    options = {"external_data": False, "verbose": False} if dynamo else {}
    torch.onnx.export(model, runs[0], path, input_names=names, dynamo=dynamo, **dynamic, **options)
    samples = []
    for inputs in runs:
        outputs = model(*inputs)
        outputs = outputs if isinstance(outputs, tuple) else (outputs,)
        samples.append(({n: x.numpy() for n, x in zip(names, inputs)}, [y.detach().numpy() for y in outputs]))
    return samples

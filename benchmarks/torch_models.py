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

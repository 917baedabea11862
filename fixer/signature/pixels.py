"""`--pixels`: an image input takes uint8 as [N, H, W, C], and the model does its own preprocessing."""

from __future__ import annotations

import dataclasses
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import onnx

from ..errors import UsageError
from ..files.protos import copied
from ..graph import dtypes, facts
from ..graph.dtypes import Array
from ..graph.edit import Edit
from ..graph.view import Model, Port, Value
from ..options import Dimensions, Options
from ..preprocessing import Preprocessing
from ..rewriter.rule import Meaning, Problem, Repair
from ..text import counted, unknown_name
from . import interface

_UINT8 = dtypes.BY_NAME["uint8"]
_CHANNELS = (3, 1, 4)
_PIXELS = "NHWC"
_FIRST_OPSET = 7
_KEY = "onnx-fixer.pixels."


@dataclass(frozen=True)
class Front:
    """What comes before one input of the original."""

    port: Port
    layout: str
    """Of the original's input, as in NCHW."""
    channels: int
    dtype: int
    preprocessing: Preprocessing
    ruled_out: Collection[str]
    """The operators that a demand does not allow."""

    @property
    def name(self) -> str:
        return self.port.value.name

    def as_before(self, pixels: Array) -> Array:
        """What the original was fed for these pixels, computed apart from the nodes."""
        asked, wide = self.preprocessing, np.float64 if self.dtype == dtypes.DOUBLE else np.float32
        image = pixels[..., [2, 1, 0, 3][: self.channels]] if asked.bgr else pixels
        if self.dtype != _UINT8:
            image = (image.astype(wide) - np.array(asked.mean, wide)) / np.array(asked.std, wide)
        return dtypes.converted(np.einsum(f"{_PIXELS}->{self.layout}", image), self.dtype).copy()

    def problem(self) -> Problem:
        assert self.port.info is not None
        declared = copied(self.port.info.type)
        declared.tensor_type.elem_type = _UINT8
        old = dict(zip(self.layout, self.port.info.type.tensor_type.shape.dim))
        old["C"] = onnx.TensorShapeProto.Dimension(dim_value=self.channels)
        del declared.tensor_type.shape.dim[:]
        one, unknown = onnx.TensorShapeProto.Dimension(dim_value=1), onnx.TensorShapeProto.Dimension()
        declared.tensor_type.shape.dim.extend(
            old.get(axis, unknown if axis in self.layout else one) for axis in _PIXELS
        )
        steps = "" if self.dtype == _UINT8 else f", and preprocess it with {self.preprocessing}"
        action = f"take {facts.declared_text(declared)}{steps}"
        repair = Repair(action, lambda edit: self._write(edit, declared), meaning=Meaning.WHOLE_MODEL)
        message = f"it takes {facts.declared_text(self.port.info.type)}, read as {self.layout}"
        return Problem(message, repair, subject=self.name)

    def _write(self, edit: Edit, declared: onnx.TypeProto) -> None:
        assert self.port.info is not None
        main, value, readers = edit.model.main, self.port.value, self.port.value.readers
        image = self._nodes(edit.at_start(main), value)
        image.name = main.fresh_name(inner_name(value.name))
        edit.redirect(value, image, readers)
        for scope in list(main.nested())[1:]:
            for port in (port for port in scope.outputs if port.value is value):
                edit.set_result(port, image)
        for scope in main.nested():
            scope.annotations = [port for port in scope.annotations if port.value is not value]
        value.claims = (self.port.info,)
        # The axes have moved, so their denotations go.
        self.port.info.type.tensor_type.shape.CopyFrom(_without_denotations(self.port.info.type.tensor_type.shape))
        edit.declare(self.port, declared)
        edit.model.proto.metadata_props.add(key=_KEY + value.name, value=self.preprocessing.record)

    def _nodes(self, edit: Edit, image: Value) -> Value:
        """The Cast comes first, as many devices have no other kernel for uint8."""
        asked, wide = self.preprocessing, dtypes.DOUBLE if self.dtype == dtypes.DOUBLE else dtypes.FLOAT
        order = "NCHW" if "CH" in self.layout else _PIXELS
        if self.dtype != _UINT8:
            image = edit.cast(image, wide)
        if order != _PIXELS:
            image = edit.add("Transpose", image, perm=list(map(_PIXELS.index, order)))
        if asked.bgr:
            image = edit.add("Gather", image, edit.constant([2, 1, 0, 3][: self.channels]), axis=order.index("C"))
        shift = ("Add", [-each for each in asked.mean]) if "Sub" in self.ruled_out else ("Sub", list(asked.mean))
        scale = ("Mul", [1 / each for each in asked.std]) if "Div" in self.ruled_out else ("Div", list(asked.std))
        for op, numbers, neutral in ((*shift, 0), (*scale, 1)) if self.dtype != _UINT8 else ():
            shape = [len(numbers) if axis == "C" else 1 for axis in order] if len(numbers) > 1 else []
            if set(numbers) != {neutral}:
                image = edit.add(op, image, edit.constant(np.reshape(numbers, shape), wide))
        if absent := [place for place, axis in enumerate(order) if axis not in self.layout]:
            image = edit.squeeze(image, absent)
        return image if self.dtype in (wide, _UINT8) else edit.cast(image, self.dtype)


def inner_name(name: str) -> str:
    return f"{name}/preprocessed"


def _without_denotations(shape: onnx.TensorShapeProto) -> onnx.TensorShapeProto:
    bare = copied(shape)
    for dim in bare.dim:
        dim.ClearField("denotation")
    return bare


def rename_records(model: Model, names: Mapping[str, str]) -> None:
    for entry in (entry for entry in model.proto.metadata_props if entry.key.startswith(_KEY)):
        name = entry.key.removeprefix(_KEY)
        entry.key = _KEY + names.get(name, name)


def recorded(model: Model, name: str) -> Preprocessing | None:
    """What the model does to this input since an earlier run."""
    texts = (entry.value for entry in model.proto.metadata_props if entry.key == _KEY + name)
    return next(map(Preprocessing.from_record, texts), None)


def fronts(model: Model, options: Options) -> Iterator[Front]:
    """For the inputs that do not take pixels yet. Raises UsageError."""
    ports = {port.value.name: port for port in interface.fed_ports(model)}
    for name in options.pixels:
        if name not in ports and name in options.optional_names:
            continue
        if name not in ports:
            raise UsageError(f"{unknown_name('input', name, ports)} (the model has {', '.join(ports) or 'none'})")
        if options.ranges.get(name, (0, 255)) != (0, 255):
            raise UsageError(f"with --pixels, {name!r} holds 0 to 255; leave its --range out")
        if name in options.bindings or any(port.value is ports[name].value for port in model.main.outputs):
            raise UsageError(f"{name!r} cannot take pixels, as it is also set to a constant or given as an output")
        if front := _front(model, ports[name], options):
            yield front


def _front(model: Model, port: Port, options: Options) -> Front | None:
    assert port.info is not None
    name, asked, tensor = port.value.name, options.preprocessing, port.info.type.tensor_type
    subject = f"the input {name!r} is {facts.declared_text(port.info.type)}"
    if tensor.elem_type in dtypes.INTEGERS and (known := recorded(model, name)) is not None:
        if asked.is_stated and asked != known:
            raise UsageError(f"{name!r} takes pixels already, with {known}; start from the model without them")
        return None
    if tensor.elem_type not in (*dtypes.FLOATS, _UINT8):
        raise UsageError(f"{subject}, and --pixels is for an image of floats")
    if tensor.elem_type == _UINT8 and dataclasses.replace(asked, bgr=False) != Preprocessing():
        raise UsageError(f"{subject}, so the model scales its pixels itself; leave --mean and --std out")
    if model.main.opsets.get("", _FIRST_OPSET) < _FIRST_OPSET:
        raise UsageError(f"--pixels needs opset {_FIRST_OPSET} or later; first upgrade the model with --opset")
    sizes = [dim.dim_value for dim in tensor.shape.dim]
    layout, channels = _layout(port.value, sizes, options.shapes.get(name, ()), asked, subject)
    for what, numbers in (("mean", asked.mean), ("std", asked.std)):
        if len(numbers) not in (1, channels):
            raise UsageError(f"{what} has {len(numbers)} numbers, and the channels of {name!r} are {channels}")
    if asked.bgr and channels == 1:
        raise UsageError(f"{subject}, which has one channel, so there are none for --bgr to swap")
    is_ready = tensor.elem_type == _UINT8 and layout == _PIXELS and not asked.bgr
    allowed = options.only_operators
    ruled_out = {*options.without, *(op for op in ("Sub", "Div") if allowed is not None and op not in allowed)}
    return None if is_ready else Front(port, layout, channels, tensor.elem_type, asked, ruled_out)


def _layout(
    value: Value, sizes: Sequence[int], shape: Dimensions, asked: Preprocessing, subject: str
) -> tuple[str, int]:
    """A convolution that reads the input tells best, and else the axis whose size is that of channels."""
    kernels = [(node, node.inputs[1].stored_tensor) for node in value.readers if node.is_op("Conv") and node.inputs[1:]]
    for node, weights in kernels:
        if (
            weights is not None
            and len(weights.dims) == 4
            and (count := weights.dims[1] * node.attr("group", 1)) in _CHANNELS
        ):
            return "NCHW", count
    layouts = {4: ("NCHW", "NHWC"), 3: ("CHW", "HWC")}.get(len(sizes) or len(shape))
    if layouts is None:
        raise UsageError(f"{subject}, and an image has 3 or 4 axes")
    is_gray = len(asked.mean) == len(asked.std) == 1 and not asked.bgr and len(sizes) == 3
    if is_gray and sizes[0] not in (3, 4) and sizes[2] not in _CHANNELS and (sizes[0] == 1 or all(sizes[1:])):
        return "NHW", 1
    for known in (sizes, shape):
        for count in _CHANNELS if len(known) == len(layouts[0]) else ():
            for layout in (layout for layout in layouts if known[layout.index("C")] == count):
                return layout, count
    raise UsageError(f"{subject}, where no axis has 1, 3 or 4 channels; if one is dynamic, give it with --shape")


def in_the_new_layout(options: Options, found: Sequence[Front]) -> Options:
    """`--shape` may be written for the input as it was, or as it will be."""
    shapes = dict(options.shapes)
    for front in (front for front in found if front.name in shapes):
        dims = shapes[front.name]
        if len(dims) == len(front.layout) and (len(dims) != len(_PIXELS) or dims[-1] != front.channels):
            old = dict(zip(front.layout, dims))
            if old.get("C", front.channels) != front.channels:
                raise UsageError(
                    f"{front.name!r} has {counted(front.channels, 'channel')}, and --shape gives it {old['C']}"
                )
            shapes[front.name] = tuple(old.get(axis, 1) for axis in _PIXELS)
    return dataclasses.replace(options, shapes=shapes)

"""Reads the inputs and expected outputs that a user gives."""

from __future__ import annotations

import itertools
import os
import zipfile
import zlib
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ...errors import ReadError, UsageError
from ...graph import dtypes
from ...graph.view import Value
from ...options import Options
from ...rewriter.mend import Outcome
from ...running.candidate import fed_values
from ...running.samples import Sample, Values
from ...sizes import algebra
from ...sizes.samples import Sizes
from ...text import unknown_name
from . import images

Arrays = str | os.PathLike[str] | Mapping[str, Any] | Sequence[Any] | Any


def several(given: Arrays | None) -> list[Arrays]:
    """A list of paths or of mappings is several sets of arrays. Any other list is one set, in the model's order."""
    if isinstance(given, list) and given and all(isinstance(each, str | os.PathLike | Mapping) for each in given):
        return list(given)
    return [] if given is None else [given]


def given_samples(
    outcome: Outcome,
    options: Options,
    inputs: Sequence[Arrays],
    expect: Sequence[Arrays],
    former_names: Collection[str] = (),
) -> list[Sample]:
    """Arrays under `former_names` that the model no longer has are left out."""
    inputs = _with_images(_with_folders(inputs, takes_images=bool(options.pixels)), outcome, options)
    expect = _with_folders(expect)
    main, needed = outcome.model.main, [value.name for value in fed_values(outcome)]
    values, outputs = {port.value.name: port.value for port in main.inputs}, [port.value.name for port in main.outputs]
    if len(expect) > len(inputs) and (needed or len(expect) > 1):
        raise UsageError("expected outputs need the inputs that give them")
    if expect and len(expect) < len(inputs):
        raise UsageError(f"{len(inputs)} sets of inputs are given, and expected outputs for only {len(expect)}")
    samples = []
    for each, wanted in itertools.zip_longest(inputs, expect):
        feeds = {} if each is None else by_name(each, needed, [*values, *former_names], "input", options.renames)
        if missing := [name for name in needed if name not in feeds]:
            raise UsageError(f"the given inputs lack {', '.join(map(repr, missing))}")
        feeds = {name: fitted(array, values[name]) for name, array in feeds.items() if name in values}
        expected = (
            None if wanted is None else by_name(wanted, outputs, [*outputs, *former_names], "output", options.renames)
        )
        if expected is not None and expected.keys().isdisjoint(outputs):
            raise UsageError("the expected outputs hold no array")
        samples.append(Sample(feeds, sizes_of(outcome, feeds), Values.GIVEN, expected=expected))
    return samples


def sizes_of(outcome: Outcome, feeds: Mapping[str, Any]) -> Sizes:
    return {
        dim: size
        for value in fed_values(outcome)
        if value.name in feeds
        for dim, size in zip(value.fact.shape or (), np.shape(feeds[value.name]) if value.fact.shape else ())
        if algebra.is_input_symbol(dim)
    }


def files_of(given: Sequence[Arrays], *, takes_images: bool = False) -> list[Path]:
    return [
        Path(each) for each in _with_folders(given, takes_images=takes_images) if isinstance(each, str | os.PathLike)
    ]


def _with_folders(given: Sequence[Arrays], *, takes_images: bool = False) -> list[Arrays]:
    """A folder stands for its files, in the order of their names."""
    found: list[Arrays] = []
    for each in given:
        if not isinstance(each, str | os.PathLike) or not os.path.isdir(each):  # noqa: PTH112
            found.append(each)
            continue
        files = sorted(path for path in Path(each).glob("[!.]*") if path.is_file())
        due = [path for path in files if path.suffix.lower() == ".npz" or (takes_images and images.is_image(path))]
        if not due:
            hint = "; for its images, name the input with --pixels" if any(map(images.is_image, files)) else ""
            raise ReadError(f"{each} holds no .npz{', PNG or JPEG' if takes_images else ''} file{hint}")
        found += due
    return found


def _with_images(given: Sequence[Arrays], outcome: Outcome, options: Options) -> list[Arrays]:
    """The images come last, as arrays."""
    paths = [Path(each) for each in given if isinstance(each, str | os.PathLike) and images.is_image(each)]
    if not paths:
        return list(given)
    fed = fed_values(outcome)
    takers = [value for value in fed if value.name in options.pixels]
    if not takers:
        raise UsageError(f"{paths[0]} is an image; name the input that takes it with --pixels")
    if others := [value.name for value in fed if value is not takers[0]]:
        listed = ", ".join(map(repr, others))
        raise UsageError(f"an image fills {takers[0].name!r}, and not {listed}; pass --set for that, or .npz files")
    batches = images.batches(paths, takers[0], {**options.usual_dims, **options.dims})
    return [*(each for each in given if not images.is_image(each)), *({takers[0].name: each} for each in batches)]


def by_name(
    given: Arrays, ordered: Sequence[str], known: Sequence[str], kind: str, renames: Mapping[str, str]
) -> dict[str, Any]:
    """An .npz file, a mapping, or tensors in the model's order, nested as torch returns them."""
    if isinstance(given, str | os.PathLike):
        given = _read(given)
        if given and list(given) == [f"arr_{index}" for index in range(len(given))] and "arr_0" not in known:
            given = list(given.values())
    if isinstance(given, Mapping):
        given = {renames.get(name, name): value for name, value in given.items()}
        for name in given:
            if name not in known:
                raise UsageError(f"{unknown_name(kind, str(name), known)} (the model has {', '.join(ordered)})")
        return {name: _as_array(value) for name, value in given.items()}
    flat = _flattened(given)
    if len(flat) != len(ordered):
        raise UsageError(f"{len(flat)} tensors were given for the {kind}s {', '.join(ordered)}")
    return dict(zip(ordered, flat))


def _read(path: str | os.PathLike[str]) -> dict[str, Any]:
    try:
        with Path(path).open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
            return {name: archive[name] for name in archive.files}
    except OSError as error:
        raise ReadError(f"cannot read {path}: {error.strerror or error}") from error
    except (ValueError, EOFError, MemoryError, zipfile.BadZipFile, zlib.error) as error:
        raise ReadError(f"{path} is no .npz file of plain arrays, as numpy.savez writes it: {error}") from error


def _flattened(given: Any) -> list[Any]:
    if isinstance(given, Mapping):
        given = list(given.values())
    if isinstance(given, list | tuple):
        return [array for item in given for array in _flattened(item)]
    return [] if given is None else [_as_array(given)]


def _as_array(value: Any) -> Any:
    if hasattr(value, "detach"):
        value = value.detach().cpu()
        return value.float().numpy() if "bfloat16" in str(value.dtype) else value.numpy()
    if isinstance(value, list) and value and hasattr(value[0], "keys"):
        return value
    try:
        array = np.asarray(value)
    except ValueError as error:
        if all(isinstance(item, np.ndarray) for item in value):
            return list(value)
        raise UsageError(f"a given array is ragged, or has too many axes: {error}") from error
    if array.dtype.names or (array.dtype == object and not all(isinstance(item, str | bytes) for item in array.flat)):
        raise UsageError(f"a given array is of {array.dtype}, and must hold plain numbers or texts")
    return array


def fitted(array: Any, value: Value) -> Any:
    """The array in the input's own type, where that loses nothing but rounding."""
    fact = value.fact
    if fact.kind != "tensor" or not fact.dtype:
        return list(array)
    if isinstance(array, list):
        raise UsageError(f"the array for the input {value.name!r} is ragged, and the model takes {fact}")
    given = f"the array for the input {value.name!r} is {array.dtype}{list(array.shape)}, and the model takes {fact}"
    sizes = zip(fact.shape or (), array.shape)
    if fact.rank not in (None, array.ndim) or any(isinstance(dim, int) and dim != size for dim, size in sizes):
        raise UsageError(given)
    if fact.dtype == dtypes.STRING:
        return array.astype(str).astype(object)
    if array.dtype.kind not in "biufcV" or not dtypes.fits(array, fact.dtype):
        raise UsageError(given)
    return dtypes.converted(array, fact.dtype).copy(order="C")

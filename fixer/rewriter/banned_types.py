"""The types that `--without` names."""

from ..errors import UsageError
from ..graph import dtypes
from ..options import Options

_SUBSTITUTES = {
    "int64": ("int32",),
    "double": ("float",),
    "bool": ("int32", "float"),
    "float16": ("float",),
    "bfloat16": ("float",),
    "uint64": ("int32",),
    **dict.fromkeys(("int8", "uint8", "int16", "uint16"), ("int32",)),
}
_ALIASES = {"float64": "double", "float32": "float", "half": "float16"}


def type_named(name: str) -> int | None:
    return dtypes.BY_NAME.get(_ALIASES.get(name.lower(), name.lower()))


def banned_types(options: Options) -> dict[int, int]:
    """Each type that `--without` names, with the one that takes its place."""
    banned = {dtype for name in options.without if (dtype := type_named(name))}
    found = {}
    for dtype in banned:
        substitutes = (dtypes.BY_NAME[name] for name in _SUBSTITUTES.get(dtypes.name(dtype), ()))
        found[dtype] = next((other for other in substitutes if other not in banned), 0)
        if not found[dtype]:
            raise UsageError(
                f"no type can take the place of {dtypes.name(dtype)} (--without takes {', '.join(_SUBSTITUTES)})"
            )
    return found

"""The inputs whose values tract must know, as numbers or symbols, when it loads a model."""

SIZE_OPERANDS = {
    "ConstantOfShape": ("input",),
    "Expand": ("shape",),
    "OneHot": ("depth",),
    "Pad": ("pads",),
    "Range": ("start", "limit", "delta"),
    "Reshape": ("shape",),
    "Slice": ("starts", "ends", "axes", "steps"),
    "Split": ("split",),
    "Tile": ("repeats",),
    "TopK": ("K",),
}

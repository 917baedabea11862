from __future__ import annotations

from functools import partial

from fixer.plugin import Context, Edit, Meaning, Node, Phase, Problem, Repair, Rule, attribute_values

# Each group names one thing, in ONNX's opsets and in the frameworks that export to it.
_SYNONYMS = (
    {"linear", "bilinear", "trilinear"},
    {"cubic", "bicubic"},
    {"nearest", "nearestneighbor"},
    {"edge", "replicate", "border"},
    {"wrap", "circular"},
    {"reflect", "reflection"},
    {"forward", "foward"},
    {"reverse", "backward"},
    {"avg", "average", "mean"},
    {"add", "sum"},
    {"mul", "multiply", "prod"},
    {"max", "amax"},
    {"min", "amin"},
    {"zeros", "zero"},
)


class AttributeSpelling(Rule):
    """An attribute names one of its choices in other letters, or as a framework or another opset calls it.

    A word that may mean two choices, such as `SAME`, is refused.

        before: y = Upsample<mode = "bilinear">(x, scales)
        after:  y = Upsample<mode = "linear">(x, scales)

    Safety: safe. Only one choice goes by that name.
    """

    name = "attribute-spelling"
    order = Phase.VERSIONS
    faults = ("form",)
    cures = ("mode attribute is bilinear",)

    def match(self, node: Node, context: Context) -> Problem | None:
        for name in node.attrs if node.fault else ():
            value, allowed = node.attr(name), attribute_values.choices(node, name)
            if node.fault is None or not allowed or not value or not isinstance(value, str | tuple):
                continue
            meant = [_meant(str(word), allowed) for word in ([value] if isinstance(value, str) else value)]
            spelled = meant[0] if isinstance(value, str) else tuple(meant)
            if None not in meant and spelled != value:
                respell = partial(Edit.set_attr, node=node, name=name, value=spelled)
                return Problem(
                    node.fault.message, Repair(f"spell it {spelled!r}", respell, meaning=Meaning.WHOLE_MODEL)
                )
        return None


def _meant(word: str, allowed: tuple[str, ...]) -> str | None:
    plain = _plain(word)
    names = next((group for group in _SYNONYMS if plain in group), {plain})
    return word if word in allowed else next((choice for choice in allowed if _plain(choice) in names), None)


def _plain(word: str) -> str:
    return "".join(filter(str.isalnum, word)).lower()

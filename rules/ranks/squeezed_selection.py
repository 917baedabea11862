from __future__ import annotations

from fixer.plugin import Dim

from .squeeze_axes import SqueezeAxes


class SqueezedSelection(SqueezeAxes):
    """A Squeeze without axes reads a count that only a run tells, so a target cannot know the rank of its result.

    It gets its axes where only one choice fits what follows, and only for a target that fails on the model.

        before: y = Squeeze(selected[1, ?, 1])
        after:  y = Squeeze(selected, {0, 2})

    Safety: safe. The results change only at the count where the model broke its readers or its declared rank.
    """

    name = "squeezed-selection"
    is_workaround = True
    cures = ()

    def is_meant(self, dim: Dim) -> bool:
        return not isinstance(dim, int)

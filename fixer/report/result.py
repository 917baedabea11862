"""A result that shows itself as its report."""

from __future__ import annotations

from ..results import Record


class Result(Record):
    """What `fix` and `check` return."""

    # The reports import onnx, which `import fixer` must not pay for.
    def __repr__(self) -> str:
        from .text import plain_text

        return plain_text(self)

    def _repr_html_(self) -> str:
        from .html import fragment

        return fragment(self)

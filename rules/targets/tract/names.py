"""How tract reads a dimension's name."""

from __future__ import annotations

import re

SYMBOL = re.compile(r"[A-Za-z_][A-Za-z0-9_.]*")


def is_ignored(name: str) -> bool:
    """Whether tract takes the name of an inner or an output dimension for "unknown"."""
    return name in ("", "?") or name.startswith("unk__")

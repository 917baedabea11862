"""Puts any text into HTML as text."""

import html

from ..text import printable


def safe(text: object) -> str:
    return html.escape(printable(str(text)))

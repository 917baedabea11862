"""`fixer.plugin.algebra`: the arithmetic on dimensions, together with the classes that need sympy."""

from .algebra import *  # noqa: F403
from .operations import *  # noqa: F403

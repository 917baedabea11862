"""Handlers for the operators that do arithmetic on sizes or carry shapes as values. ONNX infers the rest."""

from ..traits import Trait, any_has_sums, any_has_trait, has_trait
from . import (  # noqa: F401  (importing registers the handlers)
    control,
    creation,
    elementwise,
    indexing,
    layout,
    linear,
    microsoft,
    ml,
    reductions,
    sequences,
    signal,
    spatial,
)
from .values import FOLLOWED_TYPES

__all__ = ["FOLLOWED_TYPES", "Trait", "any_has_sums", "any_has_trait", "has_trait"]

"""Modules that are imported on first use."""

import functools
import importlib
from collections.abc import Mapping
from types import ModuleType
from typing import Any

_imported = functools.cache(importlib.import_module)


def module(name: str, at_hand: Mapping[str, Any] | None = None) -> ModuleType:
    """A module that is imported when more than `at_hand` is read. importlib's LazyLoader is not safe in threads."""
    # isinstance asks for the class, which is no use of the module.
    known = {**(at_hand or {}), "__class__": ModuleType}

    class Deferred(ModuleType):
        def __getattribute__(self, attribute: str) -> Any:
            return known[attribute] if attribute in known else getattr(_imported(name), attribute)

    return Deferred(name)

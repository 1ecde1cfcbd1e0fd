"""Importing of modules that load large libraries."""

import gc
import sys
from importlib import import_module
from types import ModuleType


def import_without_collection(name: str) -> ModuleType:
    """Import a module with the garbage collector paused, since its many objects are no garbage."""
    if name in sys.modules or not gc.isenabled() or gc.get_freeze_count():
        return import_module(name)
    gc.disable()
    try:
        return import_module(name)
    finally:
        # This moves the new objects to the oldest generation, without scanning them.
        gc.freeze()
        gc.unfreeze()
        gc.enable()

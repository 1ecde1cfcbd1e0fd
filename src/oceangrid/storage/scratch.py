"""Temporary directories for jobs that have no output."""

import os
import tempfile
import uuid
import weakref
from typing import Self

from oceangrid.storage.path import StoragePath


class ScratchDirectory:
    """A new directory at `path`, under `parent` or the system's.

    It is removed when its context ends, or else with this object. A pickled copy removes nothing.
    """

    def __init__(self, parent: str | os.PathLike[str] | None = None) -> None:
        if parent is None:
            self.path = StoragePath.from_path(tempfile.mkdtemp(prefix="oceangrid-"))
        else:
            self.path = StoragePath.from_path(parent) / f"oceangrid-{uuid.uuid4().hex[:16]}"
        weakref.finalize(self, self.path.remove)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.path.remove()

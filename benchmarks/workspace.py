"""A temporary directory for the files that a benchmark generates. It is deleted when the process exits."""

import itertools
import tempfile
from pathlib import Path

_directory = tempfile.TemporaryDirectory()
_counter = itertools.count()


def allocate_path(suffix=""):
    """Return a new path in the temporary directory."""
    return Path(_directory.name, f"{next(_counter)}{suffix}")

"""The types of path arguments."""

import os
from collections.abc import Sequence

PathLike = str | os.PathLike[str]
Paths = PathLike | Sequence[PathLike]

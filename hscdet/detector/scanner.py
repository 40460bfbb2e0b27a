"""The interfaces that a model type implements. `kinds.py` lists the implementations."""

from collections.abc import Collection, Sequence
from typing import ClassVar, Protocol, Self

import numpy as np

from hscdet.core.detections import Detections
from hscdet.storage.schema import Record

MAX_OBJECT_SIZE = 1e9  # pixels; the upper bound of `min_size`


class Scanner(Protocol):
    """Turns an image into candidate detections. It is immutable and thread-safe."""

    kind: ClassVar[str]  # identifies the implementation in model files

    @property
    def labels(self) -> Sequence[str]:
        """The class names."""

    @property
    def part_count(self) -> int:
        """The number of columns in the `parts` of every result; 0 for a model without parts."""

    def scan(
        self,
        image: np.ndarray,
        min_margins: Sequence[float],
        *,
        min_size: float | None = None,
        max_size: float | None = None,
        exhaustive: bool = False,
    ) -> list[Detections]:
        """Find the candidates of each class, before non-maximum suppression.

        Args:
            image: `(height, width, 3)` uint8 RGB.
            min_margins: For each class in `labels`, the lowest margin to return.
            min_size: The smallest object height in pixels; `None` for the model's default.
            max_size: The largest object height in pixels; `None` for the model's default.
            exhaustive: Whether to disable every approximation that skips windows.

        Returns:
            One `Detections` for each class in `labels`, in any order of rows. Boxes lie inside the image and have a
            positive area. `scores` equal `margins`.
        """

    def select_classes(self, labels: Collection[str]) -> Self:
        """Return a scanner of only the classes in `labels`, in their original order."""

    def to_dict(self) -> Record:
        """Return the parameters as JSON values and arrays."""

    @classmethod
    def from_dict(cls, record: Record) -> Self:
        """Build a scanner from the result of `to_dict`, and validate every shape that a kernel depends on."""


class Rescorer(Protocol):
    """Adjusts the margins of the detections that remain after suppression. It is immutable and thread-safe."""

    kind: ClassVar[str]  # identifies the implementation in model files
    # True if it only lowers margins, by stronger detections of other classes; false if it treats each class separately.
    compares_classes: ClassVar[bool]

    def rescore(self, image: np.ndarray, class_detections: Sequence[Detections]) -> list[Detections]:
        """Return `class_detections`, which has one entry for each class, with new `margins`."""

    def select_classes(self, labels: Collection[str]) -> Self:
        """Return a rescorer of only the classes in `labels`, in their original order."""

    def to_dict(self) -> Record:
        """Return the parameters as JSON values and arrays."""

    @classmethod
    def from_dict(cls, record: Record, scanner: Scanner) -> Self:
        """Build the rescorer of `scanner` from the result of `to_dict`."""

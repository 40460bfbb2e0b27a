"""Several features concatenated along the channel axis."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from hscdet.core.errors import InputError
from hscdet.features.base import Feature, Mirror
from hscdet.features.grid import Grid
from hscdet.storage.schema import Record


class Concatenation(Feature):
    """The channels of several features, in order. It has a mirror if all of them do.

    Args:
        features: At least one feature. All must have the same `cell_size`.

    Raises:
        InputError: `features` is empty, or their cell sizes differ.

    Example:
        >>> from hscdet.features import HOG, Colour
        >>> Concatenation([HOG(), Colour()]).channels
        47
    """

    def __init__(self, features: Sequence[Feature]) -> None:
        cell_sizes = [feature.cell_size for feature in features]
        if len(set(cell_sizes)) != 1:
            raise InputError(f"a concatenation needs at least one feature, all with one cell_size, not {cell_sizes}")
        super().__init__(cell_sizes[0])
        self.features = list(features)
        *self.channel_offsets, self.channels = np.cumsum([0, *(feature.channels for feature in features)]).tolist()
        self.uses_colour = any(feature.uses_colour for feature in features)
        mirrors = [feature.mirror for feature in features if feature.mirror]
        if len(mirrors) == len(features):
            orders = [mirror.order + offset for mirror, offset in zip(mirrors, self.channel_offsets, strict=True)]
            self.mirror = Mirror(np.concatenate(orders), np.concatenate([mirror.signs for mirror in mirrors]))

    def encode(self, image: np.ndarray) -> list[Any]:
        return [feature.encode(image) for feature in self.features]

    def pool(self, codes: list[Any], grid: Grid, out: np.ndarray) -> None:
        for feature, feature_codes, offset in zip(self.features, codes, self.channel_offsets, strict=True):
            feature.pool(feature_codes, grid, out[..., offset : offset + feature.channels])

    def get_settings(self) -> Record:
        return {"features": self.features}

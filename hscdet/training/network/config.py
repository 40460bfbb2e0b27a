"""The config of the convolutional head. `docs/configs.md` describes each key."""

from typing import Annotated, ClassVar, Literal, Self

from pydantic import Field, model_validator

from hscdet.features.dictionary import MAX_PATCH_ATOMS
from hscdet.runtime.memory import MAX_LANES
from hscdet.storage.settings import OneOrMore, Settings
from hscdet.training.config import (
    MAX_CACHE_MB,
    MAX_LIST_LENGTH,
    CellSize,
    ClassSettings,
    FeatureKinds,
    HSCSettings,
    SplitSettings,
    TrainingConfig,
)

BASE_MODEL = "voc-net"
BASE_DICTIONARY = "patches-5x5-small"

Width = Annotated[int, Field(ge=MAX_LANES, le=512, multiple_of=MAX_LANES)]
BlockCount = Annotated[int, Field(ge=0, le=8)]
ObjectSize = Annotated[float, Field(ge=1, le=1_000_000)]  # in pixels


class NetworkSettings(Settings):
    """The `[network]` table. `None` is chosen from the data."""

    pretrained: bool = True
    init_from: str | None = None
    schedule: float = Field(default=1.0, ge=0.001, le=1000)
    steps: int | None = Field(default=None, ge=1, le=10_000_000)
    mosaics: int = Field(default=2, ge=1, le=256)
    learning_rate: float | None = Field(default=None, gt=0, le=0.2)
    weight_decay: float = Field(default=0.05, ge=0, le=1)
    widths: tuple[Width, Width, Width] = (48, 80, 96)
    blocks: tuple[BlockCount, BlockCount, BlockCount, BlockCount, BlockCount] = (1, 1, 2, 1, 0)
    min_size: ObjectSize | None = None
    max_size: ObjectSize | None = None
    flip: bool | None = None
    rotate: bool | None = None
    exclusive: bool | None = None

    @model_validator(mode="after")
    def _check_size_order(self) -> Self:
        if self.min_size and self.max_size and self.min_size > self.max_size:
            raise ValueError(f"min_size = {self.min_size:g} exceeds max_size = {self.max_size:g}")
        return self


class NetworkHSCSettings(HSCSettings):
    atoms: int = Field(default=32, ge=1, le=MAX_PATCH_ATOMS)
    dictionary: OneOrMore[str] = Field(default=(BASE_DICTIONARY,), max_length=MAX_LIST_LENGTH)


class NetworkTrainingSettings(SplitSettings):
    held_out: float = Field(default=0.1, gt=0, le=0.5)
    refit: bool = True
    cache_mb: int = Field(default=800, ge=1, le=MAX_CACHE_MB)


class NetworkClassSettings(ClassSettings):
    floor: float = Field(default=-4.0, ge=-6, le=10)


class NetworkConfig(TrainingConfig[NetworkClassSettings]):
    PATH_KEYS: ClassVar[tuple[str, ...]] = "hsc.dictionary", "network.init_from"

    model_type: Literal["network"] = "network"
    features: FeatureKinds = ("hsc", "hog", "colour")
    cell_size: CellSize | None = None
    hsc: NetworkHSCSettings = NetworkHSCSettings()
    network: NetworkSettings = NetworkSettings()
    training: NetworkTrainingSettings = NetworkTrainingSettings()
    model: NetworkClassSettings = NetworkClassSettings()

    def get_source_model(self) -> str | None:
        """See `TrainingConfig.get_source_model`."""
        return self.network.init_from

    def get_unused_keys(self) -> dict[str, str]:
        """See `Settings.get_unused_keys`."""
        if self.network.init_from:
            keys = "features", "cell_size", "hsc", "network.widths", "network.blocks", "network.pretrained"
            return dict.fromkeys(keys, "the model of init_from determines it")
        return {} if "hsc" in self.features else {"hsc": "features does not include hsc"}
